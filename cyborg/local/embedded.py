"""The three services in one process, on SQLite and the in-process transport."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import requests
from oslo_config import cfg

from cyborg import conf as options
from cyborg.agent.service import Agent
from cyborg.api import app, server
from cyborg.cmd import startup
from cyborg.cmd.machines import configured_machine
from cyborg.common.waiting import wait_until
from cyborg.conductor.service import Conductor
from cyborg.db import engine, old_tables
from cyborg.db.migration import Schema
from cyborg.db.queries import Queries
from cyborg.drivers.framework.loading import register_options
from cyborg.drivers.machines import direct_machine
from cyborg.host.machine import Machine
from cyborg.local.placement_child import LOOPBACK, PlacementChild
from cyborg.objects.errors import ConfigError, quoted
from cyborg.objects.states import UNFINISHED_STATES, Action
from cyborg.rpc.local import Bus
from cyborg.sim.hardware.fpga.bitstreams import write_samples
from cyborg.sim.host import SimulatedHost
from cyborg.sim.rack import HostDescription

_PUBLISH_TIMEOUT = 20
_THREADS = 32


def _literal(path: Path) -> str:
    return str(path).replace("$", "$$")


class Embedded:
    """Everything that it starts is stopped by `stack`."""

    def __init__(
        self, stack: ExitStack, state_dir: Path, config_files: Sequence[str], placement: PlacementChild
    ) -> None:
        self._stack = stack
        self._state_dir = state_dir
        self._config_files = config_files
        self._bitstreams = state_dir / "bitstreams"
        self._placement = placement
        self._bus = Bus()
        self._conf = conf = self._load_options(cfg.CONF)
        self.log_path = state_dir / "cyborg.log"
        conf.set_default("log_file", _literal(self.log_path))
        startup.start_logging(conf)
        self._database = engine.Database(conf)

    def start(self, port: int, rack: Sequence[HostDescription] | None) -> str:
        """Return the API's URL once the devices are in Placement."""
        conf = self._conf
        self._bitstreams.mkdir(exist_ok=True)
        if rack is not None:
            write_samples(self._bitstreams)
        agents = list(map(self._simulated_agent, rack or ()))
        with startup.naming_bad_options(conf):
            if rack is None:
                agents.append(self._agent(conf, configured_machine(conf)))
            application = app.create(conf, self._database, self._bus.transport(conf))
            conductor = Conductor(conf, self._database, self._bus.transport(conf))
        options.check(conf)
        Schema(self._database).upgrade()
        old_tables.check_imported(self._database)
        self._wait_for_placement()
        self._stack.callback(conductor.stop)
        conductor.start()
        for agent in agents:
            self._stack.callback(agent.stop)
            agent.rescan()
            agent.heartbeat()
            agent.start()
        self._wait_until_on_offer()
        http = server.HttpServer(application, (LOOPBACK, port), _THREADS)
        try:
            http.start()
        except OSError as error:
            raise ConfigError(f"--port: cannot listen on {LOOPBACK}:{port}: {error}") from None
        self._stack.callback(http.stop)
        return f"http://{LOOPBACK}:{http.port}"

    def _load_options(self, conf: cfg.ConfigOpts) -> cfg.ConfigOpts:
        arguments = [f"--config-file={name}" for name in self._config_files]
        startup.load_options(
            conf,
            arguments,
            engine.register_options,
            app.register_options,
            default_config_files=[],
            default_config_dirs=[],
        )
        conf.set_default("periodic_interval", 10)
        conf.set_override("auth_strategy", "noauth")
        conf.set_override("state_path", _literal(self._state_dir))
        conf.set_override(
            "connection",
            f"sqlite:///{_literal(self._state_dir).replace('%', '%25').replace('?', '%3F')}/cyborg.sqlite",
            "database",
        )
        conf.set_override("standalone", True, "agent")
        if not conf.glance.endpoint_override:
            conf.set_default("directory", _literal(self._bitstreams), "bitstreams")
        use_local_placement(conf, self._placement.url)
        return conf

    def _agent(self, conf: cfg.ConfigOpts, machine: Machine) -> Agent:
        return Agent(conf, machine, self._bus.transport(conf))

    def _simulated_agent(self, description: HostDescription) -> Agent:
        directory = self._state_dir / "hosts" / description.name
        conf = self._load_options(cfg.ConfigOpts())
        conf.set_override("host", description.name)
        conf.set_override("resource_provider_name", description.name, "agent")
        conf.set_override("state_dir", _literal(directory / "agent"), "agent")
        host = SimulatedHost(directory)
        try:
            named = description.options.get("agent", {}).get("enabled_drivers", [])
            register_options(conf, (name.strip() for text in named for name in text.split(",")))
            _override(conf, description.options)
            agent = self._agent(conf, direct_machine(conf, host.kernel))
        except ConfigError as error:
            raise ConfigError(f"Simulated host {description.name}: {error.message}") from None
        host.set_cards(description.cards)
        for software in description.software:
            host.install(software)
            if stop := software.start(host.tree):
                self._stack.callback(stop)
        return agent

    def _wait_for_placement(self) -> None:
        try:
            with requests.Session() as session:
                session.trust_env = False
                session.get(self._placement.url, timeout=120).raise_for_status()
        except requests.RequestException:
            raise ConfigError(f"Placement did not start; see {self._placement.log_path}.") from None

    def _wait_until_on_offer(self) -> None:
        queries = Queries(self._database)

        def is_settled() -> bool:
            first_work = {"state": UNFINISHED_STATES, "action": (Action.PARTITION, Action.CLEAN)}
            return not (queries.operations(first_work) or any(row.is_due for row in queries.deployables({})))

        wait_until(is_settled, _PUBLISH_TIMEOUT)


def use_local_placement(conf: cfg.ConfigOpts, url: str) -> None:
    conf.set_override("auth_section", None, "placement")
    conf.set_override("auth_type", "none", "placement")
    conf.set_override("endpoint_override", url, "placement")


def _override(conf: cfg.ConfigOpts, sections: Mapping[str, Mapping[str, list[str]]]) -> None:
    for section, values in sections.items():
        group = None if section == "DEFAULT" else section
        for option, given in values.items():
            try:
                texts = [text.replace("$", "$$") for text in given]
                conf.set_override(option, texts if option == "device_spec" else ",".join(texts), group)
            except (cfg.Error, ValueError, TypeError) as error:
                raise ConfigError(f"[{section}] {quoted(option)}: {error}") from None
