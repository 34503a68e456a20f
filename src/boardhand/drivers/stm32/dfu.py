"""USB Device Firmware Upgrade 1.1: its requests and its state machine."""

import struct
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

from boardhand import cancel
from boardhand.drivers.stm32.link import Refused
from boardhand.drivers.usb_descriptors import read_interfaces, read_string
from boardhand.errors import FlashFailed, Timeout
from boardhand.transports.protocols import UsbStall, UsbTransport

_CLASS_OUT, _CLASS_IN = 0x21, 0xA1
_DFU_CLASS = (0xFE, 1)
_FUNCTIONAL_DESCRIPTOR = 0x21
_DFUSE_VERSION = 0x011A
_TRANSFER_S = 5.0
"""The ROM runs from the flash's bus, and can leave a request unanswered while it erases."""
_BUSY_S = 40.0
_STATUS_NAMES = (
    "OK errTARGET errFILE errWRITE errERASE errCHECK_ERASED errPROG errVERIFY errADDRESS errNOTDONE "
    "errFIRMWARE errVENDOR errUSBR errPOR errUNKNOWN errSTALLEDPKT"
)


class Request(IntEnum):
    DNLOAD = 1
    UPLOAD = 2
    GETSTATUS = 3
    CLRSTATUS = 4
    GETSTATE = 5
    ABORT = 6


class State(IntEnum):
    IDLE = 2
    DNLOAD_SYNC = 3
    DNBUSY = 4
    DNLOAD_IDLE = 5
    MANIFEST_SYNC = 6
    MANIFEST = 7
    MANIFEST_WAIT_RESET = 8
    UPLOAD_IDLE = 9
    ERROR = 10


class Status(NamedTuple):
    code: int
    wait_s: float
    state: int


class Dfu:
    """A device in DFU mode, with the alternate setting for its flash selected."""

    def __init__(self, usb: UsbTransport) -> None:
        self._usb = usb
        settings = [each for each in read_interfaces(usb) if (each.class_code, each.subclass) == _DFU_CLASS]
        functional = b"".join(each.extra.get(_FUNCTIONAL_DESCRIPTOR, b"") for each in settings)
        if len(functional) < 7 or not any(functional[5:7]):
            raise FlashFailed("The USB device has no DFU interface.", "Hold BOOT0 while you reset the board.")
        attributes, self.transfer_size, version = struct.unpack_from("<2xB2xHH", functional + bytes(2))
        self.can_upload, self.stays_after_download, self.detaches = (bool(attributes & b) for b in (2, 4, 8))
        self.is_dfuse = version == _DFUSE_VERSION
        named = [(read_string(usb, each.name_index), each) for each in settings]
        self.name, chosen = min(named, key=lambda pair: "internal flash" not in pair[0].lower())
        self._interface = chosen.number
        usb.claim(chosen.number, chosen.alternate)

    def status(self) -> Status:
        answer = self._usb.control_in(_CLASS_IN, Request.GETSTATUS, 0, self._interface, 6, _TRANSFER_S)
        if len(answer) != 6:
            raise FlashFailed("The bootloader's status was cut short.", "Try another cable, and flash again.")
        return Status(answer[0], int.from_bytes(answer[1:4], "little") / 1000, answer[4])

    def make_idle(self) -> None:
        """From wherever an earlier program left it."""
        if self.is_dfuse:
            with suppress(UsbStall):  # Asking for the status would carry out a leave that it had begun.
                state = self._usb.control_in(_CLASS_IN, Request.GETSTATE, 0, self._interface, 1, _TRANSFER_S)
                if state == bytes([State.MANIFEST_SYNC]):
                    self.abort()
        for _ in range(3):
            status = self.settle()
            if status.state == State.IDLE:
                return
            self._send(Request.CLRSTATUS if status.state == State.ERROR else Request.ABORT)
        raise FlashFailed(
            f"The bootloader is stuck in DFU state {status.state}.", "Reset the board into DFU mode."
        )

    def abort(self) -> None:
        self._send(Request.ABORT)

    def upload(self, block: int, size: int, what: str) -> bytes:
        try:
            return self._usb.control_in(_CLASS_IN, Request.UPLOAD, block, self._interface, size, _TRANSFER_S)
        except UsbStall:
            raise _refusal(what, self.status()) from None

    def submit(self, block: int, data: bytes, what: str) -> None:
        """The device acts on it at the next `status`."""
        try:
            self._send(Request.DNLOAD, block, data)
        except UsbStall:
            raise _refusal(what, self.status()) from None

    def download(self, block: int, data: bytes, what: str) -> None:
        self.submit(block, data, what)
        if (status := self.settle()).code or status.state != State.DNLOAD_IDLE:
            raise _refusal(what, status)

    def settle(self, busy: tuple[State, ...] = (State.DNLOAD_SYNC, State.DNBUSY)) -> Status:
        """Ask until the device is no longer busy, each time after the wait that it names."""
        for _ in cancel.slices(_BUSY_S):
            if (status := self.status()).state not in busy:
                return status
            cancel.sleep(min(status.wait_s, _TRANSFER_S))
        raise Timeout("The bootloader stayed busy.", "Reset the board into DFU mode, and flash again.")

    def _send(self, request: Request, value: int = 0, data: bytes = b"") -> None:
        self._usb.control_out(_CLASS_OUT, request, value, self._interface, data, _TRANSFER_S)


def _refusal(what: str, status: Status) -> Refused:
    return Refused(f"{what} ({dict(enumerate(_STATUS_NAMES.split())).get(status.code, status.code)})")
