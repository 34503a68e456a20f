"""Models for files that people write: an unknown key is an error that names the nearest known one."""

import difflib
from collections.abc import Iterable

from pydantic import BaseModel, ConfigDict, ValidationError


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def suggest(word: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def explain(error: ValidationError, model: type[BaseModel]) -> str:
    schema = model.model_json_schema()
    keys = {key for part in (schema, *schema.get("$defs", {}).values()) for key in part.get("properties", ())}
    sentences = []
    for problem in error.errors():
        place = ".".join(map(str, problem["loc"]))
        if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            sentences.append(f"{place} is not a known key.{suggest(str(problem['loc'][-1]), keys)}")
        else:
            sentences.append(f"{place}: {problem['msg'].removeprefix('Value error, ')}.".removeprefix(": "))
    return " ".join(sentences)
