"""One spelling for each path, and a bounded body, before anything else looks at a request."""

import time
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import webob
from oslo_middleware import request_id

from cyborg.api import versions
from cyborg.api.framework import body, faults
from cyborg.api.framework.call import ARRIVED
from cyborg.objects.errors import CyborgError, Invalid


class Mount:
    """Accepts a leading /accelerator, a missing /v2, a trailing slash and a .json suffix."""

    def __init__(self, api: WSGIApplication, healthcheck: WSGIApplication, maximum: versions.Version) -> None:
        self._api = api
        self._healthcheck = healthcheck
        self._maximum = maximum

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        environ[ARRIVED] = time.monotonic()
        request = webob.Request(environ)
        try:
            # Before the token check: after a refusal, the server would read a body of any size.
            body.receive(request)
            app = self._choose(environ)
        except CyborgError as error:
            version = versions.for_errors(request.headers.get(versions.HEADER, ""), self._maximum)
            app = request_id.RequestId(faults.response(error, version))
        return app(environ, start_response)

    def _choose(self, environ: WSGIEnvironment) -> WSGIApplication:
        path = environ.get("PATH_INFO", "")
        try:
            path.encode("latin-1").decode()
        except UnicodeError:
            raise Invalid("The path is not valid UTF-8.") from None
        segments = [segment for segment in path.rstrip("/").removesuffix(".json").split("/") if segment]
        if segments[:1] == ["accelerator"]:
            environ["SCRIPT_NAME"] = f"{environ.get('SCRIPT_NAME', '')}/{segments.pop(0)}"
        if segments == ["healthcheck"]:
            environ["PATH_INFO"] = "/healthcheck"
            return self._healthcheck
        if segments and segments[0] != "v2":
            segments.insert(0, "v2")
        environ["PATH_INFO"] = "/" + "/".join(segments)
        return self._api
