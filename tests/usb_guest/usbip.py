"""Plugs a virtual board into the kernel's virtual host controller (Documentation/usb/usbip_protocol.rst).

The kernel is handed one end of a socket pair, so nothing listens anywhere.
"""

import errno
import socket
import struct
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from boardhand.errors import Disconnected, Timeout
from boardhand.transports.protocols import UsbStall
from tests.usb_guest.devices import device_for

CONTROLLER = Path("/sys/devices/platform/vhci_hcd.0")
_HEADER = struct.Struct(">IIIIIIi12x8s")
_REPLY = struct.Struct(">II12xii20x")
_SETUP = struct.Struct("<BBHHH")
_SUBMIT, _UNLINK, _SUBMITTED, _UNLINKED = 1, 2, 3, 4
_FULL_SPEED = 2
_PORT_FREE = "004"


class Cable:
    """Follows the board: whenever that leaves the bus or comes back as something else, so does the device."""

    def __init__(self, board, socket_number):
        self.board = board
        self._port = socket_number - 1
        self.usb_path = f"{_bus()}-{socket_number}"
        self._pulled = False
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def pull(self):
        self._pulled = True
        self._thread.join()

    def _follow(self):
        while not self._pulled:
            if self.board.present:
                self._stay_for_one_enumeration()
            else:
                time.sleep(0.01)

    def _stay_for_one_enumeration(self):
        with self.board.lock:
            generation, device = self.board.generation, device_for(self.board)
        ours, kernels = socket.socketpair()
        with ours, kernels:
            (CONTROLLER / "attach").write_text(f"{self._port} {kernels.fileno()} 1 {_FULL_SPEED}")
            bus = _Bus(ours, device)
            with self.board.lock:
                while self.board.generation == generation and not self._pulled:
                    self.board.lock.wait(0.1)
            time.sleep(device.linger_s)
            bus.end()
        while Path("/sys/bus/usb/devices", self.usb_path).exists() or not self._is_free():
            time.sleep(0.01)
        device.close()

    def _is_free(self):
        return (CONTROLLER / "status").read_text().splitlines()[1 + self._port].split()[2] == _PORT_FREE


def _bus():
    """The controller has two. The lower is for USB 2."""
    return min(int(hub.name.removeprefix("usb")) for hub in CONTROLLER.glob("usb[0-9]*"))


class _Read(NamedTuple):
    endpoint: int
    length: int


class _Bus:
    """Answers the kernel's requests from a `UsbTransport`, whose `Timeout` stands for a NAK."""

    def __init__(self, connection, device):
        self._connection = connection
        self._device = device
        self._reads = {}
        self._lock = threading.Lock()
        self._ended = False
        for work in (self._serve, self._pass_on_output):
            threading.Thread(target=work, daemon=True).start()

    def end(self):
        """The answer that is under way still arrives."""
        with self._lock, suppress(OSError):
            self._ended = True
            self._connection.shutdown(socket.SHUT_WR)

    def _serve(self):
        with suppress(OSError, Disconnected), self._connection.makefile("rb") as requests:
            while len(header := requests.read(_HEADER.size)) == _HEADER.size:
                command, number, _, is_in, endpoint, target, length, setup = _HEADER.unpack(header)
                data = requests.read(length) if command == _SUBMIT and not is_in else b""
                with self._lock:
                    if self._ended:
                        continue
                    if command == _UNLINK:
                        status = -errno.ECONNRESET if self._reads.pop(target, None) else 0
                        self._connection.sendall(_REPLY.pack(_UNLINKED, number, status, 0))
                    elif endpoint == 0:
                        self._answer(number, len(data), self._control, setup, data)
                    elif is_in:
                        self._reads[number] = _Read(endpoint | 0x80, length)
                    else:
                        self._answer(number, len(data), self._device.bulk_out, endpoint, data)
                    self._answer_reads()

    def _pass_on_output(self):
        with suppress(OSError, Disconnected):
            while not self._ended:
                if self._device.await_output(0.1):
                    with self._lock:
                        answered = self._answer_reads()
                    if not answered:
                        time.sleep(0.005)

    def _answer_reads(self):
        before, idle = len(self._reads), set()
        for number, read in list(self._reads.items()):
            if read.endpoint not in idle:
                try:
                    self._answer(number, 0, self._device.bulk_in, *read)
                    del self._reads[number]
                except Timeout:
                    idle.add(read.endpoint)
        return len(self._reads) < before

    def _control(self, setup, data):
        request_type, request, value, index, length = _SETUP.unpack(setup)
        if request_type & 0x80:
            return self._device.control_in(request_type, request, value, index, length)[:length]
        return self._device.control_out(request_type, request, value, index, data)

    def _answer(self, number, taken, transfer, *arguments):
        try:
            status, data = 0, transfer(*arguments) or b""
        except UsbStall:
            status, data, taken = -errno.EPIPE, b"", 0
        except Disconnected:
            status, data, taken = -errno.EPROTO, b"", 0
        self._connection.sendall(_REPLY.pack(_SUBMITTED, number, status, taken or len(data)) + data)
