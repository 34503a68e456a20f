"""The tools for boards: thin, typed views of the bench."""

from boardhand.tools.assembly import default_tools, open_dispatcher
from boardhand.tools.base import Address, BoardTool, DeviceParams, device_for

__all__ = ["Address", "BoardTool", "DeviceParams", "default_tools", "device_for", "open_dispatcher"]
