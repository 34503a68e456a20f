"""Small firmware files and build folders for tests, written from the specs without boardhand's encoders."""

import functools
import hashlib
import json
import operator
import random
import struct
import zlib

KB = 1024
MB = 1024 * KB

# Image id, bootloader offset, and addresses for constants in flash, code in flash and code in RAM.
ESP_CHIPS = {
    "esp32": (0, 0x1000, 0x3F400020, 0x400D0020, 0x40080000),
    "esp32s2": (2, 0x1000, 0x3F000020, 0x40080020, 0x40022000),
    "esp32c3": (5, 0, 0x3C020020, 0x42000020, 0x40380000),
    "esp32s3": (9, 0, 0x3C020020, 0x42000020, 0x40378000),
    "esp32c2": (12, 0, 0x3C020020, 0x42000020, 0x40380000),
    "esp32c6": (13, 0, 0x42020020, 0x42000020, 0x40800000),
    "esp32h2": (16, 0, 0x42020020, 0x42000020, 0x40800000),
    "esp32p4": (18, 0x2000, 0x40020020, 0x40000020, 0x4FF00000),
    "esp32c5": (23, 0x2000, 0x42020020, 0x42000020, 0x40800000),
}

# Name, type, subtype, address, size, and optionally flags.
FACTORY_TABLE = (
    ("nvs", "data", "nvs", 0x9000, 0x6000),
    ("phy_init", "data", "phy", 0xF000, 0x1000),
    ("factory", "app", "factory", 0x10000, MB),
)
OTA_TABLE = (
    ("nvs", "data", "nvs", 0x9000, 0x5000),
    ("otadata", "data", "ota", 0xE000, 0x2000),
    ("ota_0", "app", "ota_0", 0x10000, MB),
    ("ota_1", "app", "ota_1", 0x110000, MB),
    ("storage", "data", "spiffs", 0x210000, 0x40000),
)
_PARTITION_CODES = (
    {"app": 0, "data": 1, "factory": 0, "test": 0x20, "ota": 0, "phy": 1, "nvs": 2, "coredump": 3}
    | {"nvs_keys": 4, "undefined": 6, "fat": 0x81, "spiffs": 0x82, "littlefs": 0x83}
    | {f"ota_{slot}": 0x10 + slot for slot in range(16)}
)

