"""A bootloader that is a drive (the UF2 specification, github.com/microsoft/uf2).

It takes 512-byte blocks from any file, passes over those it dislikes without a word, and restarts once
it has counted them all. That restart is the only confirmation there is.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from boardhand.drivers.native_usb import poll
from boardhand.drivers.protocols import ChipInfo, Region, Wiring, Write
from boardhand.errors import DeviceNotFound, Disconnected, FlashFailed, ImageInvalid, Unsupported
from boardhand.images.model import Firmware, Image, Part, Segment
from boardhand.images.uf2 import read_uf2
from boardhand.transports.protocols import Attachment, Drive

PAGE_BYTES = 256
MOUNT_S = 10.0
RESTART_S = 5.0

NOT_VERIFIED = (
    "A UF2 drive goes away as soon as it is written, so the flash was not read back. "
    "The bootloader confirms that it took every block by restarting."
)
MOUNT_HINT = "If nothing mounts drives on this machine, mount it, as with `udisksctl mount -b /dev/sdX1`."


def find_drive(wiring: Wiring, attachment: Attachment) -> tuple[Drive, str] | None:
    """The bootloader's drive and its INFO_UF2.TXT. CircuitPython's own drive has none."""
    with suppress(DeviceNotFound, Disconnected):
        for drive in wiring.host.drives(attachment):
            if about := drive.read_file("INFO_UF2.TXT"):
                return drive, about.decode(errors="replace")
    return None


def families_of(image: Image) -> list[int]:
    return [int(family, 16) for family in image.metadata.get("families", ())]


def parts_for(firmware: Firmware, families: Collection[int]) -> list[Part]:
    """Of a UF2 file for several families, only what this bootloader would take, if that is anything."""
    return [
        replace(part, image=image)
        for part in firmware.parts
        for image in [each for each in part.image.variants if set(families_of(each)) & set(families)]
        or [part.image]
    ]


class DriveSession:
    """What flashing by drive shares. A family adds `lay_out`, `write` and `start`."""

    hashes = False
    was_waiting = False

    def __init__(self, wiring: Wiring, drive: Drive, info: ChipInfo, sector_bytes: int) -> None:
        self.info = info
        self._wiring = wiring
        self._sector_bytes = sector_bytes
        self._drive = drive
        self._attachment = wiring.attachment()
        self._restarted = False

    def regions(self) -> Sequence[Region]:
        return ()

    def sector(self, address: int) -> range:
        start = address - address % self._sector_bytes
        return range(start, start + self._sector_bytes)

    def read(self, address: int, size: int, progress: Callable[[int], None]) -> bytes:
        data = self._current_bytes(address, size)
        if data is None:
            raise Unsupported(
                "This bootloader's drive does not show that part of the flash.", "Read it with a debug probe."
            )
        progress(size)
        return data

    def holds(self, address: int, data: bytes) -> bool:
        return self.read(address, len(data), lambda _: None) == data

    def _whole_sectors(self, writes: Iterable[Write]) -> list[Segment]:
        """The bootloader erases by the sector, so the rest of each is sent too, where the drive shows it."""
        sectors: dict[int, bytearray] = {}
        for write in writes:
            for start in range(self.sector(write.address).start, write.end, self._sector_bytes):
                low, high = max(start, write.address), min(start + self._sector_bytes, write.end)
                if start not in sectors:
                    is_whole = high - low == self._sector_bytes
                    kept = None if is_whole else self._current_bytes(start, self._sector_bytes)
                    sectors[start] = bytearray(kept or b"\xff" * self._sector_bytes)
                sectors[start][low - start : high - start] = write.data[
                    low - write.address : high - write.address
                ]
        return [Segment(start, bytes(data)) for start, data in sorted(sectors.items())]

    def _current_bytes(self, address: int, size: int) -> bytes | None:
        for segment in self._current:
            if segment.address <= address and address + size <= segment.end:
                return segment.data[address - segment.address : address - segment.address + size]
        return None

    @cached_property
    def _current(self) -> Sequence[Segment]:
        data = self._drive.read_file("CURRENT.UF2")
        try:
            return read_uf2(data).segments if data else ()
        except ImageInvalid as error:
            raise FlashFailed(f"The drive's CURRENT.UF2 is damaged: {error.message}", "Try again.") from None

    def _await_restart(self) -> None:
        if not poll(self._has_left, RESTART_S):
            raise FlashFailed(
                "The bootloader did not restart, so it has not taken the whole file.",
                "Check that the file is for this board. Then replug the board and flash again.",
            )
        self._restarted = True

    def _has_left(self) -> bool:
        try:
            self._drive.read_file("INFO_UF2.TXT")  # This notices a board that has left and is already back.
        except Disconnected:
            return True
        return self._wiring.attachment() != self._attachment
