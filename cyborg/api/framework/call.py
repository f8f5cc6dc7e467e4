"""What a handler is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

import webob
from oslo_config import cfg

from cyborg.api.auth.identity import Identity
from cyborg.api.backend import Backend
from cyborg.api.schemas.fields import View
from cyborg.api.schemas.parameters import PAGING
from cyborg.api.services.private_images import ImagePrivacy
from cyborg.api.versions import Version
from cyborg.db.listing import Page
from cyborg.objects.bitstreams import Bitstream
from cyborg.objects.commands import Caller
from cyborg.objects.errors import Invalid

# The key, in the WSGI environment, of the monotonic time at which the request reached this process.
ARRIVED = "cyborg.arrived"


def api_url(conf: cfg.ConfigOpts, request: webob.Request) -> str:
    """Where clients reach this API, without the version."""
    if public := conf.api.public_endpoint:
        return f"{public.rstrip('/')}/accelerator"
    try:
        return str(request.application_url)
    except UnicodeError:
        raise Invalid("The prefix that the proxy forwarded is not valid UTF-8.") from None


@dataclass(frozen=True)
class Call:
    """An authorised request, with its query parameters and its body checked."""

    backend: Backend
    request: webob.Request
    version: Version
    identity: Identity
    query: Mapping[str, Any]
    body: Any
    url: str

    @property
    def caller(self) -> Caller:
        return self.identity.caller

    @cached_property
    def privacy(self) -> ImagePrivacy:
        return ImagePrivacy(self.backend.queries, self.backend.bitstreams, self.identity)

    @property
    def arrived(self) -> float:
        return float(self.request.environ[ARRIVED])

    @cached_property
    def now(self) -> datetime:
        return self.backend.now()

    def images_named(self, key: str, value: str) -> list[Bitstream]:
        """Those of the caller's that one of a group's image keys may stand for."""
        return self.backend.bitstreams.named(self.identity, key, value)

    def page(self) -> Page:
        is_descending = self.query.get("sort_dir") == "desc"
        return Page(limit=self.query.get("limit"), marker=self.query.get("marker"), descending=is_descending)

    def filters(self, *apart_from: str) -> dict[str, Any]:
        return {
            name: value
            for name, value in self.query.items()
            if name not in (*PAGING, "sort_dir", *apart_from)
        }

    def collection(self, key: str, views: Sequence[View]) -> dict[str, object]:
        """A list's answer, with the link to the next page if this one is full."""
        if len(views) != self.query.get("limit"):
            return {key: views}
        query = [(name, value) for name, value in self.request.GET.items() if name != "marker"]
        query.append(("marker", views[-1].json["uuid"]))
        href = f"{self.url}{self.request.path_info}?{urlencode(query)}"
        return {key: views, "links": [{"rel": "next", "href": href}]}
