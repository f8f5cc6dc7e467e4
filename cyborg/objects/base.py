"""The base of every RPC argument and reply: a versioned object whose annotations declare its `fields`."""

import enum
import functools
import inspect
import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, dataclass_transform

from oslo_versionedobjects import base, fields

from cyborg.objects.errors import TooOld
from cyborg.objects.releases import CURRENT, Release, is_past

_SCALARS: "dict[type, type[fields.FieldType[Any]]]" = {
    str: fields.String,
    int: fields.Integer,
    float: fields.Float,
    bool: fields.Boolean,
}


@dataclass(frozen=True, slots=True)
class Since:
    """In `Annotated`: the message's version in which a field came. It has its default in earlier ones.

    Any other value cannot be sent to an earlier release, unless that can do without it.
    """

    version: str
    droppable: bool = False


class FieldTooNew(ValueError):
    """A back-port would lose the value of the field that this names."""


class _StrEnum(fields.Enum):
    """The library's own type would give plain strings."""

    def __init__(self, members: type[enum.StrEnum]) -> None:
        super().__init__([member.value for member in members])
        self._members = members

    def coerce(self, obj: Any, attr: str, value: Any) -> enum.StrEnum:
        return self._members(super().coerce(obj, attr, value))


def _field_type(hint: Any) -> "fields.FieldType[Any]":
    if isinstance(hint, typing.NewType):
        return _field_type(hint.__supertype__)
    if typing.get_origin(hint) is list:
        return fields.List(_field_type(typing.get_args(hint)[0]))
    if typing.get_origin(hint) is dict:
        return fields.Dict(_field_type(typing.get_args(hint)[1]))
    return _StrEnum(hint) if issubclass(hint, enum.StrEnum) else _SCALARS[hint]()


def _field(hint: Any) -> "fields.Field[Any]":
    if nullable := typing.get_origin(hint) in (types.UnionType, typing.Union):
        hint, _ = typing.get_args(hint)
    is_list = typing.get_origin(hint) is list
    item = typing.get_args(hint)[0] if is_list else hint
    if isinstance(item, type) and issubclass(item, Message):
        return (fields.ListOfObjectsField if is_list else fields.ObjectField)(
            item.obj_name(), nullable=nullable
        )
    return fields.Field(_field_type(hint), nullable=nullable)


def _plain(value: object) -> object:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, enum.StrEnum):
        return value.value
    return value.plain() if isinstance(value, Message) else value


_current_versions = functools.cache(base.obj_tree_get_versions)


@dataclass_transform(kw_only_default=True)
class Message(base.VersionedObject):
    """Plain data. Adding a field means raising `VERSION`, and a `Since`."""

    OBJ_PROJECT_NAMESPACE = "cyborg"
    OBJ_SERIAL_NAMESPACE = "cyborg_object"
    additions: ClassVar[dict[str, Since]]
    _defaults: ClassVar[dict[str, Any]]
    # The class of each field that holds other messages.
    _nested: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        hints = inspect.get_annotations(cls)
        cls._defaults = {name: vars(cls)[name] for name in hints if name in vars(cls)}
        cls.fields, cls.additions, cls._nested = {}, {}, {}
        for name, hint in hints.items():
            if hasattr(hint, "__metadata__"):
                hint, cls.additions[name] = typing.get_args(hint)
                if name not in cls._defaults or is_past(cls.additions[name].version, cls.VERSION):
                    raise TypeError(
                        f"{cls.__name__}.{name} needs a default, and the VERSION that it came in."
                    )
            cls.fields[name] = field = _field(hint)
            if isinstance(field, fields.ObjectField | fields.ListOfObjectsField):
                cls._nested[name] = base.VersionedObjectRegistry.obj_classes()[field.objname][0]
        base.VersionedObjectRegistry.register(cls)

    def __init__(self, **values: Any) -> None:
        super().__init__(**{**self._defaults, **values})

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            getattr(self, name) == getattr(other, name) for name in self.fields
        )

    def plain(self) -> dict[str, Any]:
        """A copy of its fields, for storing as JSON."""
        return {name: _plain(getattr(self, name)) for name in self.fields}

    @classmethod
    def from_plain(cls, data: Mapping[str, Any]) -> Self:
        """The reverse of `plain`. Unknown keys are ignored, since a later release may have stored them."""
        cls._check_complete(data)
        values = {name: data[name] for name in cls.fields if name in data}
        for name, nested in cls._nested.items():
            if isinstance(value := values.get(name), list):
                values[name] = [nested.from_plain(item) for item in value]
            elif isinstance(value, Mapping):
                values[name] = nested.from_plain(value)
        return cls(**values)

    def primitive_for(self, release: Release) -> dict[str, Any]:
        """As that release knows it. Raise TooOld if it lacks a field that matters."""
        if (manifest := self._older_versions_in(release)) is None:
            return self.obj_to_primitive()
        try:
            # The library keeps the manifest on each object meanwhile, and threads share messages.
            return self.obj_clone().obj_to_primitive(manifest[self.obj_name()], manifest)
        except FieldTooNew as field:
            raise TooOld(f"Release {release.number} does not know '{field}'.") from None

    def check_known_to(self, release: Release) -> None:
        """Raise TooOld if `primitive_for` would."""
        if self._older_versions_in(release):
            self.primitive_for(release)

    def obj_make_compatible(self, primitive: dict[str, Any], target_version: str) -> None:
        super().obj_make_compatible(primitive, target_version)
        for name, since in self.additions.items():
            if is_past(since.version, target_version):
                if getattr(self, name) != self._defaults[name] and not since.droppable:
                    raise FieldTooNew(name)
                del primitive[name]

    @classmethod
    def obj_from_primitive(cls, primitive: dict[str, Any], context: Any = None) -> Self:
        """The library leaves a missing field unset, and takes "12" for [1, 2] and "false" for True."""
        try:
            message = super().obj_from_primitive(primitive, context)
        except (ValueError, TypeError, AttributeError) as error:
            raise ValueError(f"{primitive['cyborg_object.name']}: {error}") from None
        data = primitive["cyborg_object.data"]
        message._check_complete(data)
        for name, value in data.items():
            if name in message.fields and name not in message._nested and getattr(message, name) != value:
                raise ValueError(f"{message.obj_name()}: {name} cannot be a {type(value).__name__}")
        # The library notes the sender's version, but defaults have filled in what that lacks.
        del message.VERSION
        return message

    def obj_what_changed(self) -> set[str]:
        # Messages are never saved field by field, and the list would make a report's digest vary.
        return set()

    @classmethod
    def _older_versions_in(cls, release: Release) -> dict[str, str] | None:
        """Of this message and those within it. None if that release has the same as we do."""
        current = _current_versions(cls.obj_name())
        versions = {name: release.objects.get(name, "1.0") for name in current}
        return None if release is CURRENT or versions == current else versions

    @classmethod
    def _check_complete(cls, data: Mapping[str, Any]) -> None:
        if missing := cls.fields.keys() - data.keys() - cls._defaults.keys():
            raise ValueError(f"{cls.obj_name()}: it lacks {', '.join(sorted(missing))}")
