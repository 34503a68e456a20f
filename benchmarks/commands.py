"""The CPU time of one shell command, with the service up, beside what its libraries alone cost.

Run from the checkout, on Linux or macOS: python -m benchmarks.commands
"""

import compileall
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import boardhand

RUNS = 11
BOARDHAND = [sys.executable, "-m", "boardhand"]
LIBRARIES = "import anyio, click, pydantic; pydantic.create_model('M', x=int)(x=1); anyio.run(anyio.sleep, 0)"
COMMANDS = {
    "list": [*BOARDHAND, "list"],
    "call list_devices": [*BOARDHAND, "call", "list_devices"],
    "call read_serial": [*BOARDHAND, "call", "read_serial", '{"timeout_s": 0}'],
    "click, anyio and pydantic alone": [sys.executable, "-c", LIBRARIES],
}


def cpu_s(command: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    compileall.compile_dir(Path(boardhand.__file__).parent, quiet=1)  # As an installation does.
    _, slave = os.openpty()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["BOARDHAND_STATE_DIR"] = folder
        Path("boardhand.toml").write_text(f'[devices.dut]\nboard = "serial"\nport = "{os.ttyname(slave)}"\n')
        cpu_s(COMMANDS["call read_serial"])
        try:
            for name, command in COMMANDS.items():
                print(f"{name:32}{statistics.median(cpu_s(command) for _ in range(RUNS)):6.2f} s of CPU")
        finally:
            cpu_s([*BOARDHAND, "service", "stop"])


if __name__ == "__main__":
    main()
