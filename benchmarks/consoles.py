"""Many consoles at once through the service: bytes lost, CPU and memory, busy and then idle.

Each pty gets what a USB adapter would deliver, every millisecond. As with a real UART, whatever
finds the buffer full is lost.
"""

import argparse
import os
import random
import tempfile
import time
import tty
import zlib
from contextlib import closing, suppress

import psutil

from boardhand.line import LineSettings
from boardhand.ports import open_ports
from boardhand.ports.control import service_status, stop_service
from boardhand.ports.protocols import Port, PortSpec
from boardhand.timeline.records import Kind

FRAME_S = 0.001
IDLE_BOARDS = 8
IDLE_S = 10


def make_pty() -> tuple[int, str]:
    master, slave = os.openpty()
    tty.setraw(slave)
    os.set_blocking(master, False)
    return master, os.ttyname(slave)


def talk(masters: list[int], said: bytes, bytes_per_s: float) -> None:
    began, sent = time.monotonic(), 0
    while sent < len(said):
        time.sleep(FRAME_S)
        due = int((time.monotonic() - began) * bytes_per_s)
        for master in masters:
            with suppress(BlockingIOError):
                os.write(master, said[sent:due])
        sent = due


def stored(port: Port) -> tuple[int, int]:
    """The size and CRC of the output on its timeline."""
    cursor = size = crc = 0
    while records := port.read(cursor, 1 << 20):
        for record in records:
            if record.kind is Kind.OUTPUT:
                size, crc = size + len(record.data), zlib.crc32(record.data, crc)
        cursor = records[-1].end
    return size, crc


def cpu_s(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def megabytes(process: psutil.Process) -> str:
    return f"{process.memory_info().rss / 1e6:.0f}"


def run(consoles: int, baud: int, seconds: int) -> bool:
    masters, names = zip(*(make_pty() for _ in range(consoles)), strict=True)
    quarter = random.Random(0).randbytes(baud // 10 * seconds // 4)
    with closing(open_ports("benchmark")) as owner:
        ports = [owner.open(PortSpec(name, LineSettings(baud), name)) for name in names]
        service = psutil.Process(service_status().pid)
        before, began, memory = cpu_s(service), time.monotonic(), []
        for _ in range(4):
            talk(masters, quarter, baud / 10)
            memory.append(megabytes(service))
        cores = (cpu_s(service) - before) / (time.monotonic() - began)
        time.sleep(0.5)
        found = [stored(port) for port in ports]
        lost = sum(4 * len(quarter) - size for size, _ in found)
        whole = {crc for _, crc in found} == {zlib.crc32(quarter * 4)}
        print(f"{consoles} consoles at {baud} baud for {seconds} s: {lost} bytes lost, intact: {whole}")
        print(f"  {cores:.2f} cores; {', '.join(memory)} MB after each quarter")
    stop_service()
    return whole


def idle() -> None:
    with closing(open_ports("benchmark")) as owner:
        for _, name in (make_pty() for _ in range(IDLE_BOARDS)):
            owner.open(PortSpec(name, LineSettings(), name))
    service = psutil.Process(service_status().pid)
    before = cpu_s(service)
    time.sleep(IDLE_S)
    share = (cpu_s(service) - before) / IDLE_S
    print(f"{IDLE_BOARDS} idle consoles: {share:.1%} of a core, {megabytes(service)} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--consoles", type=int, default=64)
    parser.add_argument("--baud", type=int, default=921600)
    parser.add_argument("--seconds", type=int, default=60)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as state:
        os.environ.update(BOARDHAND_STATE_DIR=state, BOARDHAND_SERVICE="on")
        try:
            whole = run(options.consoles, options.baud, options.seconds)
            idle()
        finally:
            stop_service()
    raise SystemExit(0 if whole else 1)


if __name__ == "__main__":
    main()
