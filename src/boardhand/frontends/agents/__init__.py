"""Our tools in model providers' own formats. The adapters for agent frameworks are modules beside this."""

from boardhand.frontends.agents.formats import FORMATS, definitions, tool_definitions
from boardhand.frontends.agents.messages import answer_anthropic, answer_gemini, answer_openai

__all__ = ["FORMATS", "answer_anthropic", "answer_gemini", "answer_openai", "definitions", "tool_definitions"]
