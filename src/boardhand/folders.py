"""Where boardhand keeps its files."""

import os
import tempfile
from pathlib import Path

import platformdirs


def state_dir() -> Path:
    """Timelines, flash history and the audit log. Only this user can read it."""
    folder = Path(os.environ.get("BOARDHAND_STATE_DIR") or platformdirs.user_state_path("boardhand"))
    return private_dir(folder.absolute())


def user_config_file() -> Path:
    """The user's own settings, which a project folder cannot write."""
    return platformdirs.user_config_path("boardhand") / "config.toml"


def shipped(name: str) -> Path:
    """`devices` or `firmware/prebuilt`: inside the wheel, or at the top of a checkout."""
    package = Path(__file__).parent
    in_wheel = package / "shipped" / name
    return in_wheel if in_wheel.is_dir() else package.parents[1] / name


def private_dir(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def write_atomically(path: Path, data: bytes) -> None:
    """Readers see the old file or the new one, never a part. Only this user can read it."""
    handle, draft = tempfile.mkstemp(dir=private_dir(path.parent), prefix=".draft-")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(data)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
