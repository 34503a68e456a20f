"""Find a board, flash it, hear it boot, talk to it and learn why it crashed."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from boardhand.bench import Bench, Device
    from boardhand.bench.asynchronous import AsyncBench
    from boardhand.errors import BoardhandError
    from boardhand.toolkit import DeviceTool, Tool, ToolContext, ToolError, ToolResult, tool
    from boardhand.tools import default_tools
else:
    _HOMES = {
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
    }

    def __getattr__(name):
        # Not at the top: every pytest run imports this package, for the plugin.
        from boardhand.lazy import exports

        return exports(__name__, _HOMES)(name)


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
