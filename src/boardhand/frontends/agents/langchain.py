"""Tools for LangChain: `create_agent(model, langchain_tools(dispatcher))`."""

import threading
from typing import Any

import anyio

from boardhand.errors import missing_extra
from boardhand.frontends.agents.formats import definitions
from boardhand.frontends.agents.turns import InOrder
from boardhand.toolkit import Dispatcher, ToolContext, ToolResult

try:
    from langchain_core.tools import BaseTool, StructuredTool, ToolException
except ModuleNotFoundError as error:
    raise missing_extra("frameworks", "The LangChain adapter") from error


def langchain_tools(dispatcher: Dispatcher, ctx: ToolContext | None = None) -> list[BaseTool]:
    """They serve `ainvoke` and `invoke` alike. A message's `artifact` is the result's data."""
    in_order = InOrder(dispatcher, ctx)
    one_at_a_time = threading.Lock()

    def adapt(name: str, description: str, input_schema: dict[str, Any]) -> BaseTool:
        async def call(**arguments: Any) -> tuple[str, object]:
            return _content_and_artifact(await in_order.call(name, arguments))

        def call_blocking(**arguments: Any) -> tuple[str, object]:
            with one_at_a_time:
                return _content_and_artifact(anyio.run(dispatcher.call, name, arguments, ctx))

        return StructuredTool(
            name=name,
            description=description,
            args_schema=input_schema,
            coroutine=call,
            func=call_blocking,
            response_format="content_and_artifact",
            handle_tool_error=True,
        )

    return [adapt(**each) for each in definitions(dispatcher, "anthropic", all_tools=True)]


def _content_and_artifact(result: ToolResult) -> tuple[str, object]:
    if not result.success:
        raise ToolException(result.output)
    return result.output, result.data
