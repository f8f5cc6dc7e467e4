"""Reading a request's JSON body, and the checks that its parts share."""

import json
from collections.abc import Mapping
from typing import Any, Final, NoReturn

import webob

from cyborg.objects import names
from cyborg.objects.errors import Invalid, TooLarge, UnsupportedMediaType, quoted

Schema = Mapping[str, Any]

MAX_BYTES: Final = 128 * 1024
MAX_NESTING: Final = 8
MAX_NAME: Final = 255
MAX_LONG_TEXT: Final = 4096
_TOO_DEEP = f"The body may nest at most {MAX_NESTING} levels deep."


def receive(request: webob.Request) -> None:
    """Take the body off the connection, and keep it in the request."""
    too_large = TooLarge(f"The body may have at most {MAX_BYTES} bytes.")
    if (request.content_length or 0) > MAX_BYTES:
        raise too_large
    if (request.content_length or 0) < 0:
        raise Invalid("Content-Length is negative.")
    try:
        raw = request.body_file.read(MAX_BYTES + 1)
    except (OSError, ValueError):
        raise Invalid("The body is shorter than announced, or badly chunked.") from None
    if len(raw) > MAX_BYTES:
        raise too_large
    request.body = raw


def parse(request: webob.Request) -> Any:
    if not (raw := request.body):
        raise Invalid("The request needs a JSON body.")
    if request.content_type.lower() != "application/json":
        raise UnsupportedMediaType(f"The body must be application/json, not {quoted(request.content_type)}.")
    try:
        body = json.loads(
            raw.decode(json.detect_encoding(raw)), parse_constant=_refuse_constant, object_pairs_hook=_object
        )
    except RecursionError:
        raise Invalid(_TOO_DEEP) from None
    except json.JSONDecodeError as error:
        raise Invalid(f"The body is not valid JSON: {error}.") from None
    except UnicodeDecodeError:
        raise Invalid("The body is not valid UTF-8.") from None
    except ValueError:
        raise Invalid("The body has a number that is too long.") from None
    _check(body, MAX_NESTING)
    return body


def _refuse_constant(name: str) -> NoReturn:
    raise Invalid(f"The body is not valid JSON: it has {name}.")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise Invalid(f"The body has the key {quoted(key)} twice in one object.")
        members[key] = value
    return members


def _check(value: object, levels_left: int) -> None:
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            raise Invalid(f"{quoted(value)} is not Unicode text: it has half a surrogate pair.") from None
    elif isinstance(value, dict | list):
        if not levels_left:
            raise Invalid(_TOO_DEEP)
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            _check(item, levels_left - 1)


def an_object(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise Invalid(f"{what} must be a JSON object.")
    return value


def members(value: object, what: str, schema: Schema) -> dict[str, Any]:
    """Only the keys that the schema has, so that a handler cannot use one that is not documented."""
    given, known = an_object(value, what), schema["properties"]
    if schema.get("additionalProperties") is False:
        for key in given:
            if key not in known:
                raise Invalid(f"The key {quoted(key)} is unknown; the keys here are {', '.join(known)}.")
    return {key: given[key] for key in known if key in given}


def text(value: object, name: str, *, shortest: int = 1, longest: int = MAX_NAME) -> str:
    if not isinstance(value, str) or not shortest <= len(value) <= longest:
        raise Invalid(
            f"'{name}' must be a string of {shortest} to {longest} characters, not {quoted(value)}."
        )
    return value


def uuid(value: object, name: str) -> str:
    if (canonical := names.as_uuid(value)) is None:
        raise Invalid(f"'{name}' must be a UUID, not {quoted(value)}.")
    return canonical
