"""From a provider's tool calls to its result messages. SDK objects and plain dicts are both taken."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from boardhand.toolkit import Dispatcher, ToolContext

Message = dict[str, Any]


async def answer_anthropic(
    dispatcher: "Dispatcher", message: Any, ctx: "ToolContext | None" = None
) -> list[Message]:
    """The user message that answers an assistant message's `tool_use` blocks; none if it has none."""
    calls = [block for block in _parts(message, "content") if block.get("type") == "tool_use"]
    results = await dispatcher.call_batch([(call["name"], call.get("input")) for call in calls], ctx)
    blocks = [
        {
            "type": "tool_result",
            "tool_use_id": call["id"],
            "content": result.output,
            "is_error": not result.success,
        }
        for call, result in zip(calls, results, strict=True)
    ]
    return [{"role": "user", "content": blocks}] if blocks else []


async def answer_openai(
    dispatcher: "Dispatcher", message: Any, ctx: "ToolContext | None" = None
) -> list[Message]:
    """The answers to a Chat Completions message's `tool_calls`, or to a response's `function_call` items."""
    items = _parts(message, "tool_calls", "output")
    calls = [item for item in items if item.get("function") or item.get("type") == "function_call"]
    functions = [call.get("function") or call for call in calls]
    results = await dispatcher.call_batch([(each["name"], each.get("arguments")) for each in functions], ctx)
    return [
        {"role": "tool", "tool_call_id": call["id"], "content": result.output}
        if call.get("function")
        else {"type": "function_call_output", "call_id": call["call_id"], "output": result.output}
        for call, result in zip(calls, results, strict=True)
    ]


async def answer_gemini(
    dispatcher: "Dispatcher", content: Any, ctx: "ToolContext | None" = None
) -> list[Message]:
    """The content that answers a candidate's `functionCall` parts; none if it has none."""
    calls = [
        call
        for part in _parts(content, "parts")
        if (call := part.get("functionCall") or part.get("function_call"))
    ]
    results = await dispatcher.call_batch([(call["name"], call.get("args")) for call in calls], ctx)
    parts = [
        {
            "functionResponse": {
                **({"id": call["id"]} if call.get("id") else {}),
                "name": call["name"],
                "response": {"output" if result.success else "error": result.output},
            }
        }
        for call, result in zip(calls, results, strict=True)
    ]
    return [{"role": "user", "parts": parts}] if parts else []


def _parts(message: Any, *keys: str) -> list[Mapping[str, Any]]:
    """The list under one of `keys`, or the list that was passed in place of the message."""
    parts: Iterable[Any] = message
    if not isinstance(message, list):
        fields = _plain(message)
        parts = next((fields[key] for key in keys if isinstance(fields.get(key), list)), [])
    return [_plain(part) for part in parts]


def _plain(value: Any) -> Any:
    return value if isinstance(value, Mapping) else value.model_dump()
