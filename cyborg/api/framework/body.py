"""Receiving a request's body, and parsing it as JSON within limits."""

import json
from functools import cached_property
from typing import Any, Final, NoReturn

import webob
from webob.multidict import NoVars

from cyborg.common.strict_json import RepeatedKey, without_repeats
from cyborg.objects.errors import Invalid, TooLarge, UnsupportedMediaType, quoted

MAX_BYTES: Final = 128 * 1024
MAX_NESTING: Final = 8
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


class JsonRequest(webob.Request):
    """The class of pecan's requests: a body is never a form, and it is parsed once, within our limits."""

    POST = NoVars("This API takes no forms.")

    @cached_property
    def json(self) -> Any:
        """Raises ValueError, as pecan expects, since a route that takes no body ignores a bad one."""
        try:
            document = json.loads(
                self.body, parse_constant=_refuse_constant, object_pairs_hook=without_repeats
            )
        except RecursionError:
            raise _BadJson(_TOO_DEEP) from None
        except RepeatedKey as error:
            raise _BadJson(f"The body has the key {quoted(error.key)} twice in one object.") from None
        except json.JSONDecodeError as error:
            raise _BadJson(f"The body is not valid JSON: {error}.") from None
        except UnicodeDecodeError:
            raise _BadJson("The body is not valid UTF-8.") from None
        _check(document, MAX_NESTING)
        return document

    def document(self) -> Any:
        """The body of a route that needs one."""
        if not self.body:
            raise Invalid("The request needs a JSON body.")
        if self.content_type.lower() != "application/json":
            raise UnsupportedMediaType(f"The body must be application/json, not {quoted(self.content_type)}.")
        try:
            return self.json
        except _BadJson as error:
            raise Invalid(str(error)) from None
        except ValueError:
            raise Invalid("The body has a number that is too long.") from None


class _BadJson(ValueError):
    """Its text is for the caller."""


def _refuse_constant(name: str) -> NoReturn:
    raise _BadJson(f"The body is not valid JSON: it has {name}.")


def _check(value: object, levels_left: int) -> None:
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            raise _BadJson(f"{quoted(value)} is not Unicode text: it has half a surrogate pair.") from None
    elif isinstance(value, dict | list):
        if not levels_left:
            raise _BadJson(_TOO_DEEP)
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            _check(item, levels_left - 1)
