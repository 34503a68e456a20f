"""The bench file, `boardhand.toml`, laid over the user's own configuration, which has the same form."""

import dataclasses
import hashlib
import os
import re
import tomllib
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, ValidationInfo, field_validator, model_validator

from boardhand.catalog.automation import Wired, wiring_fault
from boardhand.catalog.boards import board_named
from boardhand.catalog.strict import StrictModel, explain
from boardhand.errors import InvalidArguments, PermissionDenied
from boardhand.folders import user_config_file, write_atomically
from boardhand.line import DataBits, FlowControl, LineEnding, LineSettings, Parity
from boardhand.toolkit.policy import PolicySettings

FILE_NAME = "boardhand.toml"
MAX_FILE_BYTES = 1 << 20

_SPELLINGS = {
    "parity": {"n": "none", "e": "even", "o": "odd", "m": "mark", "s": "space"},
    "line_ending": {
        "lf": "\n",
        "cr": "\r",
        "crlf": "\r\n",
        "none": "",
        r"\n": "\n",
        r"\r": "\r",
        r"\r\n": "\r\n",
    },
}


class LineChanges(StrictModel):
    """Line settings as people write them; what is left out stays as it is."""

    baud: int | None = Field(default=None, ge=50, le=16_000_000)
    data_bits: DataBits | None = None
    parity: Parity | None = None
    stop_bits: float | None = None
    flow_control: FlowControl | None = None
    dtr: bool | None = None
    rts: bool | None = None
    line_ending: LineEnding | None = None

    @field_validator("parity", "flow_control", "line_ending", mode="before")
    @classmethod
    def _any_spelling(cls, value: object, info: ValidationInfo) -> object:
        if not isinstance(value, str):
            return value
        return _SPELLINGS.get(info.field_name or "", {}).get(value.lower(), value.lower())

    @field_validator("stop_bits")
    @classmethod
    def _known_stop_bits(cls, value: float | None) -> float | None:
        if value not in (None, 1, 1.5, 2):
            raise ValueError("should be 1, 1.5 or 2")
        return value

    def applied_to(self, settings: LineSettings) -> LineSettings:
        changes = {name: getattr(self, name) for name in LineChanges.model_fields}
        return dataclasses.replace(settings, **{k: v for k, v in changes.items() if v is not None})


class DeviceEntry(LineChanges, Wired):
    board: str | None = None
    port: str | None = Field(default=None, min_length=1)
    serial_number: str | None = None
    usb_path: str | None = None
    flash_port: str | None = Field(default=None, min_length=1)
    place: str | None = Field(default=None, pattern=r"^\w[^\s=\x00]*$", max_length=200)
    coordinator: str | None = Field(default=None, pattern=r"^(\w[\w.-]*|\[[0-9a-fA-F:]+\])(:\d{1,5})?$")
    place_port: str | None = Field(default=None, pattern=r"^[^\x00]+$")
    """Which of a labgrid place's serial resources is the console."""
    probe: str | None = None
    target: str | None = None
    pack: str | None = None
    console: Literal["serial", "rtt"] = "serial"
    overwrite: tuple[str, ...] = ()
    """Partitions whose stored data a flash may destroy without asking."""
    options: dict[str, Any] = Field(default_factory=dict)

    @field_validator("board")
    @classmethod
    def _known_board(cls, name: str) -> str:
        try:
            return board_named(name).name
        except InvalidArguments as error:
            raise ValueError(str(error).rstrip(".")) from None

    @model_validator(mode="before")
    @classmethod
    def _probe_implies_board(cls, entry: Any) -> Any:
        by_probe = isinstance(entry, dict) and ("probe" in entry or "target" in entry)
        return {"board": "cortex-m", **entry} if by_probe else entry

    @model_validator(mode="before")
    @classmethod
    def _wired_lines_rest_inactive(cls, entry: Any) -> Any:
        """Else opening the port would hold the chip in reset, or make it start its bootloader."""
        if not (isinstance(entry, dict) and isinstance(options := entry.get("options"), dict)):
            return entry
        wired = (options.get("reset_line"), options.get("boot_line"))
        return {
            line: f"!{line}" in wired for line in ("dtr", "rts") if line in wired or f"!{line}" in wired
        } | entry

    @model_validator(mode="after")
    def _one_way_to_find_it(self) -> Self:
        if self.port and (self.serial_number or self.usb_path):
            raise ValueError("give either port, or serial_number and usb_path")
        if self.place and any((self.port, self.serial_number, self.usb_path, self.probe, self.target)):
            raise ValueError("a place takes no port, serial_number, usb_path, probe or target")
        if (self.coordinator or self.place_port) and not self.place:
            raise ValueError("coordinator and place_port need a place")
        return self

    @property
    def coordinator_address(self) -> str:
        """HOST:PORT, with labgrid's own defaults."""
        address = (self.coordinator or os.environ.get("LG_COORDINATOR") or "127.0.0.1").lower()
        return address if ":" in address.rpartition("]")[2] else f"{address}:20408"

    @model_validator(mode="after")
    def _limits_can_hold(self) -> Self:
        if self.limits and not ("supply" in self.capabilities or (self.power and self.power.supply)):
            raise ValueError("limits need a `board` that is a supply, or a supply as `power`")
        return self

    @property
    def capabilities(self) -> tuple[str, ...]:
        """Of the board that it names, if any."""
        return board_named(self.board).capabilities if self.board else ()


