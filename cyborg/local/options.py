"""cyborg.conf as cyborg-local reads it. It decides some options itself, and says so of each that is set."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Final

from keystoneauth1 import loading
from oslo_config import cfg

from cyborg.api import app
from cyborg.cmd import startup
from cyborg.cmd.command_line import Registrar
from cyborg.conf import files, locations
from cyborg.conf.logs import log_destination
from cyborg.db import engine
from cyborg.local.placement_child import LOG_ROTATION, PlacementChild
from cyborg.objects.errors import ConfigError

_IN_STATE_DIR: Final = "it keeps its state in --state-dir"
_ONE_PROCESS: Final = "it is one process, with no broker"
_OWN_SERVER: Final = "it listens on 127.0.0.1, at --port, in one process"
_NO_KEYSTONE: Final = "it has no Keystone, and on real hardware requires the token in its clouds.yaml"
_FROM_THE_RACK: Final = "each simulated host has its own"
# By section and option. None stands for a whole section.
_UNUSED: Final[dict[tuple[str, str | None], str]] = {
    ("DEFAULT", "auth_strategy"): _NO_KEYSTONE,
    ("DEFAULT", "state_path"): _IN_STATE_DIR,
    ("DEFAULT", "transport_url"): _ONE_PROCESS,
    ("database", "connection"): _IN_STATE_DIR,
    ("database", "slave_connection"): _IN_STATE_DIR,
    ("keystone_authtoken", None): _NO_KEYSTONE,
    ("placement", None): "it runs a Placement of its own",
    ("agent", "standalone"): "its hosts are always standalone",
    **{
        ("api", name): _OWN_SERVER
        for name in ("host_ip", "port", "api_workers", "threads", "allow_remote_noauth")
    },
}
_UNUSED_IN_A_SIMULATION: Final[dict[tuple[str, str | None], str]] = {
    ("agent", name): _FROM_THE_RACK for name in ("state_dir", "resource_provider_name", "simulated_host")
}


def literal(path: Path) -> str:
    return str(path).replace("$", "$$")


def read(conf: cfg.ConfigOpts, config_files: Sequence[str]) -> cfg.ConfigOpts:
    return _load(conf, config_files, engine.register_options, app.register_options)


def read_for_an_agent(config_files: Sequence[str], state_dir: Path) -> cfg.ConfigOpts:
    """A simulated host's own copy, without the options of the API and the database."""
    conf = _load(cfg.ConfigOpts(), config_files)
    _decide_for_agents(conf, state_dir)
    return conf


def _load(conf: cfg.ConfigOpts, config_files: Sequence[str], *registrars: Registrar) -> cfg.ConfigOpts:
    arguments = [f"--config-file={name}" for name in config_files]
    return startup.load_options(conf, arguments, *registrars, default_config_files=[], default_config_dirs=[])


def object_to_unused(conf: cfg.ConfigOpts, *, is_simulation: bool) -> None:
    """Refuse a protection that it cannot give, and warn of the rest. Call it before `decide`."""
    if _is_set(conf, "DEFAULT", "auth_strategy") and conf.auth_strategy != "noauth":
        raise ConfigError.about(
            "[DEFAULT] auth_strategy",
            f"cyborg-local cannot do that: {_NO_KEYSTONE}. Remove the option, or run cyborg-api.",
        )
    if conf.api.enable_ssl_api:
        raise ConfigError.about(
            "[api] enable_ssl_api", "cyborg-local serves no TLS. Remove the option, or run cyborg-api."
        )
    unused = {**_UNUSED, **(_UNUSED_IN_A_SIMULATION if is_simulation else {})}
    for (section, option), reason in unused.items():
        for where in _places(conf, section, option):
            name = f"[{section}] {option or ''}".rstrip()
            print(f"warning: {where}: cyborg-local does not use {name}: {reason}.", file=sys.stderr)


def _is_set(conf: cfg.ConfigOpts, section: str, option: str) -> bool:
    source = conf.get_location(option, None if section == "DEFAULT" else section)
    return bool(source and source.location.is_user_controlled)


def _places(conf: cfg.ConfigOpts, section: str, option: str | None) -> Iterator[str]:
    if option is None:
        yield from [one.where for one in files.entries(conf) if one.section == section and one.option][:1]
    elif _is_set(conf, section, option):
        entries = locations.entries_of(conf, f"[{section}] {option}")
        yield entries[0].where if entries else "the environment"


def decide(conf: cfg.ConfigOpts, state_dir: Path, placement: PlacementChild) -> cfg.ConfigOpts:
    _decide_for_agents(conf, state_dir)
    conf.set_override("auth_strategy", "noauth")
    in_a_url = literal(state_dir).replace("%", "%25").replace("?", "%3F")
    conf.set_override("connection", f"sqlite:///{in_a_url}/cyborg.sqlite", "database")
    conf.set_override("slave_connection", None, "database")
    if not log_destination(conf):
        for option, value in {"log_file": literal(state_dir / "cyborg.log"), **LOG_ROTATION}.items():
            conf.set_default(option, value)
    conf.register_opts(loading.get_auth_plugin_conf_options("admin_token"), group="placement")
    login = {"auth_section": None, "auth_type": "admin_token", "token": placement.token or "admin"}
    for option, given in {**login, "endpoint": placement.url, "endpoint_override": placement.url}.items():
        conf.set_override(option, given, "placement")
    return conf


def _decide_for_agents(conf: cfg.ConfigOpts, state_dir: Path) -> None:
    conf.set_default("periodic_interval", 10)
    conf.set_override("state_path", literal(state_dir))
    conf.set_override("standalone", True, "agent")
    if not conf.glance.endpoint_override:
        conf.set_default("directory", literal(state_dir / "bitstreams"), "bitstreams")


def use_keystone(conf: cfg.ConfigOpts, login: Mapping[str, str]) -> None:
    conf.set_override("auth_strategy", "keystone")
    loading.register_auth_conf_options(conf, "keystone_authtoken")
    conf.register_opts(loading.get_auth_plugin_conf_options("password"), group="keystone_authtoken")
    own = {"auth_type": "password", "www_authenticate_uri": login["auth_url"]}
    for option, given in {**login, **own}.items():
        conf.set_override(option, given, "keystone_authtoken")
