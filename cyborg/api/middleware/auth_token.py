"""Keystone authentication. api-paste.ini files name this module, so its path is public."""

import re
from collections.abc import Iterable, Sequence
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from keystoneauth1 import exceptions as keystoneauth_errors
from keystoneauth1 import loading
from keystonemiddleware import auth_token
from oslo_config import cfg

from cyborg.api import versions
from cyborg.api.auth.identity import is_noauth
from cyborg.api.backend import BEING_LOADED
from cyborg.objects.errors import ConfigError


def register_options(conf: cfg.ConfigOpts) -> None:
    for group, options in auth_token.list_opts():
        # Reading a deprecated option changes it, and keystonemiddleware could then not register its own.
        conf.register_opts([option for option in options if not option.deprecated_for_removal], group=group)
    # Without it, keystonemiddleware refuses every application credential that has access rules.
    conf.set_default("service_type", versions.SERVICE_TYPE, group="keystone_authtoken")
    # In 2026.1 it is off by default, and any user's token could then vouch for an expired one.
    if "service_token_roles_required" in conf.keystone_authtoken:
        conf.set_default("service_token_roles_required", True, group="keystone_authtoken")


class AuthTokenMiddleware:
    def __init__(
        self, app: WSGIApplication, conf: cfg.ConfigOpts, public_routes: Sequence[str], **overrides: str
    ) -> None:
        self._app = self._checked_app = app
        try:
            self._public_routes = [re.compile(route) for route in public_routes]
        except re.error as error:
            raise ConfigError.about("[api] api_paste_config", f"acl_public_routes: {error}.") from None
        if not is_noauth(conf):
            try:
                # The library reads the auth_type of the section that auth_section names, unregistered.
                loading.register_auth_conf_options(conf, "keystone_authtoken")
                self._checked_app = auth_token.AuthProtocol(app, {**overrides, "oslo_config_config": conf})
            except (
                cfg.Error,
                keystoneauth_errors.ClientException,
                auth_token.ksm_exceptions.ConfigurationError,
            ) as error:
                raise ConfigError(f"[keystone_authtoken]: {error}") from None

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        is_public = any(route.fullmatch(environ["PATH_INFO"]) for route in self._public_routes)
        return (self._app if is_public else self._checked_app)(environ, start_response)

    @classmethod
    def factory(cls, global_config: object, acl_public_routes: str = "", **overrides: str) -> Any:
        routes = [route.strip() for route in acl_public_routes.split(",")]
        return lambda app: cls(app, BEING_LOADED.get().conf, routes, **overrides)
