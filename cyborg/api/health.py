"""/healthcheck: whether this API process can reach its database."""

from typing import Any
from wsgiref.types import WSGIApplication

from oslo_middleware import healthcheck
from oslo_middleware.healthcheck import opts
from oslo_middleware.healthcheck.pluginbase import HealthcheckBaseExtension, HealthcheckResult

from cyborg.api.backend import BEING_LOADED, Backend
from cyborg.objects.errors import Unavailable


class DatabaseCheck(HealthcheckBaseExtension):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._database = BEING_LOADED.get().database

    def healthcheck(self, server_port: int) -> HealthcheckResult:
        try:
            self._database.ping()
        except Unavailable as error:
            return HealthcheckResult(available=False, reason=error.message)
        return HealthcheckResult(available=True, reason="OK")


def application(backend: Backend) -> WSGIApplication:
    backend.conf.register_opts(opts.HEALTHCHECK_OPTS, group="healthcheck")
    backend.conf.set_default("backends", ["cyborg_database"], group="healthcheck")
    app: WSGIApplication = healthcheck.Healthcheck(None, backend.conf)
    return app
