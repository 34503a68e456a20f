"""An open port while a driver has it."""

import threading
from collections.abc import Callable
from contextlib import suppress

from boardhand import cancel
from boardhand.errors import Disconnected
from boardhand.line import LineSettings
from boardhand.ports.cable import Cable
from boardhand.timeline.records import Kind
from boardhand.transports.protocols import SerialTransport

UNREAD_BYTES = 16 * 1024 * 1024


class Loan:
    """The cable's thread still does the reading, so no byte falls between two readers."""

    def __init__(
        self,
        cable: Cable,
        link: SerialTransport,
        changed: threading.Condition,
        mark: Callable[[Kind, str], int],
    ) -> None:
        self.link = link
        self.listening = True
        self.unread = bytearray()
        self._cable = cable
        self._changed = changed
        self._mark = mark
        self._ended = False
        self._reconfigured = False
        self._lines: tuple[bool, bool] | None = None

    @property
    def has_modem_lines(self) -> bool:
        return self.link.has_modem_lines

    def hear(self, data: bytes) -> None:
        self.unread += data
        del self.unread[:-UNREAD_BYTES]
        self._cable.hurry()

    def read(self, timeout_s: float) -> bytes:
        with self._changed:
            for wait_s in cancel.slices(timeout_s):
                if self._changed.wait_for(lambda: self.unread or self._gone, wait_s):
                    break
            if not self.unread:
                self._check_present()
            data = bytes(self.unread)
            self.unread.clear()
            return data

    def write(self, data: bytes) -> None:
        self._check_present()
        with self._cable.using(self.link):
            self.link.write(data)

    def configure(self, settings: LineSettings) -> None:
        self._check_present()
        self._reconfigured = True
        with self._cable.using(self.link):
            self.link.configure(settings)

    def set_lines(self, *, dtr: bool, rts: bool) -> None:
        self._check_present()
        self._lines = (dtr, rts)
        with self._cable.using(self.link):
            self.link.set_lines(dtr=dtr, rts=rts)

    def hand_back(self, kind: Kind, note: str = "") -> int:
        with suppress(Disconnected):
            self._restore_settings()
        with self._changed:
            self.listening = False
            self.unread.clear()
            return self._mark(kind, note)

    def close(self) -> None:
        """The port is not the borrower's to close."""

    def end(self) -> None:
        resting = self._cable.settings
        try:
            with cancel.cancel_scope(None), suppress(Disconnected):
                self._restore_settings()
                if self._lines not in (None, (resting.dtr, resting.rts)):
                    self.set_lines(dtr=resting.dtr, rts=resting.rts)
        finally:
            self._ended = True

    def _restore_settings(self) -> None:
        if self._reconfigured:
            self.configure(self._cable.settings)
            self._reconfigured = False

    @property
    def _gone(self) -> bool:
        return self._ended or self._cable.link is not self.link

    def _check_present(self) -> None:
        if self._gone:
            raise Disconnected("The device went away.", "Check the cable and the power, and try again.")
