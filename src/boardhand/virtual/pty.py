"""A virtual board behind a pseudo-terminal.

A pty has no DTR or RTS. Given a `lines_dir`, they travel over a Unix socket in it, named as the pty is
(`7` for /dev/pts/7). The first connection raises both lines and the last hang-up drops them, as opening
and closing a tty do. A request is two bytes, the `TIOCM_` bits to set and to clear; the answer is the state.
"""

import fcntl
import os
import select
import socket
import struct
import sys
import tempfile
import termios
import time
import tty
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from boardhand.virtual.board import VirtualBoard, VirtualSerial

assert sys.platform != "win32"

_TCGETS2 = 0x802C542A
_TERMIOS2 = struct.Struct("40xI")
"""Its last field is the output speed in baud."""
_CLOSED_POLL_S = 0.01


class PtyListener:
    """A link that leads to a new pty after each replug, as those in /dev/serial/by-id do."""

    def __init__(self, board: VirtualBoard, lines_dir: Path | None) -> None:
        self._board = board
        self._lines_dir = lines_dir
        self._folder = tempfile.TemporaryDirectory(prefix="boardhand-")
        self.name = str(Path(self._folder.name, "tty"))

    def accept(self, timeout_s: float) -> Callable[[VirtualSerial], "_Pty"] | None:
        if not self._board.present or (self._board.usb and not self._board.usb.has_serial_port):
            return None
        return lambda link: _Pty(self._board, link, Path(self.name), self._lines_dir)

    def close(self) -> None:
        self._folder.cleanup()


class _Pty:
    def __init__(self, board: VirtualBoard, link: VirtualSerial, name: Path, lines_dir: Path | None) -> None:
        self._board = board
        self._link = link
        self._name = name
        self._closed = False
        self._master, slave = os.openpty()
        os.set_blocking(self._master, False)
        device = Path(os.ttyname(slave))
        _set_raw(slave, board.host_settings.baud)
        os.close(slave)
        self._lines = _Lines(board, link, lines_dir / device.name) if lines_dir else None
        name.symlink_to(device)

    def relay_input(self, timeout_s: float) -> None:
        sockets = self._lines.sockets if self._lines else []
        # With nobody on the other side the master is always ready, so it has to be polled.
        if self._is_open():
            ready = _wait([self._master, *(each.fileno() for each in sockets)], select.POLLIN, timeout_s)
        else:
            ready = _wait([each.fileno() for each in sockets], select.POLLIN, _CLOSED_POLL_S)
        while data := self._read():
            self._follow_baud()
            self._link.write(data)
        self._follow_baud()
        for each in sockets:
            if self._lines and each.fileno() in ready:
                self._lines.serve(each)

    def relay_output(self) -> None:
        self._follow_baud()
        unsent = memoryview(self._link.read(0))
        while unsent and not self._closed and self._is_open():
            if _wait([self._master], select.POLLOUT, _CLOSED_POLL_S):
                with suppress(BlockingIOError):
                    unsent = unsent[os.write(self._master, unsent) :]

    def close(self) -> None:
        self._closed = True
        self._name.unlink(missing_ok=True)
        if self._lines:
            self._lines.close()
        # Closing the master discards what the other side has not read yet.
        time.sleep(2 * _CLOSED_POLL_S)
        os.close(self._master)

    def _read(self) -> bytes:
        try:
            return os.read(self._master, 1 << 16)
        except OSError:
            return b""

    def _is_open(self) -> bool:
        return not _wait([self._master], select.POLLHUP, 0)

    def _follow_baud(self) -> None:
        board = self._board
        with board.lock:
            if (baud := _baud_of(self._master)) != board.host_settings.baud and baud:
                board.host_settings = replace(board.host_settings, baud=baud)
                board.on_settings()


class _Lines:
    def __init__(self, board: VirtualBoard, link: VirtualSerial, path: Path) -> None:
        self._board = board
        self._link = link
        self._path = path
        self._clients: list[socket.socket] = []
        self._server = socket.socket(socket.AF_UNIX)
        self._server.bind(str(path))
        self._server.listen()

    @property
    def sockets(self) -> list[socket.socket]:
        """Clients come first, so that a hang-up is seen before the opening that followed it."""
        return [*self._clients, self._server]

    def serve(self, ready: socket.socket) -> None:
        if ready is self._server:
            if not self._clients:
                self._link.set_lines(dtr=True, rts=True)
            self._clients.append(ready.accept()[0])
            return
        with suppress(ConnectionError):
            if len(request := ready.recv(2)) == 2:
                ready.sendall(bytes([self._move(raised=request[0], dropped=request[1])]))
                return
        self._clients.remove(ready)
        ready.close()
        if not self._clients:
            self._link.set_lines(dtr=False, rts=False)

    def close(self) -> None:
        for each in self.sockets:
            each.close()
        self._path.unlink()

    def _move(self, raised: int, dropped: int) -> int:
        state = termios.TIOCM_DTR * self._board.dtr | termios.TIOCM_RTS * self._board.rts
        state = state & ~dropped | raised
        self._link.set_lines(dtr=bool(state & termios.TIOCM_DTR), rts=bool(state & termios.TIOCM_RTS))
        return state


def _wait(handles: list[int], event: int, timeout_s: float) -> set[int]:
    poll = select.poll()
    for handle in handles:
        poll.register(handle, event)
    return {handle for handle, _ in poll.poll(timeout_s * 1000)}


def _set_raw(handle: int, baud: int) -> None:
    tty.setraw(handle)
    attributes = termios.tcgetattr(handle)
    attributes[4] = attributes[5] = getattr(termios, f"B{baud}", termios.B115200)
    termios.tcsetattr(handle, termios.TCSANOW, attributes)


def _baud_of(handle: int) -> int:
    if sys.platform == "linux":
        return int(_TERMIOS2.unpack(fcntl.ioctl(handle, _TCGETS2, bytes(_TERMIOS2.size)))[0])
    return int(termios.tcgetattr(handle)[5])
