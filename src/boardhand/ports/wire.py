"""How a client and the service talk: each message is one line of JSON, then raw bytes.

A channel carries one request at a time. `hello` and `stop` keep their form in every version.
"""

import hashlib
import json
import os
import select
import stat
import sys
from dataclasses import replace
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any

from boardhand.errors import InvalidArguments, PermissionDenied
from boardhand.line import LineSettings
from boardhand.ports.protocols import PortSpec, PortStatus
from boardhand.timeline.records import Kind, Record

PROTOCOL = 1
MESSAGE_BYTES = 64 * 1024 * 1024
SOCKET_PATH_BYTES = 100
"""Linux allows 107 and macOS 103."""
STOPPED = b" stopped"
"""Ends the lock file of a service that a person stopped, until the next one starts."""

Fields = dict[str, Any]


def address_for(folder: Path) -> str:
    """It depends on the state folder alone, so a host that strips the environment finds the same one."""
    digest = hashlib.sha256(os.fsencode(folder)).hexdigest()[:24]
    if sys.platform == "win32":
        return rf"\\.\pipe\boardhand-{digest}"
    inside = folder / "service.sock"
    if len(os.fsencode(inside)) <= SOCKET_PATH_BYTES:
        return str(inside)
    short = Path(f"/tmp/boardhand-{os.getuid()}")
    short.mkdir(mode=0o700, exist_ok=True)
    found = short.lstat()
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
        raise PermissionDenied(
            f"{short} is not private to you.", "Remove it, or set BOARDHAND_STATE_DIR to a shorter path."
        )
    return str(short / f"{digest}.sock")


class Channel:
    """Raises `OSError` or `EOFError` once the other end has gone."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        if sys.platform != "win32":
            self._poll = select.poll()  # `Connection.poll` builds a selector for each call.
            self._poll.register(connection, select.POLLIN)

    @classmethod
    def dial(cls, address: str) -> "Channel":
        if sys.platform != "win32" and Path(address).stat().st_uid != os.getuid():
            raise PermissionDenied(
                f"The service at {address} is another user's.", "Set BOARDHAND_STATE_DIR to your own folder."
            )
        return cls(Client(address))

    def send(self, fields: Fields, data: bytes = b"") -> None:
        message = json.dumps(fields, default=vars).encode() + b"\n" + data
        if len(message) > MESSAGE_BYTES:
            raise InvalidArguments(f"{len(data):,} bytes are too many for one call.", "Send them in parts.")
        self._connection.send_bytes(message)

    def receive(self) -> tuple[Fields, bytes]:
        line, _, data = self._connection.recv_bytes(MESSAGE_BYTES).partition(b"\n")
        return json.loads(line.decode()), data

    def ready(self, timeout_s: float) -> bool:
        """Whether there is a message, or the other end has gone."""
        if sys.platform != "win32":
            return bool(self._poll.poll(timeout_s * 1000))
        try:
            return bool(self._connection.poll(timeout_s))
        except OSError:
            return True

    def close(self) -> None:
        self._connection.close()


def decode_spec(fields: Fields) -> PortSpec:
    return replace(PortSpec(**fields), settings=LineSettings(**fields["settings"]))


def decode_status(fields: Fields) -> PortStatus:
    settings = LineSettings(**fields["settings"])
    return replace(PortStatus(**fields), settings=settings, kept_for=tuple(fields["kept_for"]))


def encode_records(records: list[Record]) -> tuple[list[Any], bytes]:
    rows = [(record.cursor, record.time, record.kind, len(record.data), record.by) for record in records]
    return rows, b"".join(record.data for record in records)


def decode_records(rows: list[Any], data: bytes) -> list[Record]:
    records, at = [], 0
    for cursor, time, kind, size, by in rows:
        records.append(Record(cursor, time, Kind(kind), data[at : at + size], by))
        at += size
    return records