RP2040 = 0xE48BFF56
RP2350_ARM = 0xE48BFF59
RP_ABSOLUTE = 0xE48BFF57


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def write_files(folder, files):
    """Write {relative path: bytes or text} below `folder`, and return it."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def _esp_body(header, segments):
    body = header + b"".join(struct.pack("<II", address, len(data)) + data for address, data in segments)
    checksum = functools.reduce(operator.xor, b"".join(data for _, data in segments), 0xEF)
    return body + bytes(15 - len(body) % 16) + bytes([checksum])


def esp_image(
    chip, segments, *, flash_size=4 * MB, min_revision=0, max_revision=0xFFFF, digest=True, signed=False
):
    """`segments` are (load address, data). Revisions are major * 100 + minor."""
    chip_id, _, _, _, entry = ESP_CHIPS[chip]
    size_code = (flash_size // MB).bit_length() - 1
    header = struct.pack("<BBBBI", 0xE9, len(segments), 2, size_code << 4, entry)
    header += struct.pack("<B3xHBHH4xB", 0xEE, chip_id, 0, min_revision, max_revision, digest)
    image = _esp_body(header, segments)
    if digest:
        image += hashlib.sha256(image).digest()
    if signed:
        image += b"\xff" * (-len(image) % 4096)
        block = b"\xe7\x02\0\0" + hashlib.sha256(image).digest() + noise(1160)
        image += (block + struct.pack("<I16x", zlib.crc32(block))).ljust(4096, b"\xff")
    return image


def esp_bootloader(chip="esp32c3", *, size=2 * KB, seed=0, **options):
    """Takes the options of `esp_image`."""
    return esp_image(chip, [(ESP_CHIPS[chip][4], bytes(4) + noise(size - 4, seed))], **options)


def esp_app_description(project="app", version="1.0", elf_sha256=bytes(32)):
    fields = (version.encode(), project.encode(), b"12:00:00", b"Jan  1 2026", b"v5.5", elf_sha256)
    return struct.pack("<II8x32s32s16s16s32s32s80x", 0xABCD5432, 0, *fields)


def esp_app(
    chip="esp32c3", *, size=8 * KB, seed=0, payload=None, project="app", version="1.0", elf=None, **options
):
    """An app that holds `payload`, or `size` bytes of noise, and the SHA-256 of the `elf` bytes.

    Takes the options of `esp_image`.
    """
    _, _, constants, _, ram = ESP_CHIPS[chip]
    description = esp_app_description(project, version, hashlib.sha256(elf).digest() if elf else bytes(32))
    payload = noise(size, seed) if payload is None else payload + bytes(-len(payload) % 4)
    return esp_image(chip, [(constants, description + payload), (ram, noise(64))], **options)


def esp8266_image(size=KB, seed=0):
    return _esp_body(struct.pack("<BBBBI", 0xE9, 1, 2, 0x40, 0x40100004), [(0x40100000, noise(size, seed))])


def partition_table(rows=FACTORY_TABLE, *, md5=True):
    table = b""
    for name, kind, subtype, address, size, *flags in rows:
        codes = (_PARTITION_CODES.get(kind, kind), _PARTITION_CODES.get(subtype, subtype))
        table += struct.pack("<2sBBII16sI", b"\xaa\x50", *codes, address, size, name.encode(), sum(flags))
    if md5:
        table += b"\xeb\xeb" + b"\xff" * 14 + hashlib.md5(table).digest()
    return table.ljust(0xC00, b"\xff")


def flatten(pieces, start=0):
    """{address: data} as one run of bytes from `start`, with 0xFF between."""
    flat = b""
    for address, data in sorted(pieces.items()):
        flat = flat.ljust(address - start, b"\xff") + data
    return flat


def _first_app_address(rows):
    return next(row[3] for row in rows if row[1] == "app")


def esp_merged(chip="esp32c3", *, app=None, rows=FACTORY_TABLE, table_offset=0x8000, extra=None):
    """A file for address 0. `extra` is {address: data}."""
    pieces = {
        ESP_CHIPS[chip][1]: esp_bootloader(chip),
        table_offset: partition_table(rows),
        _first_app_address(rows): app or esp_app(chip),
    }
    return flatten(pieces | (extra or {}))


def esp_idf_build(
    folder,
    chip="esp32c3",
    *,
    app=None,
    bootloader=None,
    rows=FACTORY_TABLE,
    table_offset=0x8000,
    encrypted=False,
    elf=None,
    sdkconfig=None,
):
    """Write what `idf.py build` leaves in `folder`, and return it. `sdkconfig` has no CONFIG_ prefixes."""
    entries = {
        "bootloader": (ESP_CHIPS[chip][1], "bootloader/bootloader.bin", bootloader or esp_bootloader(chip)),
        "app": (_first_app_address(rows), "app.bin", app or esp_app(chip, elf=elf)),
        "partition-table": (table_offset, "partition_table/partition-table.bin", partition_table(rows)),
    }
    for _, kind, subtype, address, size, *_ in rows:
        if (kind, subtype) == ("data", "ota"):
            entries["otadata"] = (address, "ota_data_initial.bin", b"\xff" * size)
    arguments = {
        "flash_settings": {"flash_mode": "dio", "flash_size": "4MB", "flash_freq": "40m"},
        "flash_files": {hex(address): name for address, name, _ in entries.values()},
        "extra_esptool_args": {"chip": chip},
    }
    for key, (address, name, _) in entries.items():
        arguments[key] = {"offset": hex(address), "file": name, "encrypted": str(encrypted).lower()}
    files = {name: data for _, name, data in entries.values()} | {"flasher_args.json": json.dumps(arguments)}
    if elf:
        files["app.elf"] = elf
    if sdkconfig:
        files["config/sdkconfig.json"] = json.dumps(sdkconfig)
    return write_files(folder, files)


def cortex_m_binary(base=0x08000000, size=KB, seed=0):
    """Noise after a vector table that is linked for `base`."""
    vectors = struct.pack("<16I", 0x20005000, base + 0x41, *[base + 0x45] * 14)
    return vectors + noise(size - len(vectors), seed)


def _chunks(pieces, size):
    for address, data in pieces.items():
        for offset in range(0, len(data), size):
            yield address + offset, data[offset : offset + size]


def hex_record(kind, address=0, data=b""):
    body = struct.pack(">BHB", len(data), address, kind) + data
    return f":{body.hex().upper()}{-sum(body) & 0xFF:02X}\n"


def intel_hex(pieces):
    """{address: data} as the bytes of an Intel HEX file."""
    lines, upper = [], 0
    for address, data in _chunks(pieces, 16):
        if address >> 16 != upper:
            upper = address >> 16
            lines.append(hex_record(4, data=upper.to_bytes(2)))
        lines.append(hex_record(0, address & 0xFFFF, data))
    return "".join([*lines, hex_record(1)]).encode()


def s_record(pieces):
    def record(kind, address, data=b""):
        body = struct.pack(">BI", len(data) + 5, address) + data
        return f"S{kind}{body.hex().upper()}{~sum(body) & 0xFF:02X}\n"

    return "".join([*(record(3, *chunk) for chunk in _chunks(pieces, 16)), record(7, 0)]).encode()


def uf2_block(address, data, number=0, count=1, family=RP2040, flags=0):
    flags |= 0x2000 if family else 0
    header = struct.pack("<8I", 0x0A324655, 0x9E5D5157, flags, address, len(data), number, count, family or 0)
    return header + data.ljust(476, b"\0") + struct.pack("<I", 0x0AB16F30)


def uf2(pieces, family=RP2040):
    """{address: data} as a UF2 file; `family` may be None."""
    chunks = list(_chunks(pieces, 256))
    return b"".join(uf2_block(*chunk, number, len(chunks), family) for number, chunk in enumerate(chunks))


def dfuse(pieces, alternate=0):
    elements = b"".join(struct.pack("<II", address, len(data)) + data for address, data in pieces.items())
    target = struct.pack("<6sBI255sII", b"Target", alternate, 1, b"ST...", len(elements), len(pieces))
    body = struct.pack("<5sBIB", b"DfuSe", 1, 11 + len(target) + len(elements), 1) + target + elements
    body += struct.pack("<4H3sB", 0, 0xDF11, 0x0483, 0x011A, b"UFD", 16)
    return body + struct.pack("<I", zlib.crc32(body) ^ 0xFFFFFFFF)


def mcuboot_image(payload, header_size=0x200, flags=0):
    header = struct.pack("<IIHHIIBBHI4x", 0x96F3B83D, 0, header_size, 0, len(payload), flags, 1, 2, 3, 4)
    body = header.ljust(header_size, b"\0") + payload
    return body + struct.pack("<4H", 0x6907, 40, 0x10, 32) + hashlib.sha256(body).digest()


def elf(sections, machine="arm", entry=0, symbols=()):
    """A 32-bit executable. `sections` are (name, address, data), with a load address last if it differs."""
    count = len(sections)
    names = b"\0.shstrtab\0.symtab\0"
    body, programs, headers = b"", b"", bytes(40)
    start = 52 + 32 * count
    for name, address, data, *load in sections:
        offset = start + len(body)
        physical = load[0] if load else address
        programs += struct.pack("<8I", 1, offset, address, physical, len(data), len(data), 5, 4)
        flags = 2 if name.endswith(("data", "desc")) else 6
        headers += struct.pack("<10I", len(names), 1, flags, address, offset, len(data), 0, 0, 4, 0)
        names += name.encode() + b"\0"
        body += data
    table = bytes(16)
    for name, value in dict(symbols).items():
        table += struct.pack("<IIIBBH", len(names), value, 0, 0x10, 0, 0xFFF1)
        names += name.encode() + b"\0"
    offset = start + len(body)
    headers += struct.pack("<10I", 1, 3, 0, 0, offset, len(names), 0, 0, 1, 0)
    headers += struct.pack("<10I", 11, 2, 0, 0, offset + len(names), len(table), count + 1, 1, 4, 16)
    body += names + table
    code = {"arm": 40, "avr": 83, "xtensa": 94, "riscv": 243, "x86": 3}[machine]
    fields = (2, code, 1, entry, 52, start + len(body), 0, 52, 32, count, 40, count + 3, count + 1)
    return struct.pack("<16sHHIIIIIHHHHHH", b"\x7fELF\1\1\1", *fields) + programs + body + headers
