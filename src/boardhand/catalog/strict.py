"""Models for files that people write: an unknown key is an error that names the nearest known one."""

from pydantic import BaseModel, ConfigDict, ValidationError

from boardhand.toolkit.text import did_you_mean


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def explain(error: ValidationError, model: type[BaseModel]) -> str:
    schema = model.model_json_schema()
    keys = {key for part in (schema, *schema.get("$defs", {}).values()) for key in part.get("properties", ())}
    sentences = []
    for problem in error.errors():
        place = ".".join(map(str, problem["loc"]))
        if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            sentences.append(f"{place} is not a known key.{did_you_mean(str(problem['loc'][-1]), keys)}")
        else:
            sentences.append(f"{place}: {problem['msg'].removeprefix('Value error, ')}.".removeprefix(": "))
    return " ".join(sentences)
