"""STK500 version 1 (Atmel AVR061), as Optiboot and the older ATmegaBOOT speak it.

Nothing carries a checksum. The two bootloaders also disagree on what a read or a write does to the
address, so it is loaded before each.
"""

import struct
from enum import IntEnum

from boardhand.drivers.uart import LinkLost, Uart

IN_SYNC, OK, END = b"\x14", b"\x10", b"\x20"
_ANSWER_S = 1.0
_SOFTWARE_MAJOR = b"\x81"
_FLASH = b"F"


class Command(IntEnum):
    GET_SYNC = 0x30
    GET_PARAMETER = 0x41
    ENTER_PROGMODE = 0x50
    LEAVE_PROGMODE = 0x51
    LOAD_ADDRESS = 0x55
    PROG_PAGE = 0x64
    READ_PAGE = 0x74
    READ_SIGN = 0x75


class Version1:
    checksummed = False
    erases_from_zero = False

    def __init__(self, uart: Uart) -> None:
        self.uart = uart

    def greet(self, timeout_s: float) -> bool:
        self._send(Command.GET_SYNC)
        return self.uart.find(IN_SYNC + OK, timeout_s) is not None

    def enter(self) -> bytes:
        """Returns the chip's signature."""
        self._send(Command.READ_SIGN)
        # Searching skips late answers to earlier greetings.
        if not (found := self.uart.find(IN_SYNC + b"([^\x10]..)" + OK, _ANSWER_S)):
            raise LinkLost("The bootloader did not give the chip's signature.")
        self._ask(Command.ENTER_PROGMODE)
        return found[1]

    def bootloader(self) -> str:
        """ATmegaBOOT is at version 1, and Optiboot began at 3."""
        return "atmegaboot" if self._ask(Command.GET_PARAMETER, _SOFTWARE_MAJOR, 1)[0] < 3 else "optiboot"

    def read(self, address: int, size: int) -> bytes:
        self._load(address)
        return self._ask(Command.READ_PAGE, struct.pack(">H", size) + _FLASH, size)

    def rewind(self) -> None:
        """Each page is erased where it is written."""

    def program(self, address: int, page: bytes) -> None:
        self._load(address)
        self._ask(Command.PROG_PAGE, struct.pack(">H", len(page)) + _FLASH + page)

    def leave(self) -> None:
        self._ask(Command.LEAVE_PROGMODE)

    def _load(self, address: int) -> None:
        self._ask(Command.LOAD_ADDRESS, struct.pack("<H", address // 2))

    def _send(self, command: Command, arguments: bytes = b"") -> None:
        self.uart.port.write(bytes([command]) + arguments + END)

    def _ask(self, command: Command, arguments: bytes = b"", answer_size: int = 0) -> bytes:
        self._send(command, arguments)
        answer = self.uart.take(answer_size + 2, _ANSWER_S)
        if not (answer.startswith(IN_SYNC) and answer.endswith(OK)):
            raise LinkLost(f"The bootloader's answer to {command.name} was damaged.")
        return answer[1:-1]
