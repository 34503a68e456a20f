"""What a pin round trip adds to the wire's time: `gpio_write` beside bare writes and reads, in turns.

The board is another process that answers at once on a pty. Run: python -m benchmarks.pins
"""

import json
import multiprocessing
import os
import statistics
import tempfile
import time
import tty
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from boardhand import Bench
from boardhand.ports.control import stop_service

TARGET_MS = 1
CALLS, ROUNDS = 100, 15
REQUEST = b'{"id":"123456","cmd":"gpio_write","args":{"pin":13,"value":1}}\n'


def answer(master: int) -> None:
    with os.fdopen(master, "rb") as requests:
        for line in requests:
            os.write(master, b'{"id":"%s","ok":true,"result":"done"}\n' % json.loads(line)["id"].encode())


def board(stack: ExitStack) -> int:
    master, slave = os.openpty()
    tty.setraw(slave)
    process = multiprocessing.get_context("fork").Process(target=answer, args=(master,))
    process.start()
    stack.callback(process.kill)
    return slave


def milliseconds(call: Callable[[], object]) -> list[float]:
    times = []
    for _ in range(CALLS):
        start = time.perf_counter()
        call()
        times.append((time.perf_counter() - start) * 1000)
    return times


def compare(label: str, folder: Path, bare: int, port: str) -> None:
    config = folder / "boardhand.toml"
    config.write_text(f'[devices.io]\nboard = "pin-agent"\nport = "{port}"\n')
    wire, ours = [], []
    with Bench.open(config) as bench:
        io = bench.device("io")
        io.gpio_write(13, 1)
        for _ in range(ROUNDS):
            wire += milliseconds(lambda: (os.write(bare, REQUEST), os.read(bare, 4096)))
            ours += milliseconds(lambda: io.gpio_write(13, 1))
    wire_ms, ours_ms = statistics.median(wire), statistics.median(ours)
    print(f"  {label:22}{ours_ms:6.2f} ms, the wire {wire_ms:.2f} ms: adds {ours_ms - wire_ms:.2f} ms")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        os.environ["BOARDHAND_STATE_DIR"] = os.environ["BOARDHAND_CONFIG_DIR"] = folder
        bare, port = board(stack), os.ttyname(board(stack))
        stack.callback(stop_service)
        print(f"Median pin round trip (target: adds under {TARGET_MS} ms)")
        for label, service in (("in-process", "off"), ("through the service", "on")):
            os.environ["BOARDHAND_SERVICE"] = service
            compare(label, Path(folder), bare, port)


if __name__ == "__main__":
    main()
