"""A virtual board as a USB device: its own `UsbTransport`, and what the kernel's class drivers expect."""

import struct
import time
from dataclasses import replace

from boardhand.errors import Timeout
from boardhand.line import LineSettings
from boardhand.transports.protocols import UsbStall
from boardhand.virtual.pico import VirtualPico
from tests.usb_guest.disk import Disk

_SILICON_LABS = 0x10C4
_GET_STATUS, _GET_DESCRIPTOR = 0, 6
_SERIAL_OUT, _SERIAL_IN, _DISK_OUT, _DISK_IN = 0x05, 0x85, 0x02, 0x81
_PARITIES = ("none", "odd", "even", "mark", "space")
_RP2040_REBOOT_S = 0.5


def device_for(board):
    if not board.usb.has_serial_port:
        return BootRom(board)
    return Cp210x(board) if board.usb.vid == _SILICON_LABS else CdcAcm(board)


class Device:
    linger_s = 0
    """How long it stays on the bus once the board has decided to leave."""

    def __init__(self, board):
        self._disk = Disk(board) if board.drives() else None

    def control_in(self, request_type, request, value, index, length):
        if self._disk and (request_type, request) == (0xA1, 0xFE):  # Get Max LUN
            return b"\0"
        return self.on_control_in(request_type, request, value, index, length)

    def bulk_in(self, endpoint, length):
        if self._disk and endpoint == _DISK_IN:
            return self._disk.send(length)
        return self.on_bulk_in(endpoint, length)

    def bulk_out(self, endpoint, data):
        if self._disk and endpoint == _DISK_OUT:
            self._disk.receive(data)
        else:
            self.on_bulk_out(endpoint, data)

    def await_output(self, timeout_s):
        time.sleep(timeout_s)
        return False

    def close(self):
        pass


class BootRom(Device):
    """It has descriptors and endpoints of its own."""

    def __init__(self, board):
        super().__init__(board)
        rom = board.open_usb()
        self.on_control_in, self.control_out = rom.control_in, rom.control_out
        self.on_bulk_in, self.on_bulk_out = rom.bulk_in, rom.bulk_out
        if isinstance(board, VirtualPico):
            self.linger_s = _RP2040_REBOOT_S


class _SerialDevice(Device):
    def __init__(self, board, interfaces):
        super().__init__(board)
        if self._disk:
            interfaces = [*interfaces, _interface(len(interfaces), (8, 6, 0x50), (_DISK_IN, _DISK_OUT))]
        self._descriptors = _descriptors(board.usb, interfaces)
        self._board = board
        self._generation = board.generation
        self._settings = LineSettings(9600, dtr=False, rts=False)
        self._link = None
        self._unsent = b""

    def on_control_in(self, request_type, request, value, index, length):
        if request_type == 0x80 and request == _GET_DESCRIPTOR and value in self._descriptors:
            return self._descriptors[value]
        if request_type & 0x60 == 0 and request == _GET_STATUS:
            return bytes(2)
        raise UsbStall("No such request.")

    def on_bulk_in(self, endpoint, length):
        if endpoint == _SERIAL_IN and self._link and not self._unsent and self._link.pending:
            self._unsent = self._link.read(0)
        if endpoint != _SERIAL_IN or not self._unsent:
            raise Timeout("Nothing to send.")
        data, self._unsent = self._unsent[:length], self._unsent[length:]
        return data

    def on_bulk_out(self, endpoint, data):
        if self._link:
            self._link.write(data)

    def await_output(self, timeout_s):
        if self._link is None:
            return super().await_output(0.005)
        return bool(self._unsent) or self._link.wait(timeout_s)

    def close(self):
        if self._link:
            self._link.close()

    def _configure(self, **changes):
        self._settings = replace(self._settings, **changes)
        if self._link:
            self._link.configure(self._settings)

    def _set_lines(self, dtr, rts):
        """The board's end is connected when the kernel first raises both lines, on opening the tty."""
        self._settings = replace(self._settings, dtr=dtr, rts=rts)
        if self._link:
            self._link.set_lines(dtr=dtr, rts=rts)
        elif dtr and rts and self._board.generation == self._generation:
            self._link = self._board.connect(self._settings)


