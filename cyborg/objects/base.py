"""The base of every RPC argument and reply: a versioned object declared like a dataclass.

The wire format is oslo.versionedobjects'. Its generic conversion is too slow for a host's report, so each
class works out once which of its fields need any.
"""

import enum
import functools
import inspect
import json
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Final, NamedTuple, Self, dataclass_transform

from oslo_versionedobjects import base, exception, fields

from cyborg.objects.errors import TooOld
from cyborg.objects.releases import CURRENT, Release, is_past

NAME: Final = "cyborg_object.name"
NAMESPACE: Final = "cyborg_object.namespace"
VERSION: Final = "cyborg_object.version"
DATA: Final = "cyborg_object.data"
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


class _Member(fields.FieldType):  # type: ignore[type-arg]
    def __init__(self, choices: type[enum.StrEnum]) -> None:
        super().__init__()
        self._choices = choices

    def coerce(self, obj: Any, attr: str, value: Any) -> enum.StrEnum:
        return self._choices(value)


class _Kind(NamedTuple):
    """How to treat the values of one type. Those that JSON carries as they are need no codec."""

    field_type: "fields.FieldType[Any]"
    coerce: Callable[[Any], Any]
    encode: Callable[[Any, Release], Any] | None = None
    decode: Callable[[Any], Any] | None = None


def _text(value: object) -> str:
    if isinstance(value, str | int | float):
        return str(value)
    raise ValueError(f"text is required, not {type(value).__name__}")


def _instance(cls: type, value: object) -> object:
    if isinstance(value, cls):
        return value
    raise ValueError(f"{cls.__name__} is required, not {type(value).__name__}")


def _list_of(item: _Kind) -> _Kind:
    def coerce(values: Any) -> list[Any]:
        if isinstance(values, str | dict):
            raise ValueError(f"a list is required, not {type(values).__name__}")
        return [*map(item.coerce, values)]

    encode, decode = item.encode, item.decode
    return _Kind(
        fields.List(item.field_type),
        coerce,
        (lambda values, release: [encode(one, release) for one in values]) if encode else None,
        (lambda values: [*map(decode, values)]) if decode else None,
    )


def _dict_of(item: _Kind) -> _Kind:
    coerce, encode, decode = item.coerce, item.encode, item.decode
    return _Kind(
        fields.Dict(item.field_type),
        lambda values: {_text(key): coerce(one) for key, one in values.items()},
        (lambda values, release: {k: encode(one, release) for k, one in values.items()}) if encode else None,
        (lambda values: {key: decode(one) for key, one in values.items()}) if decode else None,
    )


def _kind(hint: Any) -> _Kind:
    if typing.get_origin(hint) is list:
        return _list_of(_kind(typing.get_args(hint)[0]))
    if typing.get_origin(hint) is dict:
        return _dict_of(_kind(typing.get_args(hint)[1]))
    if issubclass(hint, Message):
        check = functools.partial(_instance, hint)
        return _Kind(fields.Object(hint.__name__), check, hint.encode, hint.decode)
    if issubclass(hint, enum.StrEnum):
        return _Kind(_Member(hint), hint, decode=hint)
    return _Kind(_SCALARS[hint](), _text if hint is str else hint)


def _is_message(hint: object) -> bool:
    return isinstance(hint, type) and issubclass(hint, Message)


