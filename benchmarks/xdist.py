"""Forty tests under pytest-xdist, on a pool of one virtual board and on a pool of four.

Run from the checkout: python -m benchmarks.xdist

Each test resets its board and waits for a measurement that takes the firmware a modelled second. The boards
are served from this process, so that the workers really share them.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from boardhand.ports.control import stop_service
from boardhand.virtual import VirtualEsp32C3
from boardhand.virtual.serve import serve

BOARDS = 4
MEASUREMENT_S = 1.0
TESTS = """
import time
import pytest

@pytest.mark.parametrize("number", range(40))
def test_measurement(dut, number):
    began = time.time()
    dut.expect("ready")
    dut.ask("measure", until="done")
    with open("times", "a") as file:
        print(began, time.time(), file=file)
"""


def firmware(console) -> None:
    console.write("ready\n")
    while console.read_line() == "measure":
        time.sleep(MEASUREMENT_S)
        console.write("done\n")


def run(folder: str, boards: int) -> tuple[float, float]:
    """The time from the first test to the end of the last, and that of the whole command."""
    pool = ",".join(f"board{number}" for number in range(boards))
    command = [sys.executable, "-m", "pytest", f"-n{BOARDS}", f"--boardhand-device={pool}"]
    began = time.monotonic()
    subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
    whole_s, log = time.monotonic() - began, Path(folder, "times")
    times = [float(word) for word in log.read_text().split()]
    log.unlink()
    return max(times) - min(times), whole_s


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        os.environ["BOARDHAND_STATE_DIR"] = folder
        entries = []
        for number in range(BOARDS):
            board = stack.enter_context(VirtualEsp32C3(firmware="demo", app=firmware))
            port = stack.enter_context(serve(board, "rfc2217"))
            entries.append(f'[devices.board{number}]\nboard = "esp32c3"\nport = "{port}"\n')
        stack.callback(stop_service)
        Path(folder, "boardhand.toml").write_text("".join(entries))
        Path(folder, "test_boards.py").write_text(TESTS)
        one, four = run(folder, 1), run(folder, BOARDS)
    for what, one_s, four_s in zip(("Forty tests", "With pytest's start"), one, four, strict=True):
        print(f"{what}: {one_s:.1f} s on one board, {four_s:.1f} s on four: {four_s / one_s:.2f} of the time")


if __name__ == "__main__":
    main()
