"""The base of every RPC argument and reply: a versioned object declared like a dataclass."""

import enum
import inspect
import json
import types
import typing
from typing import Any, ClassVar, dataclass_transform

from oslo_versionedobjects import base, fields

_SCALARS: dict[type, type[fields.FieldType[Any]]] = {
    str: fields.String,
    int: fields.Integer,
    float: fields.Float,
    bool: fields.Boolean,
}


class _Member(fields.FieldType[enum.StrEnum]):
    def __init__(self, choices: type[enum.StrEnum]) -> None:
        super().__init__()
        self._choices = choices

    def coerce(self, obj: Any, attr: str, value: Any) -> enum.StrEnum:
        return self._choices(value)


def _field_type(hint: Any) -> fields.FieldType[Any]:
    if typing.get_origin(hint) is list:
        return fields.List(_field_type(typing.get_args(hint)[0]))
    if typing.get_origin(hint) is dict:
        return fields.Dict(_field_type(typing.get_args(hint)[1]))
    if issubclass(hint, Message):
        return fields.Object(hint.__name__)
    if issubclass(hint, enum.StrEnum):
        return _Member(hint)
    return _SCALARS[hint]()


def _field(hint: Any) -> fields.Field[Any]:
    if isinstance(hint, types.UnionType):
        return fields.Field(_field_type(typing.get_args(hint)[0]), nullable=True)
    return fields.Field(_field_type(hint))


@dataclass_transform(kw_only_default=True)
class Message(base.VersionedObject):
    """Plain data whose annotations are its fields. Changing them means raising `VERSION`."""

    OBJ_PROJECT_NAMESPACE = "cyborg"
    OBJ_SERIAL_NAMESPACE = "cyborg_object"
    _defaults: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        hints = inspect.get_annotations(cls)
        cls._defaults = {name: vars(cls)[name] for name in hints if name in vars(cls)}
        cls.fields = {name: _field(hint) for name, hint in hints.items()}
        base.VersionedObjectRegistry.register(cls)

    def __init__(self, **values: Any) -> None:
        super().__init__(**{**self._defaults, **values})

    def plain(self) -> dict[str, Any]:
        """Its fields, for storing as JSON."""
        values = {name: getattr(self, name) for name in self.fields}
        return typing.cast(dict[str, Any], json.loads(json.dumps(values, default=Message.plain)))

    def obj_what_changed(self) -> set[str]:
        # Messages are never saved field by field, so a list of changes would only lengthen them.
        return set()
