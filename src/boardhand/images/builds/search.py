"""Find the one build in a folder, and tell which tool made it."""

import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from boardhand.errors import ImageInvalid, InvalidArguments
from boardhand.images.builds import arduino, esp_idf, plain, platformio, zephyr
from boardhand.images.files import Files, entries, is_folder
from boardhand.images.model import Firmware

MAX_DEPTH = 5
MAX_FOLDERS = 2000

_Loader = Callable[[Path, Files], Firmware]

# PlatformIO leaves other tools' files in its builds, and Arduino one of ESP-IDF's, so these two come first.
_KINDS: tuple[tuple[Callable[[Path, set[str]], bool], _Loader], ...] = (
    (platformio.is_build, platformio.load),
    (arduino.is_build, arduino.load),
    (esp_idf.is_build, esp_idf.load),
    (zephyr.is_sysbuild, zephyr.load_sysbuild),
    (zephyr.is_build, zephyr.load),
)
_NOT_SEARCHED = {".git", ".venv", "node_modules", "managed_components", "libdeps", "CMakeFiles"}


def find_build(top: Path, files: Files) -> Path:
    builds = _known_builds(top, files)
    builds = builds or [folder for folder in (top, top / "build") if plain.programs(folder)][:1]
    if not builds:
        raise ImageInvalid(
            f"{top} holds no firmware and no ESP-IDF, Arduino, PlatformIO or Zephyr build.",
            "Build the project first, or give the firmware file itself.",
        )
    if len(builds) > 1:
        names = [build.relative_to(top).as_posix() for build in builds]
        raise InvalidArguments(
            f"{top} holds {len(builds)} builds: {plain.listing(names)}.",
            "Give one of them.",
            {"builds": names},
        )
    return builds[0]


def load_build(folder: Path, files: Files) -> Firmware:
    firmware = (_loader(folder) or plain.load)(folder, files)
    _check_apart(firmware)
    chips = {chip for chip in (firmware.chip, *(part.image.chip for part in firmware.parts)) if chip}
    if len(chips) > 1:
        raise ImageInvalid(
            f"The build mixes files for {' and '.join(sorted(chips))}.", "Clean it and build again."
        )
    return replace(firmware, chip=chips.pop() if chips else None)


def _loader(folder: Path) -> _Loader | None:
    names = {entry.name for entry in entries(folder)}
    return next((load for is_build, load in _KINDS if is_build(folder, names)), None)


def _known_builds(top: Path, files: Files) -> list[Path]:
    builds = []
    waiting = deque([(top, 0)])
    for _ in range(MAX_FOLDERS):
        if not waiting:
            break
        folder, depth = waiting.popleft()
        if _loader(folder):
            builds.append(folder)
        elif depth < MAX_DEPTH:
            for entry in entries(folder):
                inner = Path(entry.path)
                followed = not entry.is_symlink() or (depth == 0 and files.allows(inner))
                if followed and entry.name not in _NOT_SEARCHED and is_folder(inner):
                    waiting.append((inner, depth + 1))
    return list({build.resolve(): build for build in builds}.values())


def _check_apart(firmware: Firmware) -> None:
    spans = sorted(
        (segment.address, segment.end, part.image.name)
        for part in firmware.parts
        for segment in part.placed()
    )
    for (_, end, first), (start, _, second) in itertools.pairwise(spans):
        if start < end:
            raise ImageInvalid(
                f"The build's {first} and {second} overlap at {start:#x}.",
                "Make room for the first in the project's flash layout, and build again.",
            )
