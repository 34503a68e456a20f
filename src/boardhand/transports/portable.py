"""Ports through pyserial's portable interface: Windows COM ports, and URLs with no transport of ours."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import serial

from boardhand import cancel
from boardhand.line import LineSettings
from boardhand.transports import failures
from boardhand.transports.stream import STALL_S

_WRITE_BYTES = 1024


def pyserial_settings(settings: LineSettings) -> dict[str, Any]:
    return {
        "baudrate": settings.baud,
        "bytesize": settings.data_bits,
        "parity": settings.parity[0].upper(),
        "stopbits": settings.stop_bits,
        "rtscts": settings.flow_control == "rtscts",
        "xonxoff": settings.flow_control == "xonxoff",
    }


def wire_time_s(size: int, settings: LineSettings) -> float:
    return size * 12 / settings.baud


def open_portable(port: str, settings: LineSettings) -> "PortableTransport":
    try:
        device = serial.serial_for_url(port, do_not_open=True, timeout=cancel.SLICE_S)
    except (ValueError, OSError) as error:
        raise failures.bad_url(port) from error
    device.write_timeout = STALL_S + wire_time_s(_WRITE_BYTES, settings)
    transport = PortableTransport(port, device, settings)
    try:
        device.cts  # noqa: B018 (it fails on a pty behind a URL)
    except OSError:
        transport.has_modem_lines = False
    return transport


class PortableTransport:
    """pyserial's timeouts are set once, since each change configures the port anew."""

    has_modem_lines = True

    def __init__(self, port: str, device: Any, settings: LineSettings) -> None:
        self.port = port
        self._device = device
        self._closed = False
        self._reading = threading.Lock()
        self.configure(settings)
        device.rts, device.dtr = settings.rts, settings.dtr
        try:
            self._device.open()
        except ValueError as error:
            raise failures.refused_settings(port, settings) from error
        except OSError as error:
            raise failures.open_failure(port, error) from error

    def read(self, timeout_s: float) -> bytes:
        deadline = time.monotonic() + timeout_s
        while True:
            with self._reading, self._present():
                data = self._device.read(self._device.in_waiting or (1 if timeout_s else 0))
            if data or time.monotonic() >= deadline:
                return bytes(data)

    def write(self, data: bytes) -> None:
        with self._present():
            for at in range(0, len(data), _WRITE_BYTES):
                cancel.checkpoint()
                self._device.write(data[at : at + _WRITE_BYTES])

    def configure(self, settings: LineSettings) -> None:
        with self._present():
            try:
                self._device.apply_settings(pyserial_settings(settings))
            except ValueError as error:
                raise failures.refused_settings(self.port, settings) from error

    def set_lines(self, *, dtr: bool, rts: bool) -> None:
        if not self.has_modem_lines:
            return
        # Windows' usbser.sys sends a change of RTS only along with DTR, so DTR is always set.
        with self._present():
            if dtr:
                self._device.dtr = True
            self._device.rts = rts
            self._device.dtr = dtr

    def close(self) -> None:
        self._closed = True
        with self._reading, suppress(OSError):
            self._device.close()

    @contextmanager
    def _present(self) -> Iterator[None]:
        if self._closed:
            raise failures.gone(self.port)
        try:
            yield
        except serial.SerialTimeoutException as error:
            raise failures.stalled(self.port) from error
        except OSError as error:
            raise failures.gone(self.port) from error
