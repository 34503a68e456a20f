"""The tool that finds the others."""

from typing import Any

from pydantic import Field

from boardhand.cancel import run_blocking
from boardhand.toolkit.context import ToolContext
from boardhand.toolkit.device_tool import DeviceTool, Params
from boardhand.toolkit.dispatch import Dispatcher
from boardhand.toolkit.results import MAX_RESULT_CHARS, ToolResult, compact_json

MAX_FOUND = 5
# The definitions stand twice in a result: in its text and in its data.
_ROOM_CHARS = MAX_RESULT_CHARS * 2 // 5


class SearchParams(Params):
    query: str = Field(min_length=1, max_length=500)
    """What you want to do, in a few words, or a tool's name."""


class SearchTools(DeviceTool[SearchParams]):
    name = "search_tools"
    description = "Find tools by words, and get the parameters of those that are listed by name only."
    read_only = True

    async def call(self, params: SearchParams, ctx: ToolContext) -> ToolResult:
        found = await run_blocking(lambda: self._best(params.query, ctx.dispatcher))
        ctx.dispatcher.revealed.update(definition["name"] for definition in found)
        if found:
            # Some hosts never list tools again, so the text holds all that a call needs.
            output = "\n".join(["These tools can be called now:", *map(compact_json, found)])
        else:
            output = (
                f"No tool matches. There are: {', '.join(tool.name for tool in ctx.dispatcher.allowed())}."
            )
        return ToolResult(output=output, data={"tools": found})

    def _best(self, query: str, dispatcher: Dispatcher) -> list[dict[str, Any]]:
        allowed = {tool.name for tool in dispatcher.allowed()} - {self.name}
        tools = [tool for tool in dispatcher.tools.search(query) if tool.name in allowed]
        found = [dispatcher.definition(tool) for tool in tools[:MAX_FOUND]]
        while len(found) > 1 and len(compact_json(found)) > _ROOM_CHARS:
            found.pop()
        return found
