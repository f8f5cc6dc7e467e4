"""An OpenAPI document as Markdown. sphinxcontrib-openapi cannot render the lists of types that 3.1 has."""

from collections.abc import Iterable, Iterator
from typing import Any

from cyborg.api.openapi import errors
from cyborg.api.versions import MAXIMUM

Json = dict[str, Any]
_SHARED_REFUSALS = {
    int(status): answer["description"]
    for status, answer in errors.responses(MAXIMUM, errors.OF_ANY_ROUTE, errors.WITH_A_BODY).items()
}


def markdown(document: Json) -> str:
    return "\n\n".join(_paragraphs(document)) + "\n"


def _paragraphs(document: Json) -> Iterator[str]:
    yield document["info"]["description"]
    yield "Beside its own, a route below `/v2` may give these refusals:"
    yield _table(("Status", "Cause"), sorted(_SHARED_REFUSALS.items()))
    yield "## Routes"
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield f"### `{method.upper()} {path}`"
            yield from _operation(operation)
    yield "## Resources"
    for name, schema in sorted(document["components"]["schemas"].items()):
        yield f"### {name}"
        yield schema.get("description", "")
        yield _table(("Field", "Type", "Meaning"), _fields(schema))


def _operation(operation: Json) -> Iterator[str]:
    yield operation["summary"]
    yield operation.get("description", "")
    parameters = [one for one in operation.get("parameters", []) if "name" in one]
    yield _table(
        ("Parameter", "In", "Type", "Meaning"),
        ((f"`{one['name']}`", one["in"], _type(one["schema"]), one["description"]) for one in parameters),
    )
    if body := _json_of(operation.get("requestBody", {})):
        yield f"Body: {_type(body)}."
        yield _table(("Field", "Type", "Meaning"), dict.fromkeys(_fields(body)))
    yield _table(("Status", "Meaning"), _answers(operation["responses"]))


def _answers(responses: Json) -> Iterator[tuple[str, str]]:
    for status, answer in responses.items():
        if status.startswith("2") and (schema := _json_of(answer)):
            yield status, _type(schema)
        elif own := answer["description"].removeprefix(_SHARED_REFUSALS.get(int(status), "")):
            codes = ", ".join(f"`{code}`" for code in answer.get("x-codes", ()))
            yield status, f"{own} Codes: {codes}." if codes else own


def _json_of(part: Json) -> Json:
    return dict(part.get("content", {}).get("application/json", {}).get("schema", {}))


def _type(schema: Json) -> str:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if choices := _choices(schema):
        return " or ".join(dict.fromkeys(map(_type, choices)))
    if "const" in schema or "enum" in schema:
        return " or ".join(f"`{value}`" for value in schema.get("enum") or [schema["const"]])
    if item := _item(schema):
        return f"array of ({_type(item)})"
    if fields := schema.get("properties"):
        required = schema.get("required", [])
        members = (f"`{key}`{'' if key in required else '?'}: {_type(one)}" for key, one in fields.items())
        return f"{{{', '.join(members)}}}"
    if isinstance(values := schema.get("additionalProperties"), dict):
        return f"map to ({_type(values)})"
    kind = schema.get("type", "any")
    return kind if isinstance(kind, str) else " or ".join(kind)


def _fields(schema: Json) -> Iterator[tuple[str, str, str]]:
    """Those that are described, at any depth."""
    fields = schema.get("properties", {})
    # Every operation of a JSON patch has a `value`.
    where = "".join(f" of `{path}`" for path in fields.get("path", {}).get("enum", [])[:1])
    for key, field in fields.items():
        if about := field.get("description"):
            yield f"`{key}`{where}", _type(field), about
        yield from _fields(field)
    for part in (*_choices(schema), _item(schema), schema.get("additionalProperties")):
        if isinstance(part, dict):
            yield from _fields(part)


def _choices(schema: Json) -> list[Json]:
    return [*schema.get("anyOf", []), *schema.get("oneOf", [])]


def _item(schema: Json) -> Json | None:
    return schema.get("items") or next(iter(schema.get("prefixItems", [])), None)


def _table(headings: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> str:
    if not (rows := list(rows)):
        return ""
    lines = (headings, ("---",) * len(headings), *rows)
    return "\n".join("| " + " | ".join(" ".join(str(cell).split()) for cell in line) + " |" for line in lines)
