"""What a firmware file or build folder becomes, whatever its format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Segment:
    address: int
    data: bytes = field(repr=False)

    @property
    def end(self) -> int:
        return self.address + len(self.data)


@dataclass(frozen=True)
class Image:
    """One file's bytes for the flash. Segments are sorted, not empty, and do not overlap."""

    format: str
    segments: tuple[Segment, ...]
    addressed: bool
    """False when the file does not say where it goes: its segments then count from 0."""
    chip: str | None = None
    """Lower case without hyphens, and only where the file says so."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """Plain JSON values."""
    name: str = "image"
    variants: tuple["Image", ...] = ()
    """A UF2 file for several families has one image for each. Its own `segments` are then the first's."""


@dataclass(frozen=True)
class Part:
    """An image, and where the build or the caller wants it. With no place given, the driver infers one."""

    image: Image
    address: int | None = None
    partition: str | None = None
    encrypt: bool = False
    """The build wants it written through the chip's own encryption."""
    verbatim: bool = False
    """A backup: every byte goes back as it is, padding too, and its content is not judged."""

    def placed(self, default_address: int = 0) -> tuple[Segment, ...]:
        """The segments at their flash addresses."""
        if self.image.addressed:
            return self.image.segments
        base = default_address if self.address is None else self.address
        return tuple(Segment(base + segment.address, segment.data) for segment in self.image.segments)


@dataclass(frozen=True)
class Firmware:
    """All that one flash writes: a file, a build folder, or several parts."""

    parts: tuple[Part, ...]
    format: str
    chip: str | None = None
    elf: Path | None = None
    """The program's symbols, for decoding a crash."""
    console: str | None = None
    """Where the build sends its console, if it says: `uart`, `usb`, `rtt` or `none`."""
    console_baud: int | None = None
    notes: tuple[str, ...] = ()
    """Sentences for the user, such as that the image is older than its sources."""
