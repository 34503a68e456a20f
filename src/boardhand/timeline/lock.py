"""A lock file that names its holder and dies with it. (Importing filelock would cost each command 0.1 s.)"""

import os
import sys
from contextlib import suppress
from io import FileIO
from pathlib import Path

from boardhand.folders import open_private


def try_lock(path: Path) -> FileIO | None:
    """The lock, held until the file is closed; None if another has it."""
    if file := lock_file(open_private(path, "a+")):
        with suppress(OSError):  # On a full disk the holder goes unnamed.
            file.truncate(0)
            file.write(b"%d" % os.getpid())
    return file


def lock_file(file: FileIO) -> FileIO | None:
    """The file, now locked. If another has the lock, it is closed."""
    try:
        if sys.platform == "win32":
            import msvcrt

            file.seek(0)
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        file.close()
        return None
    return file


def lock_holder(path: Path) -> str:
    try:
        return f"process {int(path.read_bytes())}"
    except (OSError, ValueError):
        return "another process"
