"""Send and await a reply, and find a pattern after megabytes: boardhand, labgrid and pytest-embedded.

Run from the checkout, on Linux or macOS: python -m benchmarks.console

Each talks to the same stand-in on a pty, from a process of its own. The peers are installed under .cache/
on the first run, each in its own environment, and run this file too. Rounds alternate; the best counts.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import tty
from pathlib import Path

CACHE = Path(__file__).parents[1] / ".cache"
REQUIREMENTS = {
    "labgrid": "labgrid==26.0.1",
    "pytest-embedded": "pytest-embedded-serial==2.9.3",
    "serial-mcp-server": "serial-mcp-server==0.1.3",
}
MEGABYTES = {
    "boardhand": (1, 10, 100),
    "in-process": (1, 10, 100),
    "labgrid": (1, 10),
    "pytest-embedded": (1,),
}
"""The peers' times grow with the square of the size, so larger sizes would take them many minutes."""
TRIPS = 200
LINE = b"I (123456) sensor: temperature=21.5 humidity=40 state=idle ok.\r\n"
PATTERN = r"done code=(\d+)\s"
PATIENCE_S = 600


def measure(write, expect, expect_regex) -> None:
    trips = []
    for number in range(TRIPS):
        began = time.perf_counter()
        write(f"ping {number}")
        expect(f"pong {number};")
        trips.append(time.perf_counter() - began)
    seconds = {"reply": statistics.median(trips)}
    for megabytes in MEGABYTES[os.environ["CLIENT"]]:
        began = time.perf_counter()
        write(f"flood {megabytes}")
        assert int(expect_regex(PATTERN).group(1)) == megabytes
        seconds[f"{megabytes} MB"] = time.perf_counter() - began
    Path("seconds.json").write_text(json.dumps(seconds))


def with_boardhand(port: str) -> None:
    from boardhand import Bench
    from boardhand.ports.control import stop_service

    Path("boardhand.toml").write_text(f'[devices.dut]\nboard = "serial"\nport = "{port}"\n')
    try:
        with Bench.open() as bench:
            dut = bench.device()
            measure(dut.write, dut.expect, lambda pattern: dut.expect_regex(pattern, PATIENCE_S))
    finally:
        stop_service()


def with_labgrid(port: str) -> None:
    from labgrid import Target
    from labgrid.driver import SerialDriver
    from labgrid.resource import RawSerialPort

    target = Target("dut")
    RawSerialPort(target, None, port=port)
    console = SerialDriver(target, None)
    target.activate(console)
    measure(console.sendline, console.expect, lambda pattern: console.expect(pattern, timeout=PATIENCE_S)[2])


def test_with_pytest_embedded(dut) -> None:
    measure(dut.write, dut.expect_exact, lambda pattern: dut.expect(pattern, timeout=PATIENCE_S))


def play_device(master: int) -> None:
    megabyte = LINE * (1_000_000 // len(LINE))
    with os.fdopen(master, "rb") as requests, os.fdopen(os.dup(master), "wb") as replies:
        for request in requests:
            command, _, number = request.strip().partition(b" ")
            if command == b"flood":
                replies.writelines([megabyte] * int(number))
            replies.write((b"done code=%s\r\n" if command == b"flood" else b"pong %s;\r\n") % number)
            replies.flush()


def python_for(client: str) -> Path:
    if client not in REQUIREMENTS:
        return Path(sys.executable)
    folder = CACHE / f"benchmark-{REQUIREMENTS[client].replace('==', '-')}"
    if not (folder / "complete").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", REQUIREMENTS[client]], check=True)
        (folder / "complete").touch()
    return folder / "bin/python"


def run(client: str, port: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "test_console.py")  # Away from the checkout's own pytest settings.
        script.write_bytes(Path(__file__).read_bytes())
        arguments = [script, "--port", port]
        if client == "pytest-embedded":
            arguments = ["-m", "pytest", "--embedded-services=serial", f"--root-logdir={folder}", *arguments]
        environment = os.environ | {
            "CLIENT": client,
            "BOARDHAND_STATE_DIR": folder,
            "BOARDHAND_SERVICE": "off" if client == "in-process" else "on",
        }
        command = [python_for(client), *arguments]
        subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)
        return json.loads(Path(folder, "seconds.json").read_text())


def compare(clients: list[str], rounds: int) -> None:
    master, slave = os.openpty()
    tty.setraw(slave)
    threading.Thread(target=play_device, args=[master], daemon=True).start()
    best: dict[str, dict[str, float]] = {}
    for client in clients * rounds:
        for work, seconds in run(client, os.ttyname(slave)).items():
            times = best.setdefault(work, {})
            times[client] = min(seconds, times.get(client, seconds))
    for work, times in best.items():
        print("Send and await a reply" if work == "reply" else f"A pattern after {work}")
        for client, seconds in times.items():
            ratio = f"  {seconds / times['boardhand']:6.1f}x boardhand's time" if "boardhand" in times else ""
            print(f"  {client:16}{seconds * 1000:10.2f} ms{ratio}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(MEGABYTES), default=list(MEGABYTES))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--port", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.port:
        (with_labgrid if os.environ["CLIENT"] == "labgrid" else with_boardhand)(options.port)
    else:
        compare(options.only, options.rounds)
