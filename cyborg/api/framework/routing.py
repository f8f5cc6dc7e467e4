"""Declaring pecan controllers.

pecan finds a controller by object dispatch: each segment of the path is an attribute. Each path is one of
its generic controllers, with a handler for each HTTP method.
"""

import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import pecan
import webob
from pecan.routing import lookup_controller
from wsme import types as wtypes
from wsme.rest.json import tojson

from cyborg.api import versions
from cyborg.api.framework.body import JsonRequest
from cyborg.api.framework.call import Call, api_url
from cyborg.api.schemas import containers, parameters
from cyborg.api.schemas.parameters import Parameter
from cyborg.api.schemas.scalars import Strict
from cyborg.api.versions import Version
from cyborg.objects import names
from cyborg.objects.errors import CyborgError, NotFound, WrongMethod, quoted

JSON = "application/json"
Handler = Callable[[Any, Call], object]
Errors = Mapping[type[CyborgError], str]


def self_explanatory(*errors: type[CyborgError]) -> dict[type[CyborgError], str]:
    """Errors whose docstrings say when a route raises them."""
    return {error: inspect.getdoc(error) or "" for error in errors}


@dataclass(frozen=True, slots=True)
class Route:
    """One method on one path. The OpenAPI document is made from these, and from the handlers' docstrings."""

    method: str
    rule: str
    handler: Handler
    status: int = 200
    query: Mapping[str, Parameter] = field(default_factory=dict)
    takes: Strict | None = None
    # From this version a body is optional; before it, one is ignored.
    may_have_body: Version | None = None
    since: Version = Version.BASE
    # A WSME type, or an object of them, as in {"devices": [Device]}. None: the answer is empty.
    returns: object = None
    # When each is raised. The errors that any route can give need no entry.
    errors: Errors = field(default_factory=dict)
    # If this method reads the id in its path otherwise than the path's name says: how, as a key of SEGMENTS.
    segment_meaning: str = ""
    # Below /v2, with a placeholder in braces for each id. `routes_below` fills it in.
    path: str = ""

    @property
    def has_body(self) -> bool:
        return self.takes is not None and self.may_have_body is None

    def has_path(self, path: str) -> bool:
        own, given = f"/v2{self.path}".split("/"), path.split("/")
        return len(own) == len(given) and all(
            wanted.startswith("{") or wanted == segment for wanted, segment in zip(own, given, strict=True)
        )

    def reads_body(self, version: Version) -> bool:
        return self.takes is not None and version >= (self.may_have_body or Version.BASE)


def expose(method: str, rule: str, *, beside: Any = None, **declared: Any) -> Callable[[Handler], Any]:
    """Expose a handler, which cannot be done without a policy rule. `declared` are the fields of Route.

    The handler's name is the last segment of its path, or `index` for the controller's own path. A further
    HTTP method on a path names the first handler in `beside`.
    """

    def decorate(handler: Handler) -> Any:
        route = Route(method, rule, handler, **declared)

        def serve(self: object, request: JsonRequest, response: webob.Response) -> webob.Response:
            return _answer(route.returns, handler(self, _call(route, request)), route.status)

        vars(serve)["route"] = route
        path = _add_method(beside or _generic_controller(), method, serve)
        return serve if beside else path

    return decorate


def expose_public(returns: type) -> Callable[[Callable[[Any, str, Version], object]], Any]:
    """Expose a version document. Its handler is given the API's URL and its highest microversion."""

    def decorate(handler: Callable[[Any, str, Version], object]) -> Any:
        def serve(self: object, request: JsonRequest, response: webob.Response) -> webob.Response:
            conf = request.context["backend"].conf
            return _answer(returns, handler(self, api_url(conf, request), versions.offered(conf)), 200)

        return _add_method(_generic_controller(), "GET", serve)

    return decorate


def _generic_controller() -> Any:
    """A path that has no methods yet. pecan calls it for each method that gets no handler."""

    @pecan.expose(generic=True, content_type=JSON)
    def path(self: object, request: JsonRequest, response: webob.Response) -> None:
        request.context["headers"]["Allow"] = ", ".join(sorted(path.methods))
        raise WrongMethod(f"The method {quoted(request.method)} is not allowed here.")

    path.methods = {}
    return path


def _add_method(path: Any, method: str, serve: Callable[..., webob.Response]) -> Any:
    path.methods[method] = path.when(method=method, content_type=JSON)(serve)
    return path


def _call(route: Route, request: JsonRequest) -> Call:
    backend, version = request.context["backend"], request.context["version"]
    query = parameters.parse(request.GET.dict_of_lists(), route.query, version)
    body = None
    if route.takes and (route.has_body or (route.reads_body(version) and request.body)):
        body = containers.read(route.takes, request.document(), version)
    url = api_url(backend.conf, request)
    return Call(backend, request, version, request.context["identity"], query, body, url)


def _answer(returns: object, result: Any, status: int) -> webob.Response:
    if returns is None:
        return webob.Response(status=status, headerlist=[], body=b"")
    if isinstance(returns, dict):
        types = {key: wtypes.registry.resolve_type(member) for key, member in returns.items()}
        document = result | {key: tojson(datatype, result[key]) for key, datatype in types.items()}
    else:
        document = tojson(returns, result)
    content = json.dumps(document, check_circular=False).encode()
    return webob.Response(content, status=status, content_type=JSON)


class Controller:
    """Its exposed handlers, and its attributes that are controllers, are the paths below it."""


class Member(Controller):
    """The controller of one item of a collection."""

    # What the OpenAPI document calls the segment that names it.
    placeholder: ClassVar[str] = "uuid"

    def __init__(self, key: str) -> None:
        self.key = key

    def uuid_of(self, noun: str) -> str:
        """For the routes that answer a malformed UUID with 404."""
        if (uuid := names.as_uuid(self.key)) is None:
            raise NotFound(f"There is no {noun} {quoted(self.key)}.")
        return uuid


class Collection(Controller):
    """A controller below which the next segment of a path is an id."""

    member: ClassVar[type[Member]]

    def member_named(self, key: str) -> Member:
        return self.member(key)

    @pecan.expose()
    def _route(self, segments: list[str], request: JsonRequest) -> tuple[object, list[str]]:
        """pecan's `_lookup` comes only after the attributes, and so would miss a profile named `index`."""
        found: tuple[object, list[str]] = lookup_controller(
            self.member_named(segments[0]), segments[1:], request
        )
        return found


def routes_below(controller: Controller, path: str = "") -> Iterator[Route]:
    """The routes that pecan can reach from a controller, with their paths."""
    for name in vars(type(controller)):
        child, below = getattr(controller, name), path if name == "index" else f"{path}/{name}"
        if isinstance(child, Controller):
            yield from routes_below(child, below)
        for serve in getattr(child, "methods", {}).values():
            if route := getattr(serve, "route", None):
                yield replace(route, path=below)
    if isinstance(controller, Collection):
        yield from routes_below(controller.member_named(""), f"{path}/{{{controller.member.placeholder}}}")
