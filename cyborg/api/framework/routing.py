"""Routes, and what their handlers are given."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import urlencode

import webob

from cyborg.api.backend import Backend
from cyborg.api.framework.body import Schema
from cyborg.api.schemas.parameters import PAGING, Parameter
from cyborg.api.versions import Version
from cyborg.db.listing import Page
from cyborg.objects.commands import Caller
from cyborg.objects.errors import CyborgError, Invalid

H = TypeVar("H", bound=Callable[..., object])
Errors = Mapping[type[CyborgError], str]


def api_url(backend: Backend, request: webob.Request) -> str:
    """Where clients reach this API, without the version."""
    public = backend.conf.api.public_endpoint
    if public:
        return f"{public.rstrip('/')}/accelerator"
    try:
        return str(webob.Request(request.environ).application_url)
    except UnicodeError:
        raise Invalid("The prefix that the proxy forwarded is not valid UTF-8.") from None


@dataclass(frozen=True, slots=True)
class Call:
    """An authorised request."""

    backend: Backend
    request: webob.Request
    version: Version
    caller: Caller
    query: Mapping[str, Any]
    body: Any
    url: str

    def page(self) -> Page:
        return Page(limit=self.query.get("limit"), marker=self.query.get("marker"))

    def filters(self, *apart_from: str) -> dict[str, Any]:
        return {name: value for name, value in self.query.items() if name not in (*PAGING, *apart_from)}

    def collection(self, key: str, views: Sequence[Any]) -> dict[str, object]:
        """A list's reply, with the link to the next page if this one is full."""
        if len(views) != self.query.get("limit"):
            return {key: views}
        query = [(name, value) for name, value in self.request.GET.items() if name != "marker"]
        href = f"{self.url}{self.request.path_info}?{urlencode([*query, ('marker', views[-1].uuid)])}"
        return {key: views, "links": [{"rel": "next", "href": href}]}


@dataclass(frozen=True, slots=True)
class Route:
    """The OpenAPI document is made from these, and from the handlers' docstrings."""

    method: str
    # Below /v2. The segments in braces are passed to the handler.
    path: str
    rule: str
    handler: Callable[..., object]
    status: int
    query: Mapping[str, Parameter]
    takes: Schema | None
    # From this version a body is optional; before it, one is ignored.
    may_have_body: Version | None
    since: Version
    # A type of resources.py, or an object of them, as in {"devices": [Device]}. None: the answer is empty.
    returns: object
    # When each is raised. The errors that any route can give need no entry.
    errors: Errors

    @property
    def has_body(self) -> bool:
        return self.takes is not None and self.may_have_body is None

    def match(self, segments: Sequence[str]) -> list[str] | None:
        pattern = self.path.split("/")[1:]
        if len(pattern) != len(segments):
            return None
        pairs = list(zip(pattern, segments, strict=True))
        if any(not part.startswith("{") and part != segment for part, segment in pairs):
            return None
        return [segment for part, segment in pairs if part.startswith("{")]


@dataclass
class Routes:
    """A route cannot be declared without its policy rule."""

    _routes: list[Route] = field(default_factory=list)

    def __iter__(self) -> Iterator[Route]:
        return iter(self._routes)

    def add(
        self,
        method_and_path: str,
        rule: str,
        *,
        status: int = 200,
        query: Mapping[str, Parameter] | None = None,
        takes: Schema | None = None,
        may_have_body: Version | None = None,
        since: Version = Version.BASE,
        returns: object = None,
        errors: Errors | None = None,
    ) -> Callable[[H], H]:
        method, path = method_and_path.split()

        def register(handler: H) -> H:
            self._routes.append(
                Route(
                    method,
                    path,
                    rule,
                    handler,
                    status,
                    query or {},
                    takes,
                    may_have_body,
                    since,
                    returns,
                    errors or {},
                )
            )
            return handler

        return register
