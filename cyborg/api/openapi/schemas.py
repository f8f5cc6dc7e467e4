"""JSON Schemas of WSME types, as one microversion has them."""

import inspect
from collections.abc import Mapping
from typing import Any

from wsme import types as wtypes

from cyborg.api.framework.body import Schema
from cyborg.api.schemas import bodies, parameters, resources
from cyborg.api.versions import Version

_PLAIN_TYPES = {str: "string", int: "integer", bool: "boolean", dict: "object"}
_SINCE = "x-since"


def closed(properties: Schema, optional: Schema | None = None) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": {**properties, **(optional or {})},
        "required": list(properties),
        "additionalProperties": False,
    }


def marked(part: Schema, since: Version) -> dict[str, Any]:
    """With the microversion that brought it, for both programs and people."""
    if since is Version.BASE:
        return dict(part)
    description = f"{part.get('description', '')} New in {since}.".lstrip()
    return {**part, "description": description, _SINCE: str(since)}


def at_version(part: Any, version: Version) -> Any:
    """Without what has an `x-since` later than the version."""

    def is_there(child: object) -> bool:
        return not isinstance(child, Mapping) or child.get(_SINCE, Version.BASE) <= version

    if isinstance(part, list):
        return [at_version(child, version) for child in part if is_there(child)]
    if not isinstance(part, Mapping):
        return part
    kept = {
        key: at_version(child, version) for key, child in part.items() if key != _SINCE and is_there(child)
    }
    return marked(kept, part.get(_SINCE, Version.BASE))


def of_parameter(wsme_type: Any) -> Schema:
    match wsme_type:
        case parameters.Uuid():
            return bodies.UUID
        case parameters.Positive():
            return {"type": "integer", "minimum": 1, "maximum": parameters.MAX_INTEGER}
        case parameters.NumberOrUuid():
            return bodies.DEPLOYABLE_ID
        case parameters.OneOf():
            return {"type": "string", "enum": list(wsme_type.choices)}
        case parameters.CommaList():
            return {"type": "string", "description": f"{wsme_type.name.capitalize()}."}
        case wtypes.ArrayType():
            return {"type": "array", "items": of_parameter(wsme_type.item_type)}
    return {"type": _PLAIN_TYPES[wsme_type]}


class Components:
    """Turns the types of answers into schemas, and keeps those that have a name."""

    def __init__(self, version: Version) -> None:
        self._version = version
        self.schemas: dict[str, Schema] = {}

    def of(self, datatype: Any) -> dict[str, Any]:
        match datatype:
            case dict():
                return closed({key: self.of(member) for key, member in datatype.items()})
            case [item] | wtypes.ArrayType(item_type=item):
                return {"type": "array", "items": self.of(item)}
            case wtypes.DictType():
                return {"type": "object", "additionalProperties": self.of(datatype.value_type)}
            case resources.Date():
                return {"type": "string", "format": "date-time"}
            case resources.Scalar():
                return {"type": ["string", "number", "boolean", "null"]}
        if not wtypes.iscomplex(datatype):
            return {"type": _PLAIN_TYPES[datatype]}
        fields = {
            field.name: self._of_field(field)
            for field in wtypes.list_attributes(datatype)
            if field.since <= self._version
        }
        self.schemas[datatype.__name__] = {"description": inspect.getdoc(datatype) or "", **closed(fields)}
        return {"$ref": f"#/components/schemas/{datatype.__name__}"}

    def _of_field(self, field: resources.Field) -> Schema:
        schema = {**self.of(field.datatype), **field.keywords}
        if field.null and ("enum" in schema or "$ref" in schema):
            schema = {"anyOf": [schema, {"type": "null"}]}
        elif field.null:
            schema["type"] = [schema["type"], "null"]
        return marked({"description": field.about, **at_version(schema, self._version)}, field.since)
