"""Power-cycle a board 100 times, and count the bad boots.

Run: python examples/power_cycles.py [BENCH_FILE]
"""

import sys
from pathlib import Path

from boardhand import Bench
from boardhand.errors import BootFailed, Timeout
from boardhand.virtual.esp import demo_firmware

BENCH_FILE = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("bench.toml")
CYCLES = 100

with Bench.open(BENCH_FILE) as bench:
    psu, dut = bench.device("psu"), bench.device("dut")
    psu.set_supply(volts=3.3, amps=0.5, output=True)
    dut.flash(demo_firmware(), until="sensor ready")

    bad_boots = 0
    for cycle in range(1, CYCLES + 1):
        try:
            dut.power_cycle(until="sensor ready", timeout_s=5)
        except (BootFailed, Timeout) as failure:
            bad_boots += 1
            print(f"Cycle {cycle}: {failure.message}")
    dut.power_off()

print(f"{bad_boots} bad boots in {CYCLES} cycles.")
sys.exit(1 if bad_boots else 0)
