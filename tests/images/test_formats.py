import struct
import zlib

import bincopy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boardhand.errors import ImageInvalid
from boardhand.images import Segment, load_image, raw_image, segments
from boardhand.images.uf2 import encode_uf2
from tests.support import images as make

PIECES = {0x08000000: make.noise(512), 0x08020000: make.noise(256, seed=1)}
WRITERS = {
    "ihex": make.intel_hex,
    "srec": make.s_record,
    "uf2": make.uf2,
    "dfuse": make.dfuse,
    "elf": lambda pieces: make.elf([(f".at{address}", address, data) for address, data in pieces.items()]),
}
layouts = st.dictionaries(
    st.integers(0, 0xFFFFF).map(lambda page: page * 0x1000), st.integers(1, 600).map(make.noise), min_size=1
)


def pieces_of(image):
    return {segment.address: segment.data for segment in image.segments}


def refusal(data):
    with pytest.raises(ImageInvalid) as caught:
        load_image(data, "given.bin")
    assert caught.value.hint
    assert caught.value.message.startswith("given.bin: ")
    return caught.value.message


@pytest.mark.parametrize("name", WRITERS)
@given(pieces=layouts)
def test_content_comes_back_at_its_addresses(name, pieces):
    image = load_image(WRITERS[name](pieces), "misleading.txt")
    assert (image.format, image.addressed) == (name, True)
    assert list(pieces_of(image).items()) == sorted(pieces.items())


@pytest.mark.parametrize("writer", ["as_ihex", "as_srec"])
@given(pieces=layouts)
def test_files_that_bincopy_writes(writer, pieces):
    file = bincopy.BinFile()
    for address, data in pieces.items():
        file.add_binary(data, address)
    assert pieces_of(load_image(getattr(file, writer)().encode())) == pieces


@pytest.mark.parametrize("name", WRITERS)
def test_every_truncation_is_refused(name):
    data = WRITERS[name](PIECES).rstrip(b"\n")
    for size in range(16, len(data)):
        refusal(data[:size])


@pytest.mark.parametrize("name", WRITERS)
def test_overlap_is_refused(name):
    assert "overlap at 0x1100" in refusal(WRITERS[name]({0x1000: bytes(512), 0x1100: bytes(256)}))


@pytest.mark.parametrize("name", ["ihex", "srec"])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\r"),
        lambda text: text.replace(b"\n", b" \n\n  "),
        lambda text: b"Sensor firmware v2\n" + text + b"; the end\n\x1a",
        bytes.lower,
    ],
)
def test_records_as_people_save_them(name, save):
    assert pieces_of(load_image(save(WRITERS[name](PIECES)))) == PIECES


@pytest.mark.parametrize("name", ["ihex", "srec"])
def test_a_broken_record_is_never_passed_over(name):
    lines = WRITERS[name](PIECES).splitlines(keepends=True)
    assert "line 1" in refusal(b"".join([lines[0][1:], *lines[1:]]))
    assert "line 3" in refusal(b"".join([*lines[:2], b"<<<<<<< HEAD\n", *lines[2:]]))
    assert "checksum of line 2" in refusal(b"".join([lines[0], lines[1][:-3] + b"00\n", *lines[2:]]))
    assert "UTF-16" in refusal(b"".join(lines).decode().encode("utf-16"))


def test_hex_segment_addresses_and_entry():
    records = [(2, 0, b"\x10\0"), (0, 0x20, b"abcd"), (3, 0, b"\x10\0\0\x21"), (1,)]
    image = load_image("".join(make.hex_record(*record) for record in records).encode())
    assert (pieces_of(image), image.metadata["entry"]) == ({0x10020: b"abcd"}, "0x10021")


def test_joined_hex_files_lose_nothing():
    joined = make.intel_hex({0x20000: b"late"}) + make.intel_hex({0x10: b"early"})
    assert pieces_of(load_image(joined)) == {0x10: b"early", 0x20000: b"late"}


def test_makecodes_source_after_the_end_is_not_firmware():
    source = make.hex_record(4, data=b"\x20\0") + make.hex_record(0, 0, b"project")
    assert pieces_of(load_image(make.intel_hex(PIECES) + source.encode())) == PIECES


def test_a_lost_s_record_is_noticed_by_the_count():
    file = bincopy.BinFile()
    file.add_binary(bytes(100))
    assert "counts 4 records" in refusal(file.as_srec().encode().split(b"\n", 1)[1])


def test_a_span_of_four_gigabytes_stays_sparse():
    pieces = {0: b"a", 0xFFFFFFFF: b"z"}
    assert pieces_of(load_image(make.intel_hex(pieces))) == pieces
    assert "32-bit" in refusal(make.s_record({0xFFFFFFFF: b"za"}))


def test_limits_on_segments_and_content(monkeypatch):
    assert len(load_image(make.intel_hex({2 * n: b"x" for n in range(4096)})).segments) == 4096
    assert "4,096 segments" in refusal(make.intel_hex({2 * n: b"x" for n in range(4097)}))
    monkeypatch.setattr(segments, "MAX_CONTENT_SIZE", 600)
    for data in (make.noise(601), *(write(PIECES) for write in WRITERS.values())):
        assert "over a limit" in refusal(data)


