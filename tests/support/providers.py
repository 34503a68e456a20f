"""The rules by which model providers refuse a tool definition."""

import jsonschema
import mcp.types

GEMINI_KEYWORDS = {
    *(
        "type",
        "format",
        "description",
        "nullable",
        "enum",
        "default",
        "anyOf",
        "pattern",
        "properties",
        "required",
    ),
    *("items", "minItems", "maxItems", "minimum", "maximum", "minLength", "maxLength"),
}


def check_definition(format, definition):
    if format == "mcp":
        assert mcp.types.Tool.model_validate(definition).input_schema["type"] == "object"
    elif format == "anthropic":
        assert definition.keys() == {"name", "description", "input_schema"}
        _check_root(definition["input_schema"])
    elif format == "openai":
        function = definition["function"]
        _check_root(function["parameters"])
        for part in _parts(function["parameters"]) if function["strict"] else ():
            assert "default" not in part
            assert "type" in part or "anyOf" in part
            if "properties" in part:
                assert part["additionalProperties"] is False
                assert part["required"] == list(part["properties"])
    else:
        for part in _parts(definition["parameters"]) if "parameters" in definition else ():
            assert part.keys() <= GEMINI_KEYWORDS
            assert "anyOf" in part or part["type"] in (
                "object",
                "array",
                "string",
                "integer",
                "number",
                "boolean",
            )
            assert part.get("type") != "object" or part["properties"]
            assert all(isinstance(choice, str) for choice in part.get("enum", ()))


def _check_root(schema):
    jsonschema.Draft202012Validator.check_schema(schema)
    assert schema["type"] == "object"
    assert not schema.keys() & {"anyOf", "oneOf", "allOf"}


def _parts(schema):
    yield schema
    for part in (
        *schema.get("properties", {}).values(),
        *schema.get("anyOf", ()),
        *filter(None, [schema.get("items")]),
    ):
        yield from _parts(part)
