"""One log line for each request."""

import logging
import time
from collections.abc import Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from oslo_context.context import RequestContext

LOG = logging.getLogger(__name__)


class AccessLog:
    def __init__(self, app: WSGIApplication) -> None:
        self._app = app

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # The thread still has the last request's context, which would be logged with this one.
        RequestContext(request_id=environ.get("openstack.request_id"))
        began, path = time.monotonic(), environ["PATH_INFO"].encode("latin-1").decode()
        line = f"{environ['REQUEST_METHOD']} {path}?{environ.get('QUERY_STRING', '')}".removesuffix("?")

        def log_and_start(status: str, *arguments: Any) -> Any:
            LOG.info("%r: %s in %.3f s", line[:500], status[:3], time.monotonic() - began)
            return start_response(status, *arguments)

        return self._app(environ, log_and_start)
