"""The attributes of WSME's complex types, with what the OpenAPI document says about them."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, Final, Self

from wsme import types as wtypes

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


class View(ComplexType):
    """An object in an answer."""

    @classmethod
    def at(cls, version: Version, /, **values: object) -> Self:
        """The object as that microversion shows it: the fields of later ones stay unset."""
        view = cls()
        view_type: type = cls
        for name in _names_at(view_type, version):
            setattr(view, name, values[name])
        return view


@cache
def _names_at(view_type: type, version: Version) -> list[str]:
    return [name for name, field in fields_of(view_type).items() if field.since <= version]


def text_field(about: str, **options: Any) -> Field:
    return Field(TEXT, about, **options)


def uuid_field(about: str, **options: Any) -> Field:
    return Field(TEXT, about, format="uuid", **options)


def choice_field(choices: Iterable[str], about: str, **options: Any) -> Field:
    values = [str(choice) for choice in choices]
    return Field(wtypes.Enum(TEXT, *values), about, enum=values, **options)
