"""The operating system's refusals, as errors that name the cause and the fix."""

import errno
import sys
from pathlib import Path

from boardhand.errors import (
    BoardhandError,
    DeviceBusy,
    DeviceNotFound,
    Disconnected,
    InvalidArguments,
    PermissionDenied,
    Timeout,
    Unsupported,
)
from boardhand.line import LineSettings


def not_found(port: str, reason: object = "it does not exist") -> DeviceNotFound:
    hint = "Check the address, and that its server runs." if "://" in port else "Plug the board in."
    return DeviceNotFound(f"Cannot open {port}: {reason}.", f"{hint} `boardhand list` shows what is there.")


def busy(port: str, holder: str | None) -> DeviceBusy:
    hint = "Close that program, such as a serial monitor or an IDE, and try again."
    if holder and "boardhand.ports.service" in holder:
        hint = "Run `boardhand release`, with the BOARDHAND_STATE_DIR that this service was started with."
    return DeviceBusy(f"{port} is held by {holder or 'another program'}.", hint)


def gone(port: str) -> Disconnected:
    return Disconnected(f"{port} went away.", "Check the cable and the power, and try again.")


def stalled(port: str) -> Timeout:
    return Timeout(
        f"{port} stopped taking data, so only a part was sent.",
        "The firmware may hang or not read its console. Reset the board, and check flow control.",
    )


def refused_settings(port: str, settings: LineSettings) -> Unsupported:
    return Unsupported(f"{port} cannot run at {settings}.", "Choose settings that the adapter supports.")


def bad_url(url: str) -> InvalidArguments:
    return InvalidArguments(
        f"{url} is not a port that can be opened.",
        "Give a path, socket://HOST:PORT, rfc2217://HOST:PORT or another pyserial URL.",
    )


def open_failure(port: str, error: Exception) -> BoardhandError:
    code = getattr(error, "errno", None)
    # Windows answers "access denied" for a port that is open elsewhere, and pyserial keeps only its text.
    if code in (errno.EBUSY, errno.EAGAIN) or (sys.platform == "win32" and "PermissionError" in str(error)):
        return busy(port, None)
    if code in (errno.EACCES, errno.EPERM):
        return PermissionDenied(f"You have no permission to open {port}.", _permission_fix(port))
    return not_found(port, error.__context__ or error)


def _permission_fix(port: str) -> str:
    group = "root"
    if sys.platform != "win32":
        try:
            group = Path(port).group()
        except (OSError, KeyError):
            group = "dialout"
    if group == "root":
        return "Give your user access with a udev rule; `boardhand doctor` prints it."
    return f"Run `sudo usermod -aG {group} $USER`, log in again, and run `boardhand service stop`."
