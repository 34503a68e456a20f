"""Define tools, and run them for a model that is not fully trusted. Knows no hardware."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from boardhand.toolkit.builder import Tool as Tool
    from boardhand.toolkit.context import ApprovalRequest as ApprovalRequest
    from boardhand.toolkit.context import ToolContext as ToolContext
    from boardhand.toolkit.decorator import tool as tool
    from boardhand.toolkit.device_tool import DeviceTool as DeviceTool
    from boardhand.toolkit.device_tool import Params as Params
    from boardhand.toolkit.dispatch import Dispatcher as Dispatcher
    from boardhand.toolkit.policy import Policy as Policy
    from boardhand.toolkit.policy import PolicySettings as PolicySettings
    from boardhand.toolkit.registry import Registry as Registry
    from boardhand.toolkit.results import ToolError as ToolError
    from boardhand.toolkit.results import ToolResult as ToolResult
    from boardhand.toolkit.secrets import Secrets as Secrets
    from boardhand.toolkit.template import Template as Template
    from boardhand.toolkit.text import untrusted as untrusted

# Imported on first use: reading a bench file needs `policy` alone, and must stay quick.
_MODULES = {
    "ApprovalRequest": "context",
    "DeviceTool": "device_tool",
    "Dispatcher": "dispatch",
    "Params": "device_tool",
    "Policy": "policy",
    "PolicySettings": "policy",
    "Registry": "registry",
    "Secrets": "secrets",
    "Template": "template",
    "Tool": "builder",
    "ToolContext": "context",
    "ToolError": "results",
    "ToolResult": "results",
    "tool": "decorator",
    "untrusted": "text",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
