"""Boards that need no hardware, for boardhand's tests and for yours."""

from typing import TYPE_CHECKING

from boardhand import lazy

if TYPE_CHECKING:
    from boardhand.virtual.board import UsbIdentity, VirtualBoard
    from boardhand.virtual.esp import VirtualEsp32C3
    from boardhand.virtual.faults import Fault
    from boardhand.virtual.host import VirtualHost
    from boardhand.virtual.mock import MockSerial, MockUsb
else:
    __getattr__ = lazy.exports(
        __name__,
        {
            "Fault": "faults",
            "MockSerial": "mock",
            "MockUsb": "mock",
            "UsbIdentity": "board",
            "VirtualBoard": "board",
            "VirtualEsp32C3": "esp",
            "VirtualHost": "host",
        },
    )

__all__ = ["Fault", "MockSerial", "MockUsb", "UsbIdentity", "VirtualBoard", "VirtualEsp32C3", "VirtualHost"]
