"""Which baud rate to flash at: the fastest that works, remembered for the adapter."""

from collections.abc import MutableMapping
from typing import Any

from boardhand.drivers.esp.port import ROM_BAUD

BAUDS = (2_000_000, 1_500_000, 1_000_000, 921_600, 460_800, 230_400, ROM_BAUD)
"""None is skipped on the way down, since an adapter can fail at one rate and work at a higher one."""

_NOTE = "esp_speed"
_USES_BEFORE_TRYING_AGAIN = 25


class Speed:
    def __init__(self, notes: MutableMapping[str, Any], fastest_baud: int | None) -> None:
        self._notes = notes
        self._fastest_baud = fastest_baud or BAUDS[0]
        note = notes.get(_NOTE) or {}
        if note.get("uses_left", 0) <= 0 or note.get("fastest") != self._fastest_baud:
            note = {}
        self._uses_left: int = note.get("uses_left", _USES_BEFORE_TRYING_AGAIN)
        self.baud: int = note.get("baud", self._fastest_baud)
        self.in_rom: bool = note.get("in_rom", True)
        """Whether to raise the rate in the ROM already, so that the stub is sent at full speed."""
        self._first_baud = self.baud
        self._forgiving = True

    def failed(self, *, in_rom: bool) -> None:
        """One failure may be a glitch, or the fault of the early change. The next is the rate's."""
        if self._forgiving:
            self._forgiving = False
            self.in_rom &= not in_rom
        else:
            self.baud = next((baud for baud in BAUDS if baud < self.baud), self.baud)
            self.in_rom = False

    def proved(self) -> None:
        """Much has passed at this rate, so the next failure is again taken for a glitch."""
        self._forgiving = True

    def remember(self) -> None:
        in_rom = self.in_rom or self.baud < self._first_baud
        if self.baud < self._fastest_baud or not in_rom:
            self._notes[_NOTE] = {
                "fastest": self._fastest_baud,
                "baud": self.baud,
                "in_rom": in_rom,
                "uses_left": self._uses_left - 1,
            }
        elif _NOTE in self._notes:
            del self._notes[_NOTE]
