"""The lines by which a chip announces a start, and what they say of its reason.

ESP reasons are the names in each ROM's rtc.h. The ESP8266 prints a number: 4 is its watchdog,
and 2 stands alike for the reset pin, a restart and waking from deep sleep.
"""

import re
from dataclasses import dataclass
from enum import Enum, auto

from boardhand.diagnosis.signs import BROWNOUT, Rank, Sign

NEEDLES = ("rst:0x", "rst cause:", "*** Booting ")

_WATCHDOG = Sign("", "", "A hardware watchdog reset the chip: the firmware hung", Rank.CAUSE)


class Reason(Enum):
    OUTSIDE = auto()  # power, the reset pin, USB or a debugger
    SLEEP = auto()
    SOFTWARE = auto()
    RTC_WATCHDOG = auto()  # also how an early ESP32 powers up, and how flashers restart some chips
    WATCHDOG = auto()
    BROWNOUT = auto()
    UNSTATED = auto()


_ESP_REASONS = {
    "SLEEP": Reason.SLEEP,
    "BROWN|BOD|GLITCH": Reason.BROWNOUT,
    "RTC_?WDT_(RTC|SYS)|LP_WDT_SYS": Reason.RTC_WATCHDOG,
    "WDT": Reason.WATCHDOG,
    "POWER|USB|JTAG|EXT_|SDIO": Reason.OUTSIDE,
}


@dataclass(frozen=True)
class Banner:
    words: str
    reason: Reason
    from_rom: bool = True
    download: bool = False

    @property
    def failure(self) -> Sign | None:
        if self.reason in (Reason.WATCHDOG, Reason.RTC_WATCHDOG):
            return _WATCHDOG
        return BROWNOUT if self.reason is Reason.BROWNOUT else None


def read_banner(line: str) -> Banner | None:
    if match := re.search(r"rst:0x[0-9a-f]+ \((\w+)\)(?:, ?boot:0x\w+ \(\S+)?", line):
        reasons = (reason for names, reason in _ESP_REASONS.items() if re.search(names, match[1]))
        return Banner(match[0], next(reasons, Reason.SOFTWARE), download="DOWNLOAD" in match[0])
    if match := re.search(r"rst cause:(\d), boot mode:\((\d),\s*\d\)", line):
        reason = {"1": Reason.OUTSIDE, "4": Reason.WATCHDOG}.get(match[1], Reason.SLEEP)
        return Banner(match[0], reason, download=match[2] == "1")
    if match := re.search(r"\*\*\* Booting (Zephyr OS|nRF Connect SDK).*", line):
        return Banner(match[0], Reason.UNSTATED, from_rom=False)
    return None
