"""Any input gives a sound image or `image_invalid`."""

import itertools
import json
import zlib
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from boardhand.errors import ImageInvalid
from boardhand.images import Firmware, Part, describe, load_firmware, load_image
from tests.support import images as make

PIECES = {0x1000: make.noise(300), 0x9000: make.mcuboot_image(b"app", 32)}
ESP_SECTIONS = [(".rodata", 0x3F400020, make.esp_app_description()), (".iram", 0x40080000, bytes(8))]
SEEDS = {
    "ihex": make.intel_hex(PIECES),
    "srec": make.s_record(PIECES),
    "uf2": make.uf2(PIECES),
    "dfuse": make.dfuse(PIECES),
    "mcuboot": make.mcuboot_image(b"app", 32),
    "elf": make.elf([(".text", 0, b"code"), (".data", 0x100, b"data")]),
    "esp-elf": make.elf(ESP_SECTIONS, "xtensa"),
    "esp-app": make.esp_app(size=16, digest=False),
    "esp-merged": make.esp_merged(),
    "esp8266": make.esp8266_image(16),
    "table": make.partition_table(md5=False)[:160],
}
edits = st.lists(st.tuples(st.integers(-200, 600), st.binary(min_size=1, max_size=4)), max_size=4)
MANIFEST_KEYS = [
    *(
        "flash_files",
        "0x0",
        "extra_esptool_args",
        "chip",
        "offset",
        "encrypted",
        "extra",
        "flash_images",
        "path",
    ),
    *("config", "hex_file", "elf_file", "gdb", "args", "esp32", "flash-runner", "flash_order", "default"),
]
json_values = st.recursive(
    st.none() | st.integers() | st.text() | st.sampled_from(["0x10000", "app.bin", "/", "..", "esp32"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(MANIFEST_KEYS), inner),
    max_leaves=8,
)


def check(data):
    with suppress(ImageInvalid):
        image = load_image(data)
        assert image.segments
        assert all(segment.data for segment in image.segments)
        assert all(before.end <= after.address for before, after in itertools.pairwise(image.segments))
        json.dumps(describe(Firmware((Part(image),), image.format)))


@pytest.mark.parametrize("name", SEEDS)
@given(edits=edits, cut=st.none() | st.integers(0, 2000))
def test_edited_files(name, edits, cut):
    data = bytearray(SEEDS[name])
    for position, replacement in edits:
        position %= len(data)
        data[position : position + len(replacement)] = replacement
    if name == "dfuse":
        data[-4:] = (zlib.crc32(data[:-4]) ^ 0xFFFFFFFF).to_bytes(4, "little")
    check(bytes(data[:cut]))


@given(st.sampled_from(list(SEEDS.values())), st.integers(0, 64), st.binary(max_size=600))
def test_any_bytes_after_a_true_start(seed, size, rest):
    check(seed[:size] + rest)


@pytest.mark.parametrize("name", ["flasher_args.json", "idedata.json", "zephyr/runners.yaml", "domains.yaml"])
@given(content=json_values)
def test_any_manifest(tmp_path_factory, name, content):
    files = {"app.bin": SEEDS["esp-app"], "partitions.bin": SEEDS["table"], name: json.dumps(content)}
    with suppress(ImageInvalid):
        assert load_firmware(make.write_files(tmp_path_factory.mktemp("build"), files)).parts
