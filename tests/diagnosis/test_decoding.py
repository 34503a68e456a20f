import hashlib
import re
import subprocess

import pytest
from elftools.elf.elffile import ELFFile

from boardhand.diagnosis import Diagnosis, Verdict, decode, dwarf
from boardhand.diagnosis.names import demangle
from boardhand.errors import InvalidArguments
from tests.support.needs import need_program

SOURCE = """
volatile int port;
int discarded(int x) { return x * port; }
static inline __attribute__((always_inline)) void poke(int x) {
    port = x;
    port = x + 1;
}
namespace bus {
struct Sensor { __attribute__((noinline)) int read(int); };
int Sensor::read(int x) {
    poke(x);
    return port;
}
}
extern "C" void _start() {
    for (;;)
        port = bus::Sensor().read(port);
}
"""
RISCV = ("riscv64-unknown-elf", "-march=rv32imc", "-mabi=ilp32")
ARM = ("arm-none-eabi", "-mcpu=cortex-m4", "-mthumb")


def build(folder, target=RISCV, debug="-g"):
    (folder / "app.cpp").write_text(SOURCE)
    flags = ["-O1", "-nostdlib", "-fno-exceptions", "-ffunction-sections", "-Wl,--gc-sections"]
    command = [need_program(f"{target[0]}-gcc"), *target[1:], *flags, debug, "app.cpp", "-o", "app.elf"]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "app.elf"


def code_addresses(elf):
    with elf.open("rb") as file:
        text = ELFFile(file).get_section_by_name(".text")
        return tuple(range(text["sh_addr"], text["sh_addr"] + text["sh_size"], 2))


def crash(*addresses, **more):
    return Diagnosis(Verdict.CRASHED, addresses=addresses, **more)


@pytest.mark.parametrize("target", [RISCV, ARM])
@pytest.mark.parametrize("version", [2, 3, 4, 5])
def test_every_address_agrees_with_addr2line(tmp_path, target, version):
    elf = build(tmp_path, target, f"-gdwarf-{version}")
    addresses = code_addresses(elf)
    command = [need_program(f"{target[0]}-addr2line"), "-fiC", "-e", elf, *map(hex, addresses)]
    printed = re.sub(r" \(discriminator \d+\)", "", subprocess.check_output(command, text=True)).splitlines()
    frames = decode(crash(*addresses), elf).frames
    assert [f"{frame.file}:{frame.line}" for frame in frames] == printed[1::2]
    assert {frame.function for frame in frames} == {"poke", "bus::Sensor::read(int)", "_start"}


def test_only_the_elf_with_the_printed_sha_is_used(tmp_path):
    elf = build(tmp_path)
    address = code_addresses(elf)[0]
    assert decode(crash(address, elf_sha=hashlib.sha256(elf.read_bytes()).hexdigest()[:9]), elf).frames
    refused = decode(crash(address, elf_sha="0123456789"), elf)
    assert not refused.frames
    assert "does not match" in refused.summary()


def test_of_the_stack_only_the_word_after_a_call_is_kept(tmp_path):
    elf = build(tmp_path)
    frames = decode(crash(stack_words=(0, 0xA5A5A5A5, *code_addresses(elf))), elf).frames
    assert [(frame.function, frame.guessed) for frame in frames] == [("_start", True)]


def test_a_repeat_parses_nothing_and_a_rebuild_is_noticed(tmp_path, monkeypatch):
    elf = build(tmp_path)
    found = crash(code_addresses(elf)[-1])
    first = decode(found, elf)
    with monkeypatch.context() as patch:
        patch.delattr(dwarf, "ElfTables")
        assert decode(found, elf) == first
    rebuilt = decode(found, build(tmp_path, debug="-g0"))
    assert [(frame.function, frame.line) for frame in rebuilt.frames] == [("_start", None)]


@pytest.mark.parametrize(("keep", "words"), [(2, "not an ELF"), (200, "damaged")])
def test_a_broken_elf_is_a_clear_error(tmp_path, keep, words):
    elf = build(tmp_path)
    elf.write_bytes(elf.read_bytes()[:keep])
    with pytest.raises(InvalidArguments, match=words):
        decode(crash(0x10000), elf)


def test_rust_names_read_as_written():
    assert demangle("_ZN3app13Cell$LT$T$GT$3get17h0123456789abcdefE") == "app::Cell<T>::get"
    assert demangle("_RNvCs1234_3app4main") == "app::main"
