"""One spelling for each path, before anything else looks at it."""

from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from cyborg.api.dispatch import error_response


class Mount:
    """Accepts a leading /accelerator, a missing /v2, a trailing slash and a .json suffix."""

    def __init__(self, api: WSGIApplication, healthcheck: WSGIApplication) -> None:
        self._api = api
        self._healthcheck = healthcheck

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        path = environ.get("PATH_INFO", "")
        try:
            path.encode("latin-1").decode()
        except UnicodeError:
            refusal: WSGIApplication = error_response(400, "The path is not valid UTF-8.")
            return refusal(environ, start_response)
        segments = [segment for segment in path.rstrip("/").removesuffix(".json").split("/") if segment]
        if segments[:1] == ["accelerator"]:
            environ["SCRIPT_NAME"] = f"{environ.get('SCRIPT_NAME', '')}/{segments.pop(0)}"
        if segments == ["healthcheck"]:
            environ["PATH_INFO"] = "/healthcheck"
            return self._healthcheck(environ, start_response)
        if segments and segments[0] != "v2":
            segments.insert(0, "v2")
        environ["PATH_INFO"] = "/" + "/".join(segments)
        return self._api(environ, start_response)
