"""NOR flash: programming only clears bits, and only erasing a whole sector sets them again."""


class NorFlash:
    """Addresses count from the start of the chip. The counters let a test say what a flash cost."""

    def __init__(self, size: int, sector_size: int = 4096) -> None:
        self.data = bytearray(b"\xff") * size
        self.size = size
        self.sector_size = sector_size
        self.erased_bytes = 0
        self.programmed_bytes = 0

    def read(self, address: int, size: int) -> bytes:
        return bytes(self.data[self._span(address, size)])

    def erase(self, address: int = 0, size: int | None = None) -> None:
        """Erase every sector that the range touches; with no arguments, the chip."""
        span = self._span(address, self.size - address if size is None else size)
        if span.start == span.stop:
            return
        start = span.start - span.start % self.sector_size
        stop = min(self.size, span.stop + -span.stop % self.sector_size)
        self.data[start:stop] = b"\xff" * (stop - start)
        self.erased_bytes += stop - start

    def program(self, address: int, data: bytes) -> None:
        span = self._span(address, len(data))
        self.data[span] = (int.from_bytes(self.data[span]) & int.from_bytes(data)).to_bytes(len(data))
        self.programmed_bytes += len(data)

    def load(self, address: int, data: bytes) -> None:
        """Set the contents for a test, whatever was there. It is not counted."""
        self.data[self._span(address, len(data))] = data

    def reset_counters(self) -> None:
        self.erased_bytes = self.programmed_bytes = 0

    def _span(self, address: int, size: int) -> slice:
        if not 0 <= address <= address + size <= self.size:
            raise IndexError(f"{size} bytes at {address:#x} do not fit in {self.size} bytes of flash")
        return slice(address, address + size)
