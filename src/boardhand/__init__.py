"""Find a board, flash it, hear it boot, talk to it and learn why it crashed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from boardhand.bench import Bench, Device
    from boardhand.bench.asynchronous import AsyncBench
    from boardhand.errors import BoardhandError
    from boardhand.toolkit import DeviceTool, Tool, ToolContext, ToolError, ToolResult, tool
    from boardhand.tools import default_tools

__all__ = [
    "AsyncBench",
    "Bench",
    "BoardhandError",
    "Device",
    "DeviceTool",
    "Tool",
    "ToolContext",
    "ToolError",
    "ToolResult",
    "default_tools",
    "tool",
]

_HOMES = {
    "AsyncBench": "bench.asynchronous",
    "Bench": "bench",
    "BoardhandError": "errors",
    "Device": "bench",
    "default_tools": "tools",
}


def __getattr__(name: str) -> Any:
    """Loaded on first use, so that the service and the pytest plugin start without them."""
    if name not in __all__:
        raise AttributeError(f"module 'boardhand' has no attribute {name!r}")
    return getattr(import_module(f"boardhand.{_HOMES.get(name, 'toolkit')}"), name)
