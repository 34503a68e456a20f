"""From a reset to an app: what the ROM prints, and the choice that ESP-IDF's bootloader makes.

The bootloader in flash is checked but not executed. Its rules are those of `bootloader_utility.c`.
"""

import struct
import zlib
from dataclasses import dataclass
from enum import Enum

from boardhand.errors import ImageInvalid
from boardhand.images.esp import MAGIC, EspImage, parse_esp_image
from boardhand.images.partitions import TABLE_SIZE, Partition, is_partition_table, parse_partition_table
from boardhand.virtual.esp.chip import CHIP_ID, SECTOR, Chip

_BOOTLOADER_RAM = range(0x403B0000, 0x403E0000)
_LAST_TABLE_ADDRESS = 0x40000
_OTA_ENTRY = struct.Struct("<I20sII")
_OTA_VALID, _OTA_INVALID, _OTA_ABORTED, _BLANK = 2, 3, 4, 0xFFFFFFFF
_FACTORY = -1


class Reset(Enum):
    POWERON = 0x1
    RTC_SW_SYS_RST = 0x3
    TG0WDT_SYS_RST = 0x7
    RTC_SW_CPU_RST = 0xC
    RTCWDT_RTC_RST = 0x10
    USB_UART_CHIP_RESET = 0x15


@dataclass(frozen=True)
class App:
    """What booted. An image that the ROM starts by itself has no partition."""

    address: int
    partition: str | None
    image: EspImage


@dataclass(frozen=True)
class Boot:
    text: str
    app: App | None = None
    retry: Reset = Reset.TG0WDT_SYS_RST
    """With no app, the reset that follows."""


def banner(reset: Reset, *, download: bool) -> str:
    mode = "0x4 (DOWNLOAD(USB/UART0/1))\nwaiting for download" if download else "0x8 (SPI_FAST_FLASH_BOOT)"
    return (
        f"ESP-ROM:esp32c3-api1-20210207\nBuild:Feb  7 2021\nrst:{reset.value:#x} ({reset.name}),boot:{mode}\n"
    )


def boot_from_flash(chip: Chip) -> Boot:
    header = chip.read_decrypted(0, 24)
    if header[0] != MAGIC:
        return Boot(f"invalid header: {int.from_bytes(header[:4], 'little'):#010x}\n" * 24)
    if (chip_id := int.from_bytes(header[12:14], "little")) != CHIP_ID:
        return Boot(f"Invalid chip id. Expected {CHIP_ID} read {chip_id}. Bootloader for wrong chip?\n")
    divider = {0xF: 1, 0: 2, 1: 3, 2: 4}.get(header[3] & 0xF, 2)
    try:
        first = parse_esp_image(chip.read_decrypted(0, chip.flash.size))
    except ImageInvalid:
        return Boot("SPIWP:0xee\nChecksum failure.\nets_main.c 333 \n")
    text = f"SPIWP:0xee\nmode:{(first.flash_mode or 'dio').upper()}, clock div:{divider}\n"
    text += "".join(f"load:{each.address:#010x},len:{len(each.data):#x}\n" for each in first.segments)
    if chip.efuses.secure_boot and not first.signed:
        return Boot(f"{text}secure boot verification failed\nets_main.c 333 \n")
    text += f"entry {first.entry:#010x}\n"
    table = _find_table(chip, first.length)
    if first.role != "bootloader" or (table is None and first.entry not in _BOOTLOADER_RAM):
        return Boot(text, App(0, None, first))
    errors: list[str] = []
    app = _choose_app(chip, table, errors)
    return Boot(text + "".join(f"E (24) {error}\n" for error in errors), app, Reset.RTC_SW_SYS_RST)


