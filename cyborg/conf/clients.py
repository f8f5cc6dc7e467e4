"""Options for reaching the other OpenStack services."""

from keystoneauth1 import loading
from oslo_config import cfg

_TIMEOUT = 30


def _client_options(service_type: str) -> list[cfg.Opt]:
    options = [
        *loading.get_session_conf_options(),
        *loading.get_auth_common_conf_options(),
        *loading.get_adapter_conf_options(include_deprecated=False),
    ]
    # Without a timeout, one hung call would stop a background loop for good.
    cfg.set_defaults(
        options, service_type=service_type, valid_interfaces=["internal", "public"], timeout=_TIMEOUT
    )
    return options


SECTIONS = {"placement": _client_options("placement"), "nova": _client_options("compute")}