class CdcAcm(_SerialDevice):
    """USB CDC, PSTN subclass 1.2."""

    def __init__(self, board):
        functions = bytes.fromhex("0524 001001  0524 010001  0424 0202  0524 060001")
        control = _interface(0, (2, 2, 0), (), functions, interrupt=0x86)
        super().__init__(board, [control, _interface(1, (10, 0, 0), (_SERIAL_IN, _SERIAL_OUT))])

    def control_out(self, request_type, request, value, index, data):
        if (request_type, request) == (0x21, 0x20):  # SetLineCoding
            baud, stop, parity, bits = struct.unpack("<I3B", data)
            self._configure(baud=baud, stop_bits=1 + stop / 2, parity=_PARITIES[parity], data_bits=bits)
        elif (request_type, request) == (0x21, 0x22):  # SetControlLineState
            self._set_lines(bool(value & 1), bool(value & 2))


class Cp210x(_SerialDevice):
    """A CP2102, from Silicon Labs' AN571."""

    def __init__(self, board):
        super().__init__(board, [_interface(0, (0xFF, 0, 0), (_SERIAL_IN, _SERIAL_OUT))])

    def on_control_in(self, request_type, request, value, index, length):
        if request_type & 0x60 != 0x40:
            return super().on_control_in(request_type, request, value, index, length)
        if request == 0x08:  # GET_MDMSTS
            return bytes([self._settings.dtr | self._settings.rts << 1])
        return b"\x02" if (request, value) == (0xFF, 0x370B) else bytes(length)  # The part number.

    def control_out(self, request_type, request, value, index, data):
        if request_type & 0x60 != 0x40:
            return
        if request == 0x1E:  # SET_BAUDRATE
            self._configure(baud=int.from_bytes(data, "little"))
        elif request == 0x03:  # SET_LINE_CTL
            stop, parity, bits = value & 0xF, value >> 4 & 0xF, value >> 8
            self._configure(stop_bits=1 + stop / 2, parity=_PARITIES[parity], data_bits=bits)
        elif request == 0x07:  # SET_MHS, whose high byte says which lines are meant
            dtr = bool(value & 1) if value & 0x100 else self._settings.dtr
            self._set_lines(dtr, bool(value & 2) if value & 0x200 else self._settings.rts)


def _interface(number, kind, bulk, extra=b"", interrupt=None):
    endpoints = [struct.pack("<BBHB", address, 2, 64, 0) for address in bulk]
    endpoints += [struct.pack("<BBHB", interrupt, 3, 16, 16)] if interrupt else []
    head = _descriptor(4, bytes([number, 0, len(endpoints), *kind, 0]))
    return head + extra + b"".join(_descriptor(5, endpoint) for endpoint in endpoints)


def _descriptors(usb, interfaces):
    """By type and index, as GET_DESCRIPTOR's value has them."""
    indexes = (0, 1 if usb.product else 0, 2 if usb.serial_number else 0)
    device = struct.pack("<H4B3H4B", 0x0110, 0, 0, 0, 64, usb.vid, usb.pid, 0x0100, *indexes, 1)
    body = b"".join(interfaces)
    configuration = _descriptor(2, struct.pack("<H5B", 9 + len(body), len(interfaces), 1, 0, 0x80, 50))
    texts = enumerate(("\u0409", usb.product or "", usb.serial_number or ""))
    strings = {0x300 + index: _descriptor(3, text.encode("utf-16-le")) for index, text in texts}
    return {0x100: _descriptor(1, device), 0x200: configuration + body, **strings}


def _descriptor(kind, body):
    return bytes([len(body) + 2, kind]) + body
