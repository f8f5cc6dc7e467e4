"""The pecan controller: find the route, authorise, parse, call the handler, and shape every error."""

import json
import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import pecan
import webob
import webob.exc

from cyborg.api import versions, views
from cyborg.api.auth.identity import identify
from cyborg.api.backend import Backend
from cyborg.api.controllers import ROUTES, discovery
from cyborg.api.framework import body
from cyborg.api.framework.routing import Call, Route, api_url
from cyborg.api.schemas import parameters
from cyborg.api.versions import Version
from cyborg.objects.errors import CyborgError, NotFound, Unavailable, quoted

LOG = logging.getLogger(__name__)


class Dispatcher(pecan.core.PecanBase):
    """pecan's own routing and calling would inspect each signature anew for each request."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(self, hooks=[_Finish()], guess_content_type_from_ext=False)
        self._backend = backend
        self._maximum = versions.offered(backend.conf)
        self._range_headers = versions.range_headers(self._maximum)

    def route(self, request: webob.Request, root: object, path: str) -> tuple[object, list[str]]:
        context, segments = request.context, path.split("/")[1:]
        if segments[0] == "v2":
            context["headers"] = self._range_headers
            context["version"] = versions.negotiate(request.headers.get(versions.HEADER, ""), self._maximum)
        if len(segments) > 1:
            self._prepare(segments[1:], request)
        elif request.method == "GET":
            request.query_string = ""
            document = discovery.version_two if segments[0] == "v2" else discovery.root
            context.update(
                status=200, handle=partial(document, api_url(self._backend, request), self._maximum)
            )
        else:
            raise _wrong_method(request.method, ["GET"])
        # pecan would parse the body again, without our limits.
        request.body, request.content_type = b"", None
        return self._handle, []

    def get_args(self, state: Any, *unused: object) -> tuple[list[object], list[object], dict[str, object]]:
        return [state.request], [], {}

    def invoke_controller(self, controller: Any, arguments: list[object], named: object, state: Any) -> None:
        state.response = controller(*arguments)

    def _prepare(self, segments: Sequence[str], request: webob.Request) -> None:
        version = request.context["version"]
        identity = identify(self._backend.conf, request.environ)
        route, arguments = _find(segments, request.method, version)
        self._backend.policy.authorize(route.rule, identity)
        query = parameters.parse(request, route.query, version)
        has_optional_body = (
            route.may_have_body is not None and version >= route.may_have_body and request.body
        )
        content = body.parse(request) if route.has_body or has_optional_body else None
        url = api_url(self._backend, request)
        call = Call(self._backend, request, version, identity.caller, query, content, url)
        request.context.update(status=route.status, handle=partial(route.handler, call, *arguments))

    @pecan.expose(content_type="application/json")
    def _handle(self, request: webob.Request) -> webob.Response:
        document, status = request.context["handle"](), request.context["status"]
        if document is None:
            return webob.Response(status=status, headerlist=[], body=b"")
        return webob.Response(views.encode(document), status=status, content_type="application/json")


def _find(segments: Sequence[str], method: str, version: Version) -> tuple[Route, list[str]]:
    routes = (route for route in ROUTES if route.path.startswith(segments[0], 1))
    matches = [(route, found) for route in routes if (found := route.match(segments)) is not None]
    if not matches:
        raise NotFound(f"There is no resource at {quoted('/'.join(segments))}.")
    for route, arguments in matches:
        if route.method == method:
            if version < route.since:
                raise NotFound(f"{route.method} {route.path} needs microversion {route.since}.")
            return route, arguments
    raise _wrong_method(method, [route.method for route, _ in matches])


def _wrong_method(method: str, allowed: Sequence[str]) -> Exception:
    detail = f"The method {quoted(method)} is not allowed here."
    error: Exception = webob.exc.HTTPMethodNotAllowed(detail, headers={"Allow": ", ".join(sorted(allowed))})
    return error


def error_response(status: int, message: str) -> webob.Response:
    fault = {"faultcode": "Client" if status < 500 else "Server", "faultstring": message, "debuginfo": None}
    return webob.Response(json_body={"error_message": json.dumps(fault)}, status=status)


class _Finish(pecan.hooks.PecanHook):
    def on_error(self, state: Any, error: Exception) -> webob.Response:
        context = state.request.context
        if isinstance(error, versions.Unparsable):
            del context["headers"]
        if isinstance(error, CyborgError):
            status = context.get("version", Version.BASE).status_of(type(error))
            if isinstance(error, Unavailable):
                LOG.warning("%s", error.detail)
            else:
                # Nova never reads an error's body, so only the log can tell an operator why a boot failed.
                LOG.info("Refused with %d: %r", status, error.message)
            return error_response(status, error.message)
        if isinstance(error, webob.exc.HTTPMethodNotAllowed):
            response = error_response(error.code, error.detail)
            response.allow = error.allow
            return response
        if isinstance(error, webob.exc.HTTPNotAcceptable):
            return error_response(error.code, "This API answers only in application/json.")
        LOG.error("A request failed unexpectedly.", exc_info=error)
        return error_response(500, "Something unexpected went wrong; the service's log has the details.")

    def after(self, state: Any) -> None:
        context = state.request.context
        state.response.headers.update(context.get("headers", {}))
        if "version" in context:
            state.response.headers[versions.HEADER] = f"{versions.SERVICE_TYPE} {context['version']}"