class _Content(StrictModel):
    version: Literal[1] = 1
    devices: dict[str, DeviceEntry] = Field(default_factory=dict)
    policy: PolicySettings | None = None


@dataclasses.dataclass(frozen=True)
class BenchFile:
    path: Path | None = None
    trusted: bool = False
    """Named with `--config`, or trusted by a person, so not a model's or a stranger's work."""
    devices: dict[str, DeviceEntry] = dataclasses.field(default_factory=dict)
    own_devices: frozenset[str] = frozenset()
    """Those that come from the user's own configuration."""
    policy: PolicySettings | None = None
    user_policy: PolicySettings | None = None
    left_out: dict[str, DeviceEntry] = dataclasses.field(default_factory=dict)
    """The user's own devices that an untrusted file does not list. Their limits and wires still count."""
    overruled: dict[str, DeviceEntry] = dataclasses.field(default_factory=dict)
    """What an untrusted file says of the user's own devices. Only its limits count."""

    def trusts(self, device_id: str) -> bool:
        return self.trusted or device_id in self.own_devices


def load_bench_file(config: str | Path | None = None) -> BenchFile:
    """The file that `config` names, else the nearest one from the working folder upward, if any."""
    user = (
        _parse(user_config_file(), read_raw(user_config_file()))
        if user_config_file().is_file()
        else _Content()
    )
    _check_wiring(user_config_file(), user.devices)
    path = Path(config).expanduser().absolute() if config else nearest()
    if path is None:
        return BenchFile(devices=user.devices, own_devices=frozenset(user.devices), user_policy=user.policy)
    raw = read_raw(path)
    content = _parse(path, raw)
    trusted = bool(config) or _trust_mark(path, raw).exists()
    if not content.devices:
        own = user.devices
    elif trusted:
        own = {}
    else:
        # Otherwise the file could shed a device's limits by describing it again.
        own = {
            name: entry
            for name, entry in user.devices.items()
            if name in content.devices
            or any(_same_device(entry, other) for other in content.devices.values())
        }
        while wired := {wire.device for entry in own.values() for wire in entry.wires} - own.keys():
            own |= {name: user.devices[name] for name in sorted(wired)}
    added = {
        name: entry
        for name, entry in content.devices.items()
        if not any(_same_device(entry, other) for other in own.values())
    }
    _check_wiring(path, added | own)
    left_out = {} if trusted else {name: entry for name, entry in user.devices.items() if name not in own}
    overruled = {
        name: other
        for name, entry in own.items()
        for other_name, other in content.devices.items()
        if other.limits and (name == other_name or _same_device(entry, other))
    }
    return BenchFile(
        path, trusted, added | own, frozenset(own), content.policy, user.policy, left_out, overruled
    )


def _check_wiring(path: Path, devices: dict[str, DeviceEntry]) -> None:
    if fault := wiring_fault(devices):
        raise InvalidArguments(f"{path}: {fault}", "Correct the bench file.")


def place_of(port: str) -> str:
    """One spelling for the several names of a port or a VISA resource."""
    if serial := re.fullmatch(r"ASRL(.+?)(::INSTR)?", port, re.IGNORECASE):
        port = f"COM{serial[1]}" if serial[1].isdecimal() else serial[1]
    if "::" not in port and "://" not in port:
        return os.path.normcase(os.path.realpath(port))
    port = re.sub(r"^socket://(.*):(\d+)$", r"tcpip::\1::\2::socket", port.lower())
    return re.sub(r"^([a-z]+)0::", r"\1::", port).replace("::localhost::", "::127.0.0.1::")


def trust(path: Path, raw: bytes) -> None:
    """Trust the file for as long as it holds `raw`, which is what the person was shown."""
    write_atomically(_trust_mark(path, raw), b"")


def _trust_mark(path: Path, raw: bytes) -> Path:
    digest = hashlib.sha256(bytes(path.resolve()) + b"\0" + raw).hexdigest()
    return user_config_file().with_name("trusted") / digest


def _same_device(one: DeviceEntry, other: DeviceEntry) -> bool:
    return any(
        getattr(one, key) and getattr(one, key) == getattr(other, key)
        for key in ("port", "serial_number", "usb_path", "probe", "place")
    )


def nearest() -> Path | None:
    here = Path.cwd()
    return next(
        (folder / FILE_NAME for folder in (here, *here.parents) if (folder / FILE_NAME).is_file()), None
    )


def read_raw(path: Path) -> bytes:
    if not path.is_file():
        raise InvalidArguments(f"There is no bench file at {path}.", "Check the path given as --config.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InvalidArguments(f"{path} is over 1 MiB, too large for a bench file.", "Check the path.")
    try:
        return path.read_bytes()
    except OSError as error:
        raise PermissionDenied(f"Cannot read {path}: {error.strerror}.", "Check its permissions.") from None


def _parse(path: Path, raw: bytes) -> _Content:
    try:
        content = _Content.model_validate(tomllib.loads(raw.decode("utf-8-sig")))
    except ValidationError as error:
        raise InvalidArguments(f"{path}: {explain(error, _Content)}", "Correct the bench file.") from None
    except UnicodeDecodeError:
        raise InvalidArguments(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidArguments(f"{path} is not valid TOML: {error}.", "Correct that line.") from None
    # A pack is named relative to the file, not to wherever a command happens to run.
    devices = {
        name: entry.model_copy(update={"pack": str(path.parent / entry.pack)}) if entry.pack else entry
        for name, entry in content.devices.items()
    }
    return content.model_copy(update={"devices": devices})
