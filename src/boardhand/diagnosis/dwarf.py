"""Reads an ELF into plain tables of address ranges (DWARF 2 to 5, sections 2.17, 3.3 and 6.2).

Every row starts with its range, `start, end`. The linker moves the debug records of discarded
code to address 0, where they would shadow real code, so ranges that start there are dropped.
"""

import functools
import itertools
import posixpath
import re
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

from elftools.dwarf.ranges import BaseAddressEntry
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

Rows = list[tuple[Any, ...]]

_MAX_REFERENCE_HOPS = 8
_DWARF64 = 0xFFFFFFFF


class ElfTables:
    def __init__(self, file: BinaryIO) -> None:
        self._elf = ELFFile(file)

    def layout(self) -> dict[str, Any]:
        code = [
            (section["sh_addr"], section["sh_addr"] + section["sh_size"], section["sh_offset"])
            for section in self._elf.iter_sections()
            if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR
        ]
        return {"machine": self._elf["e_machine"], "code": code}

    def symbols(self) -> Rows:
        """Code symbols by address. One without a size, as in assembly, reaches to the next."""
        mask = ~1 if self._elf["e_machine"] == "EM_ARM" else ~0
        found = sorted(
            (symbol["st_value"] & mask, symbol["st_size"], symbol.name)
            for table in self._elf.iter_sections("SHT_SYMTAB")
            for symbol in table.iter_symbols()
            if symbol["st_info"]["type"] in ("STT_FUNC", "STT_NOTYPE")
            and isinstance(symbol["st_shndx"], int)
            and symbol.name[:1] not in "$."
        )
        return [
            (start, start + size if size else following[0], name)
            for (start, size, name), following in itertools.pairwise([*found, (1 << 64, 0, "")])
        ]

    def listed_units(self) -> Rows:
        """The compilation units' ranges by .debug_aranges, which spares opening any unit."""
        section = self._elf.get_section_by_name(".debug_aranges")
        return list(_aranges(section.data(), "<" if self._elf.little_endian else ">")) if section else []

    def unlisted_units(self) -> Rows:
        """The ranges of the units that .debug_aranges leaves out, as Clang's are."""
        listed = {offset for _, _, offset in self.listed_units()}
        units = self._dwarf.iter_CUs() if self._dwarf.has_debug_info else ()
        return [
            (start, end, unit.cu_offset)
            for unit in units
            if unit.cu_offset not in listed
            for start, end in self._ranges(unit.get_top_DIE())
        ]

    def unit(self, offset: int) -> dict[str, Any]:
        """One unit's files, lines and functions. An inlined call comes after its caller."""
        unit = self._dwarf.get_CU_at(offset)
        functions = [
            (
                start,
                end,
                _name(die),
                die.tag == "DW_TAG_inlined_subroutine",
                _value(die, "DW_AT_call_file"),
                _value(die, "DW_AT_call_line"),
            )
            for die in _functions(unit.get_top_DIE())
            for start, end in self._ranges(die)
        ]
        program = self._dwarf.line_program_for_CU(unit)
        if program is None:
            return {"files": [], "lines": [], "functions": functions}
        return {"lines": list(_lines(program)), "files": _files(unit, program), "functions": functions}

    @functools.cached_property
    def _dwarf(self) -> Any:
        return self._elf.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)

    def _ranges(self, die: Any) -> list[tuple[int, int]]:
        low, high = _value(die, "DW_AT_low_pc"), die.attributes.get("DW_AT_high_pc")
        if low and high:
            return [(low, high.value if high.form.startswith("DW_FORM_addr") else low + high.value)]
        if "DW_AT_ranges" not in die.attributes:
            return []
        base = _value(die.cu.get_top_DIE(), "DW_AT_low_pc") or 0
        ranges = []
        for entry in self._dwarf.range_lists().get_range_list_at_offset(_value(die, "DW_AT_ranges"), die.cu):
            if isinstance(entry, BaseAddressEntry):
                base = entry.base_address
            else:
                shift = 0 if entry.is_absolute else base
                ranges.append((entry.begin_offset + shift, entry.end_offset + shift))
        return [(start, end) for start, end in ranges if start]


def _aranges(data: bytes, order: str) -> Iterator[tuple[int, int, int]]:
    """pyelftools ends a set at its first empty range, which discarded code leaves in the middle of one."""
    at = 0
    while at < len(data):
        length, _version, unit_offset, address_bytes = struct.unpack_from(f"{order}IHIB", data, at)
        if length == _DWARF64 or address_bytes not in (4, 8):
            return  # the units themselves will be asked
        pairs = data[at + 16 : at + 4 + length]
        for start, size in struct.iter_unpack(order + ("II" if address_bytes == 4 else "QQ"), pairs):
            if start:
                yield start, start + size, unit_offset
        at += 4 + length


def _functions(parent: Any) -> Iterator[Any]:
    for die in parent.iter_children():
        if die.tag in ("DW_TAG_subprogram", "DW_TAG_inlined_subroutine"):
            if _value(die, "DW_AT_low_pc") == 0:
                continue
            yield die
        if die.has_children and die.tag not in ("DW_TAG_enumeration_type", "DW_TAG_subroutine_type"):
            yield from _functions(die)


def _value(die: Any, name: str) -> Any:
    attribute = die.attributes.get(name)
    return None if attribute is None else attribute.value


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else ""


def _name(die: Any) -> str | None:
    """The linkage name holds the class and namespace, and may be on the declaration."""
    name = None
    for _ in range(_MAX_REFERENCE_HOPS):
        if linkage := _value(die, "DW_AT_linkage_name") or _value(die, "DW_AT_MIPS_linkage_name"):
            return _text(linkage)
        name = name or _text(_value(die, "DW_AT_name"))
        links = [link for link in ("DW_AT_abstract_origin", "DW_AT_specification") if link in die.attributes]
        if not links:
            break
        die = die.get_DIE_from_attribute(links[0])
    return name or None


def _lines(program: Any) -> Iterator[tuple[int, int, int, int]]:
    sequence = []
    for state in filter(None, (entry.state for entry in program.get_entries())):
        sequence.append(state)
        if state.end_sequence:
            for row, following in itertools.pairwise(sequence if sequence[0].address else ()):
                if row.address < following.address:
                    yield row.address, following.address, row.file, row.line
            sequence = []


def _files(unit: Any, program: Any) -> list[str]:
    """Paths by file number. Before DWARF 5, files and folders count from 1."""
    root = _text(_value(unit.get_top_DIE(), "DW_AT_comp_dir"))
    padding = [""] if program["version"] < 5 else []
    folders = padding + [_text(folder) for folder in program["include_directory"]]
    return padding + [
        _join(root, _join(folders[entry.dir_index], _text(entry.name))) for entry in program["file_entry"]
    ]


def _join(folder: str, path: str) -> str:
    """The paths are the build machine's, which may be Windows."""
    return path if re.match(r"[A-Za-z]:|\\", path) else posixpath.join(folder, path)