def test_uf2_families():
    assert load_image(make.uf2(PIECES)).chip == "rp2040"
    for family, listed in ((None, []), (0x12345678, ["0x12345678"])):
        image = load_image(make.uf2(PIECES, family))
        assert (image.chip, image.metadata["families"]) == (None, listed)


def test_the_rp2350s_absolute_block_is_not_firmware():
    block = make.uf2_block(0x10FFFF00, b"\xef" * 256, 0, 2, make.RP_ABSOLUTE)
    image = load_image(block + make.uf2(PIECES, make.RP2350_ARM))
    assert (image.chip, pieces_of(image)) == ("rp2350", PIECES)
    assert image.metadata["absolute_block"] == "0x10ffff00"
    assert "truncated" in refusal(block)


def test_a_uf2_for_two_families_keeps_both_programs():
    other = {0x08000000: bytes(256)}
    image = load_image(make.uf2(PIECES) + make.uf2(other, make.RP2350_ARM))
    assert image.chip is None
    assert [(each.chip, pieces_of(each)) for each in image.variants] == [
        ("rp2040", PIECES),
        ("rp2350", other),
    ]


def test_uf2_blocks_that_are_not_for_the_flash_are_left_out():
    data = make.uf2_block(0, b"comment", 0, 2, flags=1) + make.uf2_block(0x2000, bytes(256), 1, 2)
    assert pieces_of(load_image(data)) == {0x2000: bytes(256)}


def test_uf2_encoding_fills_whole_pages():
    encoded = encode_uf2([Segment(0x10F0, bytes(32)), Segment(0x1180, b"x")], make.RP2040)
    assert encoded == make.uf2({0x1000: make.flatten({0xF0: bytes(32), 0x180: b"x"}).ljust(512, b"\xff")})
    assert encode_uf2([Segment(0, bytes(256))], None) == make.uf2({0: bytes(256)}, None)


def test_dfu_crc_and_plain_suffix():
    data = make.dfuse(PIECES)
    assert "CRC" in refusal(data[:300] + bytes([data[300] ^ 1]) + data[301:])
    plain = make.noise(64) + data[-16:-4]
    image = load_image(plain + struct.pack("<I", zlib.crc32(plain) ^ 0xFFFFFFFF))
    assert (image.addressed, pieces_of(image)) == (False, {0: make.noise(64)})


def test_mcuboot_is_verified_bare_or_in_a_hex_file():
    data = make.mcuboot_image(make.cortex_m_binary(0xC200))
    image = load_image(data)
    assert (image.format, image.metadata["version"]) == ("mcuboot", "1.2.3+4")
    assert image.metadata["reset_vector"] == "0xc241"
    broken = data[:0x300] + b"oops" + data[0x304:]
    assert "digest" in refusal(broken)
    assert "digest" in refusal(make.intel_hex({0xC000: broken}))
    assert "truncated" in refusal(data[:-1])


def test_an_encrypted_mcuboot_image_cannot_have_its_digest_checked():
    data = make.mcuboot_image(bytes(64), flags=4)
    assert not load_image(data[:-32] + bytes(32)).metadata["digest_checked"]


def test_elf_data_goes_to_its_load_address():
    image = load_image(make.elf([(".text", 0x8000, b"code"), (".data", 0x20000000, b"data", 0x8004)]))
    assert (pieces_of(image), image.metadata["machine"]) == ({0x8000: b"codedata"}, "arm")


def test_elf_headers_in_a_segment_do_not_overwrite_a_bootloader():
    data = bytearray(make.elf([(".text", 0x08004000, b"code")]))
    struct.pack_into("<5I", data, 56, 0, 0x08004000 - 84, 0x08004000 - 84, 88, 88)
    assert pieces_of(load_image(bytes(data))) == {0x08004000: b"code"}


def test_avr_eeprom_and_fuses_are_not_flash():
    sections = [(".text", 0, b"code"), (".eeprom", 0x810000, b"ee"), (".fuse", 0x820000, b"\xff")]
    assert pieces_of(load_image(make.elf(sections, "avr"))) == {0: b"code"}


def test_a_vector_table_is_noticed():
    assert load_image(make.cortex_m_binary()).metadata == {
        "initial_sp": "0x20005000",
        "reset_vector": "0x8000041",
    }
    assert load_image(make.noise(1024)).metadata == {}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS"),
        (b"\n\n<!DOCTYPE html>\n<pre>\n:00000001FF\n</pre>", "web page"),
        (b"# Name, Type\nnvs, data, nvs, 0x9000, 24K\n", "CSV"),
        (b'{"flash_files": {}}', "text"),
        ("名前: 温度計\n".encode(), "text"),
        ("name;größe\r\nfühler;3\r\n".encode("latin-1"), "text"),
        (b"PK\3\4" + bytes(64), "archive"),
        (make.elf([(".text", 0x1000, b"code")], "x86"), "for a computer"),
    ],
)
def test_what_is_not_firmware_is_named(data, cause):
    assert cause in refusal(data)


@pytest.mark.parametrize("data", [b"\xff" * 4096, b"U" * 64, b"id=7".ljust(64, b"\xff"), b":\0\1\2" * 9])
def test_raw_binaries(data):
    image = load_image(data)
    assert (image.format, image.addressed, pieces_of(image)) == ("binary", False, {0: data})


def test_raw_bytes_may_be_text():
    assert pieces_of(raw_image(b'{"serial": 7}', "unit")) == {0: b'{"serial": 7}'}
