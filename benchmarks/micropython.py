"""Run code and move files on real MicroPython (the Unix port behind a pty), beside mpremote.

Both are libraries with the port already open, and each job enters and leaves the raw REPL.
Run from the project's root: python -m benchmarks.micropython
"""

import os
import random
import statistics
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from mpremote.transport_serial import SerialTransport

from boardhand import Bench
from tests.support.micropython import unix_port

ROUNDS = 3
SOURCE = Path(random.__file__).read_bytes()


def jobs(size):
    return {
        "run one line": None,
        "2 KB source": SOURCE[:2048],
        f"{size >> 10} KB binary": random.Random(0).randbytes(size),
    }


def median_s(work):
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_all(run, put, get, size):
    for name, data in jobs(size).items():
        if data is None:
            yield name, median_s(partial(run, "print(6 * 7)"))
        else:
            yield f"put {name}", median_s(partial(put, "file", data))
            yield f"get {name}", median_s(partial(get, "file"))
            assert get("file") == data


def with_boardhand(port, folder, size):
    config = folder / "boardhand.toml"
    config.write_text(f'[devices.dut]\nboard = "micropython"\nport = "{port}"\n')
    with Bench.open(config) as bench:
        python = bench.device().python
        return dict(time_all(python.run, python.put, python.get, size))


def with_mpremote(port, size):
    with closing(SerialTransport(port)) as transport:

        def job(method, *arguments):
            transport.enter_raw_repl(soft_reset=False)
            result = method(*arguments)
            transport.exit_raw_repl()
            return result

        methods = (transport.exec, transport.fs_writefile, transport.fs_readfile)
        return dict(time_all(*(partial(job, method) for method in methods), size))


def main():
    print(f"{'line':<14}{'job':<20}{'boardhand':>11}{'mpremote':>11}{'ratio':>7}")
    for baud, size in ((None, 200 << 10), (115200, 20 << 10)):
        with tempfile.TemporaryDirectory() as folder, unix_port(folder, baud) as port:
            os.environ.update(BOARDHAND_STATE_DIR=folder, BOARDHAND_SERVICE="off")
            ours, theirs = with_boardhand(port, Path(folder), size), with_mpremote(port, size)
        line = f"{baud} baud" if baud else "unlimited"
        for job, seconds in ours.items():
            print(f"{line:<14}{job:<20}{seconds:>9.3f} s{theirs[job]:>9.3f} s{theirs[job] / seconds:>7.1f}")


if __name__ == "__main__":
    main()
