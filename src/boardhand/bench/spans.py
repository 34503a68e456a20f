"""Ranges of a chip's flash, for reading, erasing, backing up and restoring."""

from pathlib import Path

from boardhand.catalog.strict import suggest
from boardhand.drivers.protocols import ChipInfo, FlashSession, Layout, Write
from boardhand.errors import ImageInvalid, ImageMismatch, InvalidArguments, PermissionDenied
from boardhand.folders import write_atomically
from boardhand.images.model import Firmware, Image, Part, Segment


def span_of(session: FlashSession, address: int | None, size: int | None, partition: str | None) -> range:
    flash = session.info.flash
    if partition is not None:
        if address is not None or size is not None:
            raise InvalidArguments("Both a partition and a range were given.", "Give only one of them.")
        regions = {region.name: region for region in session.regions()}
        if partition not in regions:
            raise InvalidArguments(
                f"The board has no partition {partition!r}.{suggest(partition, regions)}",
                f"It has: {', '.join(regions) or 'none'}.",
            )
        address, size = regions[partition].address, regions[partition].size
    if address is None and size is None:
        return flash
    if address is None or size is None:
        raise InvalidArguments(
            "A range needs an address and a size.", "Give both, or neither for all the flash."
        )
    if size <= 0 or address < flash.start or address + size > flash.stop:
        raise InvalidArguments(
            f"{size} bytes at {address:#x} is no range within the flash, {flash.start:#x}-{flash.stop:#x}.",
            "Check the address and the size.",
        )
    return range(address, address + size)


def erasure(
    session: FlashSession, address: int | None, size: int | None, partition: str | None
) -> tuple[Layout, str]:
    """An erase is a write of blank flash. Also returns what is erased, in words."""
    regions = session.regions()
    stored = [region for region in regions if region.kind == "data"]
    if partition == "data" and not any(region.name == "data" for region in regions):
        spans = [range(region.address, region.end) for region in stored]
    else:
        spans = [span_of(session, address, size, partition)]
    hit = [r for r in regions if any(r.address < span.stop and span.start < r.end for span in spans)]
    # Without the table, firmware no longer finds any partition.
    endangered = stored if any(r.kind == "table" for r in hit) else [r for r in stored if r in hit]
    what = ", ".join(f"{len(span)} bytes at {span.start:#x}" for span in spans)
    if spans == [session.info.flash]:
        what = "the whole flash"
    names = f" ({', '.join(region.name for region in hit)})" if hit else ""
    return Layout(
        [Write("blank flash", span.start, b"\xff" * len(span)) for span in spans], endangered
    ), what + names


def backup_firmware(path: Path, chip: ChipInfo) -> Firmware:
    if not path.is_file():
        raise ImageInvalid(f"There is no backup at {path}.", "Check the path.")
    if (size := path.stat().st_size) != len(chip.flash):
        raise ImageMismatch(
            f"{path.name} has {size} bytes, and a backup of this {chip.chip} has {len(chip.flash)}.",
            "Give a backup of this board; other images are flashed, not restored.",
        )
    image = Image("binary", (Segment(0, path.read_bytes()),), addressed=False, name=path.name)
    return Firmware((Part(image, chip.flash.start, verbatim=True),), "backup")


def check_new_file(path: Path) -> None:
    if path.exists() or not path.absolute().parent.is_dir():
        raise InvalidArguments(f"{path} exists already, or its folder does not.", "Choose another name.")


def write_file(path: Path, data: bytes) -> Path:
    try:
        write_atomically(path.absolute(), data)
    except OSError as error:
        raise PermissionDenied(f"Cannot write {path}: {error.strerror}.", "Choose another place.") from None
    return path
