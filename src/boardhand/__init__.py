"""Find a board, flash it, hear it boot, talk to it and learn why it crashed."""

from typing import TYPE_CHECKING

from boardhand import lazy

if TYPE_CHECKING:
    from boardhand.bench import Bench, Device
    from boardhand.bench.asynchronous import AsyncBench
    from boardhand.errors import BoardhandError
    from boardhand.toolkit import DeviceTool, Tool, ToolContext, ToolError, ToolResult, tool
    from boardhand.tools import default_tools
else:
    __getattr__ = lazy.exports(
        __name__,
        {
            "AsyncBench": "bench.asynchronous",
            "Bench": "bench",
            "BoardhandError": "errors",
            "Device": "bench",
            "DeviceTool": "toolkit",
            "Tool": "toolkit",
            "ToolContext": "toolkit",
            "ToolError": "toolkit",
            "ToolResult": "toolkit",
            "default_tools": "tools",
            "tool": "toolkit",
        },
    )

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
