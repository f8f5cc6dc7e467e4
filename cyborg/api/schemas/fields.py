"""The attributes of WSME's complex types, with what the OpenAPI document says about them."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import cache
from typing import Any, Final, Self, cast

from wsme import types as wtypes
from wsme.rest.json import tojson

from cyborg.api.versions import Version

Schema = Mapping[str, Any]
TEXT: Final = wtypes.text
# The JSON Schema keyword that marks a part of a later microversion.
SINCE: Final = "x-since"


class Field(wtypes.wsattr):
    """An attribute that exists from `since` on. `keywords` are JSON Schema's."""

    def __init__(
        self,
        datatype: Any,
        about: str,
        *,
        null: bool = False,
        since: Version = Version.BASE,
        mandatory: bool = False,
        default: object = wtypes.Unset,
        **keywords: Any,
    ) -> None:
        super().__init__(datatype, mandatory=mandatory, default=default)
        # WSME would do this at the first use, and two threads at once would break it.
        self.datatype = wtypes.registry.resolve_type(datatype)
        self.about, self.null, self.since, self.keywords = about, null, since, keywords

    def described(self, type_schema: Schema) -> dict[str, Any]:
        """Its JSON Schema, given that of its type."""
        schema = {**type_schema, **self.keywords}
        if self.null:
            schema = or_null(schema)
        return {**schema, "description": self.about, SINCE: self.since}


def or_null(schema: Schema) -> dict[str, Any]:
    if "type" in schema and "enum" not in schema:
        return {**schema, "type": [schema["type"], "null"]}
    return {"anyOf": [schema, {"type": "null"}]}


def fields_of(complex_type: type) -> dict[str, Field]:
    return {field.name: field for field in wtypes.list_attributes(complex_type)}


class ComplexType(wtypes.Base):
    def __init_subclass__(cls) -> None:
        # Without it, WSME parses the source of each class and its bases at start-up, to find this order.
        members = (member for base in cls.__mro__ for member in vars(base).items())
        cls._wsme_attr_order = list(dict.fromkeys(name for name, one in members if isinstance(one, Field)))


class Date(wtypes.UserType):
    basetype = TEXT
    name = "date"

    def schema(self) -> dict[str, Any]:
        return {"type": "string", "format": "date-time"}

    def tobasetype(self, value: datetime) -> str:
        return f"{value.isoformat(timespec='seconds')}+00:00"


class Json(wtypes.UserType):
    """A value that is JSON already, in a shape that WSME's types cannot say or would be slow to copy."""

    basetype = TEXT
    name = "json"

    def __init__(self, **schema: Any) -> None:
        self._schema = schema

    def schema(self) -> dict[str, Any]:
        return self._schema


class View(ComplexType):
    """An object in an answer."""

    json: dict[str, Any]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        tojson.when_object(cls)(lambda datatype, view: view and view.json)

    @classmethod
    def at(cls, version: Version, /, **values: object) -> Self:
        """The object as that microversion shows it, without the fields of later ones.

        WSME converts the dates and the nested objects. Having it copy each string and number too would
        double the time of a long list.
        """
        view, view_type = cls(), cast(type, cls)
        view.json = {
            name: tojson(datatype, values[name]) if datatype else values[name]
            for name, datatype in _types_to_convert(view_type, version)
        }
        return view


@cache
def _types_to_convert(view_type: type, version: Version) -> list[tuple[str, Any]]:
    """Each field's name, with its type unless its values are JSON already."""
    fields = (one for one in fields_of(view_type).values() if one.since <= version)
    return [(one.name, None if _is_json(one.datatype) else one.datatype) for one in fields]


def _is_json(datatype: Any) -> bool:
    if wtypes.isarray(datatype):
        return _is_json(datatype.item_type)
    if wtypes.isdict(datatype):
        return _is_json(datatype.value_type)
    return datatype in (TEXT, int, float, bool) or isinstance(datatype, Json | wtypes.Enum)


def date_field(about: str, **options: Any) -> Field:
    return Field(Date(), about, **options)


def text_field(about: str, **options: Any) -> Field:
    return Field(TEXT, about, **options)


def uuid_field(about: str, **options: Any) -> Field:
    return Field(TEXT, about, format="uuid", **options)


def choice_field(choices: Iterable[str], about: str, **options: Any) -> Field:
    values = [str(choice) for choice in choices]
    return Field(wtypes.Enum(TEXT, *values), about, enum=values, **options)
