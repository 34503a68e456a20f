"""Lower the supply until the board stops answering, and plot what it drew on the way.

Run: python examples/brown_out.py [BENCH_FILE]
"""

import sys
import time
from pathlib import Path

from boardhand import Bench, Device
from boardhand.bench.plotting import plot_image
from boardhand.errors import BootFailed, Timeout
from boardhand.virtual.esp import demo_firmware

BENCH_FILE = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("bench.toml")
SETTLE_S = 0.05


def answers(dut: Device) -> bool:
    try:
        dut.ask("temp?", until="temp=", timeout_s=2)
    except (Timeout, BootFailed):
        return False
    return True


with Bench.open(BENCH_FILE) as bench:  # If anything below fails, the supply is switched off.
    psu, dut = bench.device("psu"), bench.device("dut")
    psu.set_supply(volts=3.3, amps=0.5, output=True)
    dut.flash(demo_firmware(), until="sensor ready")

    volts, milliamps = [], []
    for millivolts in range(3300, 1000, -50):
        psu.set_supply(volts=millivolts / 1000)
        time.sleep(SETTLE_S)
        volts.append(psu.measure("volts").value)
        milliamps.append(psu.measure("amps").value * 1000)
        if not answers(dut):
            break
    else:
        sys.exit(f"The board still runs at {volts[-1]:.2f} V. Does USB power it too?")
    psu.set_supply(volts=3.3, output=False)

print(f"The board stops at {volts[-1]:.2f} V.")
marks = [(volts[-1], "brown-out")]
print(
    plot_image(Path("brown-out.png"), {"current": (volts, milliamps)}, x_label="V", y_label="mA", marks=marks)
)
