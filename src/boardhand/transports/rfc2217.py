"""rfc2217://HOST:PORT (RFC 2217, Telnet Com Port Control Option), on pyserial's client."""

import queue
from contextlib import suppress
from typing import Any

from serial import rfc2217

from boardhand.line import LineSettings
from boardhand.transports import failures
from boardhand.transports.portable import PortableTransport
from boardhand.transports.stream import CHUNK_BYTES
from boardhand.transports.tcp import address_of, keep_alive


class _Client(rfc2217.Serial):
    _rfc2217_options: dict[str, Any]

    def rfc2217_set_control(self, value: bytes) -> None:
        """pyserial waits 50 ms or more for each answer, which ruins a reset's timing. TCP keeps the order."""
        self._rfc2217_options["control"].set(value)

    def reset_input_buffer(self) -> None:
        """What the device says at once is wanted."""

    def reset_output_buffer(self) -> None:
        """Nothing was sent yet."""


class Rfc2217Transport(PortableTransport):
    def __init__(self, url: str, settings: LineSettings) -> None:
        address_of(url)
        client = _Client(dsrdtr=True)  # Keeps pyserial from moving DTR before RTS.
        client.port = url
        super().__init__(url, client, settings)
        self._ended = False
        with self._present():
            keep_alive(self._device._socket)
            client.dtr = settings.dtr

    def read(self, timeout_s: float) -> bytes:
        """From the client's queue, since its own `read` drops what came just before the connection ended."""
        received = bytearray()
        with suppress(queue.Empty):
            while not self._ended and len(received) < CHUNK_BYTES:
                byte = self._device._read_buffer.get(not received, timeout_s)
                self._ended = byte is None
                received += byte or b""
        if self._ended and not received:
            raise failures.gone(self.port)
        return bytes(received)

    def set_lines(self, *, dtr: bool, rts: bool) -> None:
        """Only a line that moves is sent: some servers take each message as a step of a reset."""
        with self._present():
            if self._device.rts != rts:
                self._device.rts = rts
            if self._device.dtr != dtr:
                self._device.dtr = dtr

    def close(self) -> None:
        self._device._read_buffer.put(None)
        super().close()
