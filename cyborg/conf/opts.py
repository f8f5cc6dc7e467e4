"""The lists of options: ours, for oslo.config's tools, and those of the libraries."""

from collections.abc import Iterator, Sequence

from keystoneauth1 import exceptions, loading
from oslo_config import cfg

from cyborg import conf as options
from cyborg.conf import clients, known

_NAMESPACES = ("oslo.", "cotyledon", "keystonemiddleware.auth_token", "cyborg.drivers")
_USUAL_AUTH_TYPES = ("password", "v3applicationcredential")


def list_opts() -> list[tuple[str, Sequence[cfg.Opt]]]:
    return [*options.SECTIONS.items(), *clients.SECTIONS.items()]


def list_library_opts() -> list[tuple[str, Sequence[cfg.Opt]]]:
    """For oslo-config-validator: what libraries register in our sections only when they are used."""
    login = {
        option.dest: option
        for plugin in _USUAL_AUTH_TYPES
        for option in loading.get_auth_plugin_conf_options(plugin)
    }
    return [
        *((section, list(login.values())) for section in clients.SECTIONS),
        *known.of_namespaces("oslo.privsep"),
    ]


def installed(conf: cfg.ConfigOpts) -> list[tuple[str, Sequence[cfg.Opt]]]:
    """All that a cyborg.conf can hold. It is slow, since it loads every library and driver."""
    return [*list_opts(), *known.of_namespaces(*_NAMESPACES), *_of_auth_plugins(conf)]


def _of_auth_plugins(conf: cfg.ConfigOpts) -> Iterator[tuple[str, Sequence[cfg.Opt]]]:
    """A login's options depend on its auth_type."""
    for section, option in known.registered_as_written(conf):
        try:
            if option == "auth_type" and conf[section].auth_type and not conf[section].auth_section:
                yield section, loading.get_auth_plugin_conf_options(conf[section].auth_type)
        except (cfg.Error, ValueError, RecursionError, exceptions.NoMatchingPlugin):
            # Loading the login refuses this auth_type.
            continue
