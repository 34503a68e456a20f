"""Address lookups in an ELF. Each table is built on first need and kept in the state folder."""

import contextlib
import functools
import hashlib
import json
import os
import shutil
from collections.abc import Callable
from io import BufferedReader
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boardhand import cancel, folders
from boardhand.diagnosis.model import Frame
from boardhand.diagnosis.names import demangle
from boardhand.errors import InvalidArguments

if TYPE_CHECKING:
    from boardhand.diagnosis.dwarf import ElfTables

FORMAT_VERSION = 1  # part of the key, so no other version's tables are ever read
MAX_CACHED_ELFS = 32


class ElfIndex:
    def __init__(self, path: Path, file: BufferedReader) -> None:
        self._path = path
        self._file = file
        self._tables: dict[str, Any] = {}
        stat = os.fstat(file.fileno())
        key = (FORMAT_VERSION, path.resolve(), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        name = hashlib.sha256(repr(key).encode()).hexdigest()[:32]
        self._folder = folders.state_dir() / "elf-index" / name

    def sha256(self) -> str:
        def digest() -> str:
            self._file.seek(0)
            return hashlib.file_digest(self._file, "sha256").hexdigest()

        return str(self._table("sha256", digest))

    def frames(self, address: int) -> list[Frame]:
        """What `addr2line -fiC` prints: the innermost function, then those it is inlined into."""
        target = address & ~1 if self._layout["machine"] == "EM_ARM" else address  # the Thumb bit
        if self._file_offset(target) is None:
            return [Frame(address)]
        unit = self._unit_at(target)
        place = next((row[2:] for row in unit["lines"] if row[0] <= target < row[1]), (None, None))
        frames = []
        for start, end, name, inlined, *call_site in reversed(unit["functions"]):
            if start <= target < end:
                frames.append(_frame(address, name, unit["files"], *place))
                place = call_site
                if not inlined:
                    break
        return frames or [_frame(address, self._symbol_at(target), unit["files"], *place)]

    def may_be_return_address(self, word: int) -> bool:
        """Whether the word points into code, just after a call."""
        offset = self._file_offset(word - 2)
        if offset is None or offset < 2:
            return False
        self._file.seek(offset - 2)
        before = int.from_bytes(self._file.read(4), "little")
        if self._layout["machine"] == "EM_RISCV":  # jal or jalr that links ra; c.jal; c.jalr
            short = before >> 16
            return before & 0xFF7 == 0x0E7 or short & 0xE003 == 0x2001 or short & 0xF07F == 0x9002
        if self._layout["machine"] == "EM_XTENSA":  # callN; callxN
            return before >> 8 & 0xF == 0x5 or before >> 8 & 0xFFF0CF == 0xC0
        return True

    @property
    def _layout(self) -> Any:
        return self._table("layout", lambda: self._elf.layout())

    def _file_offset(self, address: int) -> int | None:
        code = self._layout["code"]
        return next((offset + address - start for start, end, offset in code if start <= address < end), None)

    def _unit_at(self, address: int) -> Any:
        for name, build in (
            ("listed-units", lambda: self._elf.listed_units()),
            ("unlisted-units", lambda: self._elf.unlisted_units()),
        ):
            for start, end, offset in self._table(name, build):
                if start <= address < end:
                    return self._table(f"unit-{offset}", lambda: self._elf.unit(offset))  # noqa: B023
        return {"files": [], "lines": [], "functions": []}

    def _symbol_at(self, address: int) -> str | None:
        symbols = self._table("symbols", lambda: self._elf.symbols())
        return next((name for start, end, name in reversed(symbols) if start <= address < end), None)

    @functools.cached_property
    def _elf(self) -> "ElfTables":
        from boardhand.diagnosis.dwarf import ElfTables  # a cached decode is spared importing pyelftools

        return ElfTables(self._file)

    def _table(self, name: str, build: Callable[[], Any]) -> Any:
        if name not in self._tables:
            path = self._folder / f"{name}.json"
            try:
                self._tables[name] = json.loads(path.read_bytes())
            except (OSError, ValueError):
                self._tables[name] = self._build(build)
                with contextlib.suppress(OSError):  # a full disk must not cost the diagnosis
                    self._store(path, self._tables[name])
        return self._tables[name]

    def _build(self, build: Callable[[], Any]) -> Any:
        cancel.checkpoint()
        try:
            return build()
        except Exception as error:  # pyelftools raises all kinds on a damaged file
            message = f"{self._path} is damaged or truncated: {error}."
            raise InvalidArguments(message, "Build it again, or leave the ELF out.") from error

    def _store(self, path: Path, table: Any) -> None:
        is_new = not self._folder.exists()
        folders.write_atomically(path, json.dumps(table, separators=(",", ":")).encode())
        if is_new:
            by_age = sorted(self._folder.parent.iterdir(), key=lambda folder: folder.stat().st_mtime)
            for folder in by_age[:-MAX_CACHED_ELFS]:
                shutil.rmtree(folder, ignore_errors=True)


def _frame(address: int, name: str | None, files: list[str], file: int | None, line: int | None) -> Frame:
    path = files[file] if file is not None and file < len(files) else None
    return Frame(address, name and demangle(name), path or None, line or None)
