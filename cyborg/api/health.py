"""/healthcheck: whether this API process can use its database."""

from typing import Any
from wsgiref.types import WSGIApplication

import webob
import webob.dec
from oslo_middleware import healthcheck, request_id
from oslo_middleware.healthcheck import opts
from oslo_middleware.healthcheck.pluginbase import HealthcheckBaseExtension, HealthcheckResult

from cyborg.api import versions
from cyborg.api.backend import BEING_LOADED, Backend
from cyborg.api.framework import faults
from cyborg.objects.errors import NoSuchRoute, Unavailable


class DatabaseCheck(HealthcheckBaseExtension):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._queries = BEING_LOADED.get().queries

    def healthcheck(self, server_port: int) -> HealthcheckResult:
        try:
            self._queries.readiness.check()
        except Unavailable as error:
            return HealthcheckResult(available=False, reason=error.message)
        return HealthcheckResult(available=True, reason="OK")


def application(backend: Backend) -> WSGIApplication:
    backend.conf.register_opts(opts.HEALTHCHECK_OPTS, group="healthcheck")
    backend.conf.set_default("backends", ["cyborg_database"], group="healthcheck")

    def elsewhere(request: webob.Request) -> webob.Response:
        """For the requests that [healthcheck] allowed_source_ranges or ignore_proxied_requests keep out."""
        version = versions.for_errors(
            request.headers.get(versions.HEADER, ""), versions.offered(backend.conf)
        )
        return faults.response(NoSuchRoute("There is no resource at 'healthcheck'."), version)

    identified = request_id.RequestId(webob.dec.wsgify(elsewhere))
    app: WSGIApplication = healthcheck.Healthcheck(identified, backend.conf)
    return app
