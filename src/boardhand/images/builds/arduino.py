"""Arduino builds: a build path, or what "Export Compiled Binary" leaves. Files are named SKETCH.ino.*."""

from dataclasses import replace
from pathlib import Path

from boardhand.images.builds import esp_idf, plain
from boardhand.images.files import Files, is_file
from boardhand.images.model import Firmware


def is_build(folder: Path, names: set[str]) -> bool:
    return any(".ino." in name for name in names) and bool(_sketches(folder))


def load(folder: Path, files: Files) -> Firmware:
    stem = plain.only_program(folder, _sketches(folder))
    if is_file(folder / "flash_args"):
        parts = esp_idf.from_flash_args(folder, files)
        firmware = Firmware(parts, "arduino", elf=files.first_elf(folder / f"{stem}.elf"))
    else:
        firmware = plain.load_program(folder, stem, files)
    board = str(files.optional_json(folder / "build.options.json").get("fqbn"))
    return replace(firmware, format="arduino", console="usb" if "CDCOnBoot=cdc" in board else None)


def _sketches(folder: Path) -> list[str]:
    return [stem for stem in plain.programs(folder) if ".ino" in stem]
