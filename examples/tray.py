"""Flash every board of a tray at once, each with a serial number of its own, and test them into a report.

Run: python examples/tray.py [BENCH_FILE]
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from boardhand import Bench, BoardhandError
from boardhand.bench.export import write_csv
from boardhand.virtual.esp import demo_firmware

BENCH_FILE = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("tray.toml")
FIRST_SERIAL_NUMBER = 1001


def make(bench: Bench, slot: str, serial_number: int) -> list[object]:
    """The board's row in the report. One that fails does not stop the others."""
    mac, celsius = "", None
    try:
        dut = bench.device(slot)
        mac = dut.device_info()["mac"]
        own_data = json.dumps({"serial_number": serial_number, "mac": mac}).encode()
        dut.flash(demo_firmware(), parts={"nvs": own_data}, until="sensor ready")
        dut.write("temp?")
        celsius = float(dut.expect_regex(r"temp=(-?[\d.]+)\s", timeout_s=5).group(1))
        result = "pass" if 10 <= celsius <= 40 else "temperature out of range"
    except BoardhandError as error:
        result = error.message
    return [mac, slot, serial_number, celsius, result]


with Bench.open(BENCH_FILE) as bench, ThreadPoolExecutor(max_workers=32) as pool:
    slots = enumerate(bench.devices(), FIRST_SERIAL_NUMBER)
    jobs = [pool.submit(make, bench, slot.id, serial_number) for serial_number, slot in slots]
    rows = sorted(job.result() for job in jobs)

with Path("tray.csv").open("w", newline="", encoding="utf-8") as report:
    write_csv(report, ["mac", "slot", "serial_number", "celsius", "result"], rows)
passed = sum(row[-1] == "pass" for row in rows)
print(f"{passed} of {len(rows)} boards passed; see tray.csv.")
sys.exit(0 if passed == len(rows) else 1)
