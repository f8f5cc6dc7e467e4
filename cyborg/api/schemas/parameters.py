"""Query parameters, as WSME types."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Final

import webob
from wsme import types as wtypes
from wsme.rest import args

from cyborg.api.versions import Version
from cyborg.objects import names
from cyborg.objects.errors import Invalid, quoted

MAX_INTEGER: Final = 2**31 - 1
MAX_LIST: Final = 1024


class Uuid(wtypes.UserType):
    basetype = wtypes.text
    name = "a UUID"

    def frombasetype(self, value: str) -> str:
        if (canonical := names.as_uuid(value)) is None:
            raise ValueError(value)
        return canonical


class Positive(wtypes.UserType):
    basetype = wtypes.text
    name = f"a whole number from 1 to {MAX_INTEGER}"

    def frombasetype(self, value: str) -> int:
        if not re.fullmatch(r"[0-9]{1,10}", value) or not 0 < int(value) <= MAX_INTEGER:
            raise ValueError(value)
        return int(value)


class NumberOrUuid(wtypes.UserType):
    basetype = wtypes.text
    name = "a deployable's number or UUID"

    def frombasetype(self, value: str) -> int | str:
        return names.as_uuid(value) or (0 if value == "0" else Positive().frombasetype(value))


class OneOf(wtypes.UserType):
    basetype = wtypes.text

    def __init__(self, choices: Iterable[str]) -> None:
        self.choices = {str(choice): choice for choice in choices}
        self.name = f"one of {', '.join(self.choices)}"

    def frombasetype(self, value: str) -> str:
        if value not in self.choices:
            raise ValueError(value)
        return self.choices[value]


class CommaList(wtypes.UserType):
    basetype = wtypes.text
    name = f"a comma-separated list of at most {MAX_LIST} items"

    def frombasetype(self, value: str) -> list[str]:
        if len(items := value.split(",")) > MAX_LIST:
            raise ValueError(value)
        return items


TEXT: Final = wtypes.text
REPEATED: Final = wtypes.ArrayType(wtypes.text)


@dataclass(frozen=True, slots=True)
class Parameter:
    type: Any
    since: Version = Version.BASE
    # For the OpenAPI document. A filter on the field of the same name needs none.
    about: str = ""


def added(wsme_type: Any, about: str = "") -> Parameter:
    return Parameter(wsme_type, Version.OWN_ADDITIONS, about)


PAGING: Final = {
    "limit": added(Positive(), "The most items on a page. Without it, the list is whole."),
    "marker": added(Uuid(), "The last item seen. 400 if it no longer exists."),
}


def convert(wsme_type: Any, name: str, value: str) -> Any:
    try:
        return args.from_param(wsme_type, value)
    except ValueError:
        raise Invalid(f"'{name}' must be {wsme_type.name}, not {quoted(value)}.") from None


def parse(request: webob.Request, known: Mapping[str, Parameter], version: Version) -> dict[str, Any]:
    try:
        # pecan's own request would turn the error into one of its own, and log a traceback.
        given = webob.Request(request.environ).GET.dict_of_lists()
    except UnicodeError:
        raise Invalid("The query string is not valid UTF-8.") from None
    parsed = {}
    for name, values in given.items():
        if name not in known:
            raise Invalid(f"Unknown query parameter {quoted(name)}.")
        if version < known[name].since:
            raise Invalid(f"The query parameter '{name}' needs microversion {known[name].since}.")
        if known[name].type is REPEATED:
            parsed[name] = values
        elif len(values) > 1:
            raise Invalid(f"The query parameter '{name}' is given more than once.")
        else:
            parsed[name] = convert(known[name].type, name, values[0])
    return parsed
