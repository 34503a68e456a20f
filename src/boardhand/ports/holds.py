"""The ports that are held with no caller, on disk, so that a service which follows a crash holds them too."""

import json
import threading
from contextlib import suppress
from pathlib import Path

from boardhand.errors import BoardhandError
from boardhand.folders import state_dir, write_atomically
from boardhand.ports import wire
from boardhand.ports.local import Session
from boardhand.ports.owner import Owner

_saving = threading.Lock()


def save(owner: Owner) -> None:
    with _saving:
        _write({d.key: {"spec": d.spec, "reasons": sorted(d.held_for)} for d in owner.devices if d.held_for})


def restore(owner: Owner) -> None:
    session = Session(owner, "the service")
    for hold in _read().values():
        with suppress(BoardhandError):  # Another program has the port by now.
            port = session.open(wire.decode_spec(hold["spec"]), required=False)
            port.device.held_for.update(hold["reasons"])
    session.close()
    save(owner)


def forget(key: str | None = None) -> None:
    """One device's, or all."""
    _write({other: hold for other, hold in _read().items() if key not in (None, other)})


def _file() -> Path:
    return state_dir() / "holds-v1.json"


def _read() -> dict[str, wire.Fields]:
    try:
        return dict(json.loads(_file().read_bytes()))
    except (OSError, ValueError):
        return {}


def _write(holds: dict[str, wire.Fields]) -> None:
    with suppress(OSError):  # On a full disk, a hold lasts as long as this service.
        if holds:
            write_atomically(_file(), json.dumps(holds, default=vars).encode())
        else:
            _file().unlink()
