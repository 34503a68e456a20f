"""Turns a diagnosis's addresses into functions, files and lines."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

from boardhand.diagnosis.model import Diagnosis
from boardhand.diagnosis.saved import open_input
from boardhand.errors import InvalidArguments

MAX_GUESSED_CALLS = 12


def decode(diagnosis: Diagnosis, elf_path: str | Path) -> Diagnosis:
    """Fill in the frames, unless the firmware printed the SHA of another ELF."""
    from boardhand.diagnosis.elf_index import ElfIndex

    path = Path(elf_path)
    with open_input(path, "ELF") as file:
        if file.read(4) != b"\x7fELF":
            raise InvalidArguments(f"{path} is not an ELF file.", "Name the .elf that the build made.")
        if not diagnosis.addresses and not diagnosis.stack_words:
            return diagnosis
        index = ElfIndex(path, file)
        if diagnosis.elf_sha and not index.sha256().startswith(diagnosis.elf_sha):
            return _noted(
                diagnosis,
                f"Not decoded: {path.name} does not match the firmware that crashed. Its SHA-256 starts "
                f"with {index.sha256()[:16]}, but the firmware printed {diagnosis.elf_sha[:16]}.",
            )
        frames = [frame for address in diagnosis.addresses for frame in index.frames(address)]
        words = (word for word in dict.fromkeys(diagnosis.stack_words) if word not in diagnosis.addresses)
        for word in islice(filter(index.may_be_return_address, words), MAX_GUESSED_CALLS):
            frames += [replace(frame, guessed=True) for frame in index.frames(word)]
    if not any(frame.function or frame.file for frame in frames):
        return _noted(diagnosis, f"Not decoded: {path.name} has no symbols at these addresses.")
    return replace(diagnosis, frames=tuple(frames))


def _noted(diagnosis: Diagnosis, note: str) -> Diagnosis:
    return replace(diagnosis, notes=(*diagnosis.notes, note))
