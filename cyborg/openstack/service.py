"""One OpenStack service, reached through openstacksdk with a section of cyborg.conf."""

from functools import cached_property
from typing import Any

import openstack.connection
import openstack.exceptions
import requests
from keystoneauth1 import exceptions as keystoneauth_errors
from keystoneauth1 import loading
from oslo_config import cfg

from cyborg.objects.errors import ConfigError, Unavailable


class Service:
    def __init__(self, conf: cfg.ConfigOpts, section: str, service_type: str, microversion: str) -> None:
        try:
            auth = loading.load_auth_from_conf_options(conf, section)
        except keystoneauth_errors.ClientException as error:
            raise ConfigError(f"[{section}] auth_type: {error}") from None
        self._session = loading.load_session_from_conf_options(conf, section, auth=auth)
        self._conf = conf
        self._section = section
        self._service_type = service_type
        self._microversion = microversion

    @cached_property
    def _proxy(self) -> Any:
        connection = openstack.connection.Connection(
            session=self._session,
            oslo_conf=self._conf,
            service_types=[self._service_type],
            strict_proxies=True,
        )
        return getattr(connection, self._service_type)

    def request(self, method: str, path: str, body: object = None, **query: str) -> requests.Response:
        """The service's answer. Unavailable if there is none, or it is down, or it refuses our login."""
        name = self._section.capitalize()
        if self._session.auth is None:
            raise Unavailable(f"{name} cannot be called: [{self._section}] auth_type is not set.")
        try:
            response: requests.Response = self._proxy.request(
                path, method, json=body, params=query, microversion=self._microversion, raise_exc=False
            )
        except (keystoneauth_errors.ClientException, openstack.exceptions.SDKException) as error:
            raise Unavailable(f"{name} is not available.") from error
        if response.status_code == 401 or response.status_code >= 500:
            raise Unavailable(f"{name} is not available: it answered {response.status_code}.")
        return response
