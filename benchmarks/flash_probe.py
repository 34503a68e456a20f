"""`Device.flash` beside `pyocd flash`, on the same emulated probe and STM32F103. All times are modelled.

Both run in this process, so neither pays for starting Python. Only boardhand verifies what it wrote.
Run: python -m benchmarks.flash_probe
"""

import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

from pyocd.__main__ import PyOCDTool
from pyocd.probe.aggregator import DebugProbeAggregator

from boardhand import Bench
from boardhand.virtual import VirtualHost
from boardhand.virtual.probe import VirtualCortexM

ROUNDS = 3
SIZES_KIB = (8, 80)


def with_boardhand(board: VirtualCortexM, image: Path) -> None:
    with Bench.open(host=VirtualHost(board)) as bench:
        assert bench.device().flash(image, until="ready").verified


def with_pyocd(board: VirtualCortexM, image: Path, *options: str) -> None:
    with patch.object(DebugProbeAggregator, "get_all_connected_probes", return_value=[board.debug_probe()]):
        assert PyOCDTool().run(["flash", "-qq", "-Ohide_programming_progress", *options, str(image)]) == 0


FLASHERS: dict[str, Callable[[VirtualCortexM, Path], None]] = {
    "boardhand": with_boardhand,
    "pyocd": with_pyocd,
    "pyocd at 4 MHz": lambda board, image: with_pyocd(board, image, "-f4000000"),
}


def one_round(flasher: Callable[[VirtualCortexM, Path], None], size: int) -> dict[str, float]:
    seconds = {}
    with VirtualCortexM(timing=True) as board:
        first = (board.firmware_saying("ready\n") + random.Random(size).randbytes(size))[:size]
        edited = first[:-1] + bytes([first[-1] ^ 1])
        for job, data in {"new": first, "one byte changed": edited, "unchanged": edited}.items():
            image = Path("image.bin")
            image.write_bytes(data)
            began = time.perf_counter()
            flasher(board, image)
            seconds[job] = time.perf_counter() - began
            assert board.flash.data.startswith(data)
    return seconds


def compare(size_kib: int) -> None:
    rounds = [{name: one_round(f, size_kib * 1024) for name, f in FLASHERS.items()} for _ in range(ROUNDS)]
    for job in rounds[0]["boardhand"]:
        medians = {name: statistics.median(each[name][job] for each in rounds) for name in FLASHERS}
        cells = (f"{name} {s:.2f} s ({s / medians['boardhand']:.1f}x)" for name, s in medians.items())
        print(f"{size_kib} KiB, {job}: {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["BOARDHAND_STATE_DIR"] = os.environ["BOARDHAND_CONFIG_DIR"] = folder
        for size_kib in SIZES_KIB:
            compare(size_kib)
