"""Tools for the OpenAI Agents SDK: `Agent(name=..., tools=openai_agents_tools(dispatcher))`."""

from typing import Any

from boardhand.errors import missing_extra
from boardhand.frontends.agents.formats import definitions
from boardhand.frontends.agents.turns import InOrder
from boardhand.toolkit import Dispatcher, ToolContext

try:
    from agents import FunctionTool, Tool
except ModuleNotFoundError as error:
    raise missing_extra("frameworks", "The OpenAI Agents adapter") from error


def openai_agents_tools(dispatcher: Dispatcher, ctx: ToolContext | None = None) -> list[Tool]:
    in_order = InOrder(dispatcher, ctx)

    def adapt(name: str, description: str, parameters: dict[str, Any], strict: bool) -> Tool:
        async def call(_: object, arguments: str) -> str:
            return (await in_order.call(name, arguments)).output

        return FunctionTool(name, description, parameters, call, strict_json_schema=strict)

    return [adapt(**each["function"]) for each in definitions(dispatcher, "openai", all_tools=True)]
