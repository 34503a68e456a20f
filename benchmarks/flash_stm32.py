"""stm32flash and boardhand flash the timed virtual STM32F103 over its UART, in turns. Times are modelled.

Run from the checkout, with stm32flash installed: python -m benchmarks.flash_stm32

Both write, verify and start the image through a pty, on a chip that holds another one.
"""

import os
import subprocess
import tempfile
import time
from pathlib import Path

from boardhand import Bench
from boardhand.virtual.serve import serve
from boardhand.virtual.stm32 import VirtualStm32
from tests.support.images import cortex_m_binary


def with_stm32flash(port: str, image: Path, *options: str) -> None:
    command = ["stm32flash", "-m", "8n1", *options, "-w", str(image), "-v", "-g", "0", port]
    subprocess.run(command, check=True, capture_output=True)


def with_boardhand(port: str, image: Path) -> None:
    config = image.with_name("boardhand.toml")
    config.write_text(f'[devices.dut]\nboard = "stm32"\nport = "{port}"\n')
    with Bench.open(config) as bench:
        assert bench.device("dut").flash(image, until="started").verified


def seconds(flasher, image: Path, builds: list[bytes], *options: str) -> list[float]:
    times = []
    with VirtualStm32(timing=True) as board, serve(board) as port:
        board.flash.load(0, cortex_m_binary(size=len(builds[0]), seed=99))
        for build in builds:
            image.write_bytes(build)
            board.press_reset()
            began = time.monotonic()
            flasher(port, image, *options)
            times.append(time.monotonic() - began)
            assert board.flash.read(0, len(build)) == build
    return times


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(BOARDHAND_STATE_DIR=folder, BOARDHAND_SERVICE="off")
        image = Path(folder, "firmware.bin")
        seconds(with_boardhand, image, [cortex_m_binary()])  # Imports.
        print(f"{'':28} {'stm32flash':>10} {'at 115200':>10} {'ours':>8} {'ratios':>13}")
        for size in (4000, 40_000):
            first = cortex_m_binary(size=size)
            edited = first[:2000] + b"edit" + first[2004:]
            builds = [first, edited, edited]
            (default_s,) = seconds(with_stm32flash, image, builds[:1])  # It does the same work every time.
            (fast_s,) = seconds(with_stm32flash, image, builds[:1], "-b", "115200")
            ours = seconds(with_boardhand, image, builds)
            for work, our_s in zip(("first flash", "same-size edit", "unchanged"), ours, strict=True):
                times = f"{default_s:8.2f} s {fast_s:8.2f} s {our_s:6.2f} s"
                print(f"{size:6} bytes, {work:14} {times} {default_s / our_s:5.2f}x {fast_s / our_s:5.2f}x")


if __name__ == "__main__":
    main()
