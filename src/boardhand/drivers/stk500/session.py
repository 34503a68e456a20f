"""An AVR in its bootloader."""

from collections.abc import Callable, Sequence

from boardhand import cancel
from boardhand.drivers.protocols import ChipInfo, Layout, Region, Wiring, Write
from boardhand.drivers.readback import ReadBack
from boardhand.drivers.stk500 import sketch
from boardhand.drivers.stk500.chips import Chip
from boardhand.drivers.stk500.v1 import Version1
from boardhand.drivers.stk500.v2 import Version2
from boardhand.drivers.uart import LinkLost
from boardhand.errors import VerifyFailed
from boardhand.images.model import Firmware

Link = Version1 | Version2
_LONGEST_READ = 256


class Stk500Session:
    hashes = False

    def __init__(
        self, wiring: Wiring, link: Link, chip: Chip, info: ChipInfo, reconnect: Callable[[], Link]
    ) -> None:
        self.info = info
        self._wiring = wiring
        self._link = link
        self._chip = chip
        self._reconnect = reconnect
        self._seen: dict[int, bytes] = {}
        """Pages as they were read since the last write, where a checksum vouches for them."""
        readback = ReadBack(self._read_block, _LONGEST_READ, link.checksummed)
        self.read, self.holds = readback.read, readback.holds

    def regions(self) -> Sequence[Region]:
        return ()

    def lay_out(self, firmware: Firmware) -> Layout:
        return sketch.lay_out(firmware, self._chip, self.info.flash)

    def sector(self, address: int) -> range:
        start = address - address % self._chip.page_size
        return range(start, start + self._chip.page_size)

    def write(self, writes: Sequence[Write], progress: Callable[[int], None]) -> None:
        size = self._chip.page_size
        pages = {
            write.address + offset: write.data[offset : offset + size]
            for write in writes
            for offset in range(0, len(write.data), size)
        }
        if not (self._link.erases_from_zero and pages):
            self._program(pages, {}, progress)
            return
        below = range(0, max(pages), size)
        carried = {address: self._read_block(address, size) for address in below if address not in pages}
        self._program(dict(sorted((pages | carried).items())), carried, progress)
        for address, page in carried.items():
            if not self.holds(address, page):
                raise VerifyFailed(
                    f"The page at {address:#x}, which this bootloader has to rewrite, came back changed.",
                    "Flash again; if it fails at the same place, the flash is worn out.",
                )

    def start(self) -> None:
        self._link.leave()
        self._wiring.booting(self._link.uart.unread)

    def _read_block(self, address: int, size: int) -> bytes:
        if not self._link.checksummed:
            return self._link.read(address, size)
        page = self.sector(address)
        if page.start not in self._seen:
            self._seen[page.start] = self._link.read(page.start, len(page))
        return self._seen[page.start][address - page.start :][:size]

    def _program(
        self, pages: dict[int, bytes], carried: dict[int, bytes], progress: Callable[[int], None]
    ) -> None:
        """A broken exchange can erase a page whose other bytes only we still have, so try once more."""
        self._seen.clear()
        owed = pages.keys() - carried.keys()
        for attempts_left in (1, 0):
            try:
                self._link.rewind()
                for address, page in pages.items():
                    if address in owed or self._link.erases_from_zero:
                        cancel.checkpoint()
                        self._link.program(address, page)
                    if address in owed:
                        owed.remove(address)
                        progress(len(page))
                return
            except LinkLost:
                if not attempts_left:
                    raise
                self._link = self._reconnect()