def _choose_app(chip: Chip, table: tuple[Partition, ...] | None, errors: list[str]) -> App | None:
    if not table:
        errors += ["boot: Failed to verify partition table", "boot: load partition table error!"]
        return None
    apps = {each.subtype: each for each in table if each.type == "app"}
    slots = sum(subtype.startswith("ota_") for subtype in apps)
    otadata = next((each for each in table if (each.type, each.subtype) == ("data", "ota")), None)
    chosen = _slot_in(chip, otadata, slots) if otadata and slots else None
    start = _FACTORY if chosen is None else chosen
    # Backwards from the chosen slot to the factory app, then forwards, then the test app.
    for slot in [*range(start, _FACTORY - 1, -1), *range(start + 1, slots), None]:
        partition = apps.get("test" if slot is None else "factory" if slot == _FACTORY else f"ota_{slot}")
        if partition and (image := _load(chip, partition, errors)):
            if otadata and chosen is None and slot is not None and "factory" not in apps:
                _record_slot(chip, otadata, slot)
            return App(partition.address, partition.name, image)
    errors.append("boot: No bootable app partitions in the partition table")
    return None


def _find_table(chip: Chip, bootloader_size: int) -> tuple[Partition, ...] | None:
    """The first one after the bootloader, whose own address for it is unknown; empty if it is unsound."""
    for address in range(bootloader_size + -bootloader_size % SECTOR, _LAST_TABLE_ADDRESS, SECTOR):
        if is_partition_table(data := chip.read_decrypted(address, TABLE_SIZE)):
            try:
                table = parse_partition_table(data)
            except ImageInvalid:
                return ()
            return table if all(each.end <= chip.flash.size for each in table) else ()
    return None


def _slot_in(chip: Chip, otadata: Partition, slots: int) -> int | None:
    sequences: list[int] = []
    for address in (otadata.address, otadata.address + SECTOR):
        sequence, _, state, crc = _OTA_ENTRY.unpack(chip.read_decrypted(address, _OTA_ENTRY.size))
        if sequence != _BLANK and state not in (_OTA_INVALID, _OTA_ABORTED) and crc == _ota_crc(sequence):
            sequences.append(sequence)
    return (max(sequences) - 1) % slots if sequences else None


def _record_slot(chip: Chip, otadata: Partition, slot: int) -> None:
    """With no factory app, the bootloader itself fills in blank otadata."""
    entry = _OTA_ENTRY.pack(slot + 1, b"\xff" * 20, _OTA_VALID, _ota_crc(slot + 1))
    entry = chip.cipher(otadata.address, entry) if chip.efuses.encrypted else entry
    chip.flash.load(otadata.address, entry.ljust(SECTOR, b"\xff"))


def _ota_crc(sequence: int) -> int:
    return zlib.crc32(sequence.to_bytes(4, "little"), 0xFFFFFFFF)


def _load(chip: Chip, partition: Partition, errors: list[str]) -> EspImage | None:
    data = chip.read_decrypted(partition.address, partition.size)
    if data[:1] != bytes([MAGIC]):
        error = f"esp_image: image at {partition.address:#x} has invalid magic byte (nothing flashed here?)"
    elif (chip_id := int.from_bytes(data[12:14], "little")) != CHIP_ID:
        error = f"boot_comm: mismatch chip ID, expected {CHIP_ID}, found {chip_id}"
    else:
        try:
            image = parse_esp_image(data)
        except ImageInvalid:
            error = "esp_image: Image hash failed - image is corrupt"
        else:
            if not (error := _refusal(chip, image)):
                return image
    slot = partition.subtype.removeprefix("ota_")
    name = f"OTA app partition slot {slot}" if slot.isdigit() else "Factory app partition"
    errors += [error, f"boot: {name} is not bootable"]
    return None


def _refusal(chip: Chip, image: EspImage) -> str:
    revision = chip.efuses.revision
    requires = "boot_comm: Image requires chip rev {} v{}.{}, but chip is v{}.{}".format
    if revision < image.min_revision:
        return requires(">=", *divmod(image.min_revision, 100), *divmod(revision, 100))
    if image.max_revision is not None and revision > image.max_revision:
        return requires("<=", *divmod(image.max_revision, 100), *divmod(revision, 100))
    if chip.efuses.secure_boot and not image.signed:
        return "esp_image: Secure boot signature verification failed"
    return ""
