"""/healthcheck: whether this API process can use its database."""

from typing import Any
from wsgiref.types import WSGIApplication

from oslo_middleware import healthcheck
from oslo_middleware.healthcheck import opts
from oslo_middleware.healthcheck.pluginbase import HealthcheckBaseExtension, HealthcheckResult

from cyborg.api.backend import BEING_LOADED, Backend
from cyborg.api.framework.dispatch import error_response
from cyborg.objects.errors import Unavailable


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
    # It gets the requests that [healthcheck] allowed_source_ranges or ignore_proxied_requests keep out.
    elsewhere = error_response(404, "There is no resource at 'healthcheck'.")
    app: WSGIApplication = healthcheck.Healthcheck(elsewhere, backend.conf)
    return app