@dataclass_transform(kw_only_default=True)
class Message(base.VersionedObject):
    """Plain data whose annotations are its fields. Adding one means raising `VERSION`, and a `Since`."""

    OBJ_PROJECT_NAMESPACE = "cyborg"
    OBJ_SERIAL_NAMESPACE = "cyborg_object"
    additions: ClassVar[dict[str, Since]]
    _defaults: ClassVar[dict[str, Any]]
    _kinds: ClassVar[dict[str, _Kind]]
    _encoders: ClassVar[list[tuple[str, Callable[[Any, Release], Any]]]]
    _decoders: ClassVar[list[tuple[str, Callable[[Any], Any]]]]
    _context = None
    _changed_fields = typing.cast(set[str], frozenset())

    def __init_subclass__(cls) -> None:
        hints = inspect.get_annotations(cls)
        cls._defaults = {name: vars(cls)[name] for name in hints if name in vars(cls)}
        cls.fields, cls._kinds, cls.additions = {}, {}, {}
        for name, hint in hints.items():
            if hasattr(hint, "__metadata__"):
                hint, cls.additions[name] = typing.get_args(hint)
                if name not in cls._defaults or is_past(cls.additions[name].version, cls.VERSION):
                    raise TypeError(
                        f"{cls.__name__}.{name} needs a default, and the VERSION that it came in."
                    )
            is_nullable = isinstance(hint, types.UnionType)
            cls._kinds[name] = kind = _kind(typing.get_args(hint)[0] if is_nullable else hint)
            cls.fields[name] = fields.Field(kind.field_type, nullable=is_nullable)
        cls._encoders = [(name, kind.encode) for name, kind in cls._kinds.items() if kind.encode]
        cls._decoders = [(name, kind.decode) for name, kind in cls._kinds.items() if kind.decode]
        base.VersionedObjectRegistry.register(cls)
        for name in hints:
            # The registry has made it a property, which is slow to read.
            delattr(cls, name)

    def __init__(self, **values: Any) -> None:
        """Unknown names are ignored, since a later release may have stored them."""
        given = {**self._defaults, **values}
        self.__dict__.update(
            {name: self._coerced(name, given[name]) for name in self._kinds if name in given}
        )

    def __setattr__(self, name: str, value: Any) -> None:
        self.__dict__[name] = self._coerced(name, value) if name in self._kinds else value

    def encode(self, release: Release = CURRENT) -> dict[str, Any]:
        """As that release knows it. The result shares lists and dictionaries with the message."""
        cls, values = type(self), self.__dict__
        data = {name: values[name] for name in cls._kinds}
        version = release.objects.get(cls.__name__, "1.0")
        if version != cls.VERSION:
            cls._backport(data, version, release)
        for name, encode in cls._encoders:
            if (value := data.get(name)) is not None:
                data[name] = encode(value, release)
        return {NAME: cls.__name__, NAMESPACE: "cyborg", VERSION: version, DATA: data}

    @classmethod
    def decode(cls, primitive: dict[str, Any]) -> Self:
        """It takes over the primitive's lists and dictionaries."""
        if primitive[NAME] != cls.__name__:
            raise exception.UnsupportedObjectError(objtype=primitive[NAME])
        if (version := primitive[VERSION]) != cls.VERSION and is_past(version, cls.VERSION):
            raise exception.IncompatibleObjectVersion(
                objname=cls.__name__, objver=version, supported=cls.VERSION
            )
        data = dict(primitive[DATA])
        for name, decode in cls._decoders:
            if (value := data.get(name)) is not None:
                data[name] = decode(value)
        if data.keys() != cls._kinds.keys():
            return cls(**data)
        message = cls.__new__(cls)
        message.__dict__.update(data)
        return message

    def plain(self) -> dict[str, Any]:
        """Its fields, for storing as JSON."""
        values = {name: getattr(self, name) for name in self.fields}
        return typing.cast(dict[str, Any], json.loads(json.dumps(values, default=Message.plain)))

    @classmethod
    def from_plain(cls, data: dict[str, Any]) -> Self:
        """The reverse of `plain`."""
        values = dict(data)
        for name, hint in typing.get_type_hints(cls).items():
            nested = next((one for one in (hint, *typing.get_args(hint)) if _is_message(one)), None)
            if nested and values.get(name) is not None:
                values[name] = nested.from_plain(values[name])
        return cls(**values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Message) and type(other) is type(self) and other.plain() == self.plain()

    def obj_attr_is_set(self, attrname: str) -> bool:
        return attrname in self.__dict__

    def obj_what_changed(self) -> set[str]:
        # Messages are never saved field by field, so a list of changes would only lengthen them.
        return set()

    @classmethod
    def _coerced(cls, name: str, value: Any) -> Any:
        try:
            if value is not None:
                return cls._kinds[name].coerce(value)
            if cls.fields[name].nullable:
                return None
            raise ValueError("it cannot be None")
        except (ValueError, TypeError, AttributeError) as error:
            raise ValueError(f"{cls.__name__}.{name}: {error}") from None

    @classmethod
    def _backport(cls, data: dict[str, Any], version: str, release: Release) -> None:
        for name, since in cls.additions.items():
            if not is_past(since.version, version):
                continue
            if data.pop(name) != cls._defaults[name] and not since.droppable:
                raise TooOld(f"Release {release.number} does not know '{name}'.")
