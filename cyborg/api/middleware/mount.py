"""One spelling for each path, and a bounded body, before anything else looks at a request."""

from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import webob
from oslo_middleware import request_id

from cyborg.api.framework import body
from cyborg.api.framework.dispatch import error_response
from cyborg.objects.errors import CyborgError, Invalid


class Mount:
    """Accepts a leading /accelerator, a missing /v2, a trailing slash and a .json suffix."""

    def __init__(self, api: WSGIApplication, healthcheck: WSGIApplication) -> None:
        self._api = api
        self._healthcheck = healthcheck

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        try:
            # Before the token check: after a refusal, the server would read a body of any size.
            body.receive(webob.Request(environ))
            app = self._choose(environ)
        except CyborgError as error:
            app = request_id.RequestId(error_response(error.status, error.message))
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
