"""What outlasts a process: the audit log, and the count of flashes behind the rate limit."""

import hashlib
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from io import FileIO
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from boardhand import folders
from boardhand.errors import PermissionDenied, PolicyDenied

AUDIT_VERSION = 1
_HOUR_S = 3600


class AuditLog:
    """JSON Lines. Each entry is one appending write, so that processes can share the file."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._file: FileIO | None = None

    @cached_property
    def path(self) -> Path:
        return self._path or folders.state_dir() / "audit.jsonl"

    def ready(self) -> FileIO:
        """Call this before the change: what cannot be recorded is not done."""
        if self._file is None or os.fstat(self._file.fileno()).st_nlink == 0:
            self.close()
            try:
                self._file = folders.open_private(self.path, "a")
            except OSError as error:
                hint = "Make it writable, or set BOARDHAND_STATE_DIR to a folder that is."
                raise PermissionDenied(f"The audit log cannot be written: {error}.", hint) from None
        return self._file

    def append(self, entry: Mapping[str, Any]) -> None:
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        line = to_json(
            {"version": AUDIT_VERSION, "time": now, **entry},
            ensure_ascii=True,
            inf_nan_mode="strings",
            fallback=str,
        )
        (self._file or self.ready()).write(line + b"\n")

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None


class WearLimit:
    """Counts each device's flashes on disk, since a loop may start a new process for every one."""

    def __init__(self, max_per_hour: int) -> None:
        self.max_per_hour = max_per_hour

    def check(self, key: str, name: str) -> None:
        recent = self._recent(key)
        if len(recent) >= self.max_per_hour:
            minutes = (recent[-self.max_per_hour] + _HOUR_S - time.time()) // 60 + 1
            raise PolicyDenied(
                f"{name} has reached the rate limit of {self.max_per_hour} flashes an hour, which guards "
                "its flash against wear.",
                f"Stop if this is a loop. Otherwise wait {minutes:.0f} min, or ask a person to raise "
                f"max_flashes_per_hour under [policy] in {folders.user_config_file()}.",
            )

    def count(self, key: str) -> None:
        times = [*self._recent(key), int(time.time())]
        folders.write_atomically(self._file(key), " ".join(map(str, times)).encode())
        with suppress(OSError):  # Each virtual board has a new key, so old counts would pile up.
            for file in self._file(key).parent.iterdir():
                if file.stat().st_mtime < time.time() - _HOUR_S:
                    file.unlink()

    def _recent(self, key: str) -> list[int]:
        file, now = self._file(key), time.time()
        words = file.read_bytes().split() if file.exists() else []
        return [at for at in map(int, filter(bytes.isdigit, words)) if now - _HOUR_S < at <= now]

    def _file(self, key: str) -> Path:
        return folders.state_dir() / "wear-v1" / hashlib.sha256(key.encode()).hexdigest()[:32]
