"""An ESP's ELF cannot be written as it is: esptool makes an app image of it, once the chip is known."""

import re
from collections import Counter
from typing import Any

from boardhand.errors import ImageInvalid
from boardhand.images.esp_chips import CHIPS
from boardhand.images.esptool_lib import esptool

_USE_THE_BIN = "Give the build folder, or the .bin file that the build made."
# The three later Xtensa chips differ in where their constants lie.
_XTENSA_CONSTANTS = {
    "esp32": range(0x3F400000, 0x3F800000),
    "esp32s2": range(0x3F000000, 0x3F3F0000),
    "esp32s3": range(0x3C000000, 0x3E000000),
}
_RISCV_CHIPS = sorted(CHIPS.keys() - {"esp8266", *_XTENSA_CONSTANTS}, key=len, reverse=True)
_RISCV_NAME = re.compile("|".join(_RISCV_CHIPS).encode())
_RISCV_CODE = range(0x42000000, 0x44000000)
_RISCV_LOWEST = 0x2F000000


def esp_chip_of(data: bytes, machine: str, loads: list[Any]) -> str | None:
    """None if the ELF is not an ESP's. `loads` are its program headers."""
    if machine == "xtensa":
        for chip, constants in _XTENSA_CONSTANTS.items():
            if any(load.p_vaddr in constants for load in loads):
                return chip
        raise ImageInvalid(
            "The ELF file is no ESP32 app: it may be a bootloader, or for the ESP8266.", _USE_THE_BIN
        )
    if machine != "riscv" or not all(load.p_vaddr >= _RISCV_LOWEST for load in loads):
        return None
    # Several share a memory map, but ESP-IDF's paths and esp-hal's metadata and symbols name the chip.
    names = Counter(_RISCV_NAME.findall(data)).most_common(2)
    if names and (len(names) == 1 or names[0][1] > 2 * names[1][1]):
        return str(names[0][0].decode())
    if names or any(load.p_vaddr in _RISCV_CODE for load in loads):
        raise ImageInvalid("The ELF file is for an ESP chip, but does not say for which.", _USE_THE_BIN)
    return None


def convert_esp_elf(data: bytes, chip: str, loads: list[Any]) -> bytes:
    mapped = [load for load in loads if CHIPS[chip].maps(load.p_vaddr)]
    if not mapped:
        raise ImageInvalid("The ELF file runs from RAM alone, so it is no ESP app.", _USE_THE_BIN)
    if any(load.p_vaddr != load.p_paddr for load in mapped):
        raise ImageInvalid(
            "The ELF file has a flash layout of its own, as Zephyr's and NuttX's do.", _USE_THE_BIN
        )
    try:
        # Every module can start with these settings, and the bootloader's header gives the real size.
        image: bytes = esptool().cmds.elf2image(data, chip, flash_mode="dio", flash_size="1MB")
    except Exception as error:  # esptool lets many kinds escape on bad input.
        raise ImageInvalid(
            f"The ELF file cannot be made into an {chip} app: {error}", _USE_THE_BIN
        ) from error
    return image
