"""An AVR in its bootloader."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import ne

from boardhand import cancel
from boardhand.drivers.protocols import ChipInfo, Layout, Region, Wiring, Write
from boardhand.drivers.readback import ReadBack
from boardhand.drivers.stk500 import sketch
from boardhand.drivers.stk500.chips import Chip
from boardhand.drivers.stk500.v1 import Version1
from boardhand.drivers.stk500.v2 import Version2
from boardhand.drivers.uart import LinkLost
from boardhand.errors import ImageMismatch, VerifyFailed
from boardhand.images.model import Firmware

Link = Version1 | Version2
_LONGEST_READ = 256
_STOCK_OPTIBOOT_SIZE = 512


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
        self._laid_out: dict[int, bytes] = {}
        self._written: set[int] = set()
        self._seen: dict[int, bytes] = {}
        """Pages as they were read since the last write, where a checksum vouches for them."""
        readback = ReadBack(self._read_block, _LONGEST_READ, link.checksummed)
        self.read, self.holds = readback.read, readback.holds

    def regions(self) -> Sequence[Region]:
        return ()

    def lay_out(self, firmware: Firmware) -> Layout:
        layout = sketch.lay_out(firmware, self._chip, self.info.flash)
        self._spare_larger_bootloader(max(write.end for write in layout.writes))
        self._laid_out = self._pages(layout.writes)
        return layout

    def sector(self, address: int) -> range:
        start = address - address % self._chip.page_size
        return range(start, start + self._chip.page_size)

    def write(self, writes: Sequence[Write], progress: Callable[[int], None]) -> None:
        pages = self._pages(writes)
        if self._link.erases_from_zero:
            self._write_from_zero(pages, progress)
            return
        astray = [
            address for address in self._written & pages.keys() if self._is_unlike(address, pages[address])
        ]
        self._written |= pages.keys()
        self._program(pages, {}, progress)
        if astray:
            raise VerifyFailed(
                f"The page for {min(astray):#x} had to be sent again. STK500v1 has no checksum, so the first "
                "copy may have overwritten another page.",
                "The line is noisy: try another cable, and flash again.",
            )

    def start(self) -> None:
        with suppress(LinkLost):  # Left alone, every bootloader starts the sketch.
            self._link.leave()
        self._wiring.booting(self._link.uart.unread)

    def _spare_larger_bootloader(self, end: int) -> None:
        """A rebuilt Optiboot can take twice the stock room. Its SPM instructions show where it lies."""
        stop, size = self.info.flash.stop, self._chip.flash_size - self.info.flash.stop
        if stop - size < end <= stop and size == _STOCK_OPTIBOOT_SIZE:
            top = self.read(stop - size, 2 * size, lambda _: None)
            if 0 <= top.rfind(sketch.SPM) < size:
                raise ImageMismatch(
                    f"The image ends at {end:#x}, over this board's bootloader at {stop - size:#x}.",
                    f"Keep the sketch within {stop - size:,} bytes.",
                )

    def _pages(self, writes: Sequence[Write]) -> dict[int, bytes]:
        """The pages that the writes cover whole."""
        size = self._chip.page_size
        return {
            write.address + offset: write.data[offset : offset + size]
            for write in writes
            for offset in range(-write.address % size, len(write.data) - size + 1, size)
        }

    def _is_unlike(self, address: int, page: bytes) -> bool:
        """Damage to the data changes a byte; damage to the address leaves the page as it was."""
        return sum(map(ne, self._read_block(address, len(page)), page)) > 1

    def _write_from_zero(self, pages: dict[int, bytes], progress: Callable[[int], None]) -> None:
        carried = {
            address: self._laid_out.get(address) or self._read_block(address, self._chip.page_size)
            for address in range(0, max(pages, default=0), self._chip.page_size)
            if address not in pages
        }
        self._program(dict(sorted((pages | carried).items())), carried, progress)
        for address, page in carried.items():
            if not self.holds(address, page):
                raise VerifyFailed(
                    f"The page at {address:#x}, which this bootloader has to rewrite, came back changed.",
                    "Flash again; if it fails at the same place, the flash is worn out.",
                )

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
