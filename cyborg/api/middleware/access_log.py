"""One log line for each request."""

import logging
import time

import webob
import webob.dec
from oslo_context.context import RequestContext
from oslo_middleware import base

LOG = logging.getLogger(__name__)


class AccessLog(base.ConfigurableMiddleware):
    @webob.dec.wsgify
    def __call__(self, request: webob.Request) -> webob.Response:
        # The thread still has the last request's context, which would be logged with this one.
        RequestContext(request_id=request.environ.get("openstack.request_id"))
        began, line = time.monotonic(), f"{request.method} {request.path_info}?{request.query_string}"
        response = request.get_response(self.application)
        LOG.info(
            "%r: %d in %.3f s", line.removesuffix("?")[:500], response.status_int, time.monotonic() - began
        )
        return response
