"""avrdude and boardhand flash Arduino's real bootloaders on simavr, and the timed virtual boards, in turns.

Run from the checkout, on Linux with avrdude and simavr: python -m benchmarks.flash_avr

Both reach a fresh board, which holds another sketch, through a pty with modem lines. A time runs from
the call, with imports done, until the sketch is verified and has spoken. No time is a real board's.
"""

import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import bincopy

from boardhand.virtual.avr import VirtualMega, VirtualUno
from tests.support import modem_lines
from tests.support.simavr import SimulatedArduino, sketch_hex

ROUNDS = 3
UNO = ("arduino-uno", "atmega328p", "arduino")
MEGA = ("arduino-mega", "atmega2560", "wiring")
CASES = (
    ("Optiboot on simavr", partial(SimulatedArduino, "uno"), UNO, (2048, 30_720)),
    ("timed virtual Uno", partial(VirtualUno, timing=True), UNO, (2048, 30_720)),
    ("Mega bootloader on simavr", partial(SimulatedArduino, "mega"), MEGA, (2048, 30_720)),
    ("timed virtual Mega", partial(VirtualMega, timing=True), MEGA, (2048, 30_720)),
)


def with_avrdude(kind: tuple[str, str, str], port: str, sketch: Path) -> tuple[float, float]:
    _, chip, programmer = kind
    began = time.monotonic()
    command = ["avrdude", "-c", programmer, "-p", chip, "-P", port, "-b115200", "-D", f"-Uflash:w:{sketch}:i"]
    subprocess.run(command, check=True, capture_output=True)
    return began, time.monotonic()


def with_boardhand(kind: tuple[str, str, str], port: str, sketch: Path) -> tuple[float, float]:
    import boardhand.drivers.stk500  # noqa: F401
    from boardhand.bench import Bench

    config = sketch.with_name("boardhand.toml")
    config.write_text(f'[devices.dut]\nboard = "{kind[0]}"\nport = "{port}"\n')
    with Bench.open(config) as bench:
        began = time.monotonic()
        assert bench.device("dut").flash(sketch, until="sketch started").verified
        return began, time.monotonic()


def seconds(worker: ProcessPoolExecutor, flasher, make_board, kind, sketch: Path) -> float:
    old = bincopy.BinFile()
    old.add_ihex(sketch_hex("an older one", kind[1], 30_720))
    with make_board() as board, modem_lines.serve(board) as port:
        (board.load_flash if isinstance(board, SimulatedArduino) else board.flash.load)(0, old.as_binary())
        said, send = [], board.send
        board.send = lambda data, *rest, **named: (
            said.append((time.monotonic(), data)),
            send(data, *rest, **named),
        )
        began, returned = worker.submit(flasher, kind, port, sketch).result()
        while b"sketch started" not in b"".join(data for _, data in said[-40:]):
            assert time.monotonic() < returned + 5, "the sketch did not start"
            time.sleep(0.005)
        return max(returned, said[-1][0]) - began


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(modem_lines.environment(), BOARDHAND_STATE_DIR=folder, BOARDHAND_SERVICE="off")
        sketch = Path(folder, "sketch.hex")
        print(f"{'median of ' + str(ROUNDS):26} {'bytes':>6} {'avrdude':>8} {'ours':>8} {'ratio':>7}")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            for name, make_board, kind, sizes in CASES:
                for size in sizes:
                    sketch.write_text(sketch_hex("sketch started", kind[1], size))
                    rounds = [
                        [
                            seconds(worker, flasher, make_board, kind, sketch)
                            for flasher in (with_avrdude, with_boardhand)
                        ]
                        for _ in range(ROUNDS)
                    ]
                    peer_s, our_s = map(statistics.median, zip(*rounds, strict=True))
                    print(
                        f"{name:26} {size:6} {peer_s:6.2f} s {our_s:6.2f} s {peer_s / our_s:6.2f}x",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
