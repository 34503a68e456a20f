"""Tools for pydantic-ai: `Agent(model, tools=pydantic_ai_tools(dispatcher))`."""

from typing import Any

from boardhand.errors import missing_extra
from boardhand.frontends.agents.formats import definitions
from boardhand.toolkit import Dispatcher, ToolContext

try:
    from pydantic_ai import Tool
    from pydantic_ai.exceptions import ToolFailed
except ModuleNotFoundError as error:
    raise missing_extra("frameworks", "The pydantic-ai adapter") from error


def pydantic_ai_tools(dispatcher: Dispatcher, ctx: ToolContext | None = None) -> list[Tool[Any]]:
    def adapt(name: str, description: str, input_schema: dict[str, Any]) -> Tool[Any]:
        async def call(**arguments: Any) -> str:
            result = await dispatcher.call(name, arguments, ctx)
            if not result.success:
                # Not ModelRetry: a board that times out twice must not end the whole run.
                raise ToolFailed(result.output)
            return result.output

        barrier = not dispatcher.tools[name].read_only
        return Tool.from_schema(call, name, description, input_schema, sequential=barrier)

    return [adapt(**each) for each in definitions(dispatcher, "anthropic", all_tools=True)]
