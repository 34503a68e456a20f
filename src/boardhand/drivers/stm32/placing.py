"""Where an image goes on an STM32, and whether it was built for this one."""

from boardhand.drivers.protocols import Write
from boardhand.drivers.stk500.sketch import is_avr
from boardhand.drivers.stm32.chips import FLASH_START, RAM_START
from boardhand.drivers.stm32.link import Target
from boardhand.errors import ImageMismatch
from boardhand.images.model import Image, Part

_FLASH_WINDOW = range(FLASH_START, FLASH_START + (4 << 20))
_ITCM_START = 0x00200000
"""An F7 can also run its flash from here."""
_FIRST_RAM = range(RAM_START, RAM_START + (1 << 20))
_SMALLEST_BOOTLOADER = 0x1000


def is_stm32(image: Image) -> bool:
    if image.chip:
        return image.chip.startswith("stm32")
    start = image.segments[0].address if image.addressed else _word(image, "reset_vector")
    return start is not None and start in _FLASH_WINDOW


def same_series(one: str, other: str) -> bool:
    """As far as both names say: `stm32f4` and `stm32f401` agree, and `stm32` agrees with all."""
    return one.startswith(other[:7]) or other.startswith(one[:7])


def refuse_other_family(image: Image, chip: str) -> None:
    machine = str(image.metadata.get("machine", "arm"))
    if image.chip and not same_series(image.chip, chip):
        raise _built_for(image, f"the {image.chip}", chip)
    if is_avr(image):
        raise _built_for(image, "an AVR", chip)
    if "arm" not in machine.lower():
        raise _built_for(image, f"another processor ({machine})", chip)


def place(part: Part, target: Target) -> list[Write]:
    segments = part.placed(target.sectors[0].start)
    if not part.verbatim:
        refuse_other_family(part.image, target.chip)
        _check_vectors(part, target, range(segments[0].address, segments[-1].end))
    return [Write(part.image.name, segment.address, segment.data) for segment in segments]


def _check_vectors(part: Part, target: Target, span: range) -> None:
    image = part.image
    stack, reset = _word(image, "initial_sp"), _word(image, "reset_vector")
    if stack is None or reset is None:
        return
    if target.ram_end and stack in _FIRST_RAM and stack > target.ram_end:
        raise _built_for(image, f"a chip with more RAM (its stack starts at {stack:#x})", target.chip)
    if image.addressed:
        return
    if reset - _ITCM_START + FLASH_START in _FLASH_WINDOW:
        reset += FLASH_START - _ITCM_START
    if reset not in _FLASH_WINDOW and part.address is None:
        raise _built_for(image, f"a chip that runs it at {reset:#x}", target.chip)
    if part.address is None and not span.start <= reset < max(span.stop, span.start + _SMALLEST_BOOTLOADER):
        raise ImageMismatch(
            f"{image.name} starts its code at {reset:#x}, so it is not linked for {span.start:#x}.",
            "Give the address that it was linked for, or flash its .hex or .elf file.",
        )


def _word(image: Image, key: str) -> int | None:
    return int(image.metadata[key], 16) if key in image.metadata else None


def _built_for(image: Image, other: str, chip: str) -> ImageMismatch:
    return ImageMismatch(
        f"{image.name} is built for {other}, and this board has an {chip}.",
        "Build it for this board, or choose another device.",
    )
