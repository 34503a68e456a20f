"""Boards that need no hardware, for boardhand's tests and for yours. Each name is imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from boardhand.virtual.board import UsbIdentity, VirtualBoard
    from boardhand.virtual.esp import VirtualEsp32C3
    from boardhand.virtual.faults import Fault
    from boardhand.virtual.host import VirtualHost
    from boardhand.virtual.mock import MockSerial, MockUsb

__all__ = ["Fault", "MockSerial", "MockUsb", "UsbIdentity", "VirtualBoard", "VirtualEsp32C3", "VirtualHost"]

_MODULES = {
    "Fault": "faults",
    "MockSerial": "mock",
    "MockUsb": "mock",
    "UsbIdentity": "board",
    "VirtualBoard": "board",
    "VirtualEsp32C3": "esp",
    "VirtualHost": "host",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
