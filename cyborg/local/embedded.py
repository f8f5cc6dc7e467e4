"""The three services in one process, on SQLite and the in-process transport."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import sqlalchemy as sa
from oslo_config import cfg

from cyborg.agent.service import Agent
from cyborg.api import app, server
from cyborg.cmd import command_line, startup
from cyborg.cmd.machines import configured_machine
from cyborg.common.waiting import wait_until
from cyborg.conductor.service import Conductor
from cyborg.conf import check as check_options
from cyborg.db import engine, old_tables
from cyborg.db.migration import Schema
from cyborg.db.models import Deployable, Host, Operation
from cyborg.drivers.framework.loading import register_options
from cyborg.drivers.machines import direct_machine
from cyborg.host.machine import Machine
from cyborg.local import options
from cyborg.local.placement_child import LOOPBACK, PlacementChild
from cyborg.objects.errors import ConfigError, quoted
from cyborg.objects.states import UNFINISHED_STATES, Action
from cyborg.rpc.local import Bus
from cyborg.sim.hardware.fpga.bitstreams import write_samples
from cyborg.sim.host import SimulatedHost
from cyborg.sim.rack import HostDescription

_PUBLISH_TIMEOUT = 20
_THREADS = 32
_IS_UNSETTLED = sa.select(
    sa.exists().where(
        Operation.state.in_(UNFINISHED_STATES), Operation.action.in_((Action.PARTITION, Action.CLEAN))
    ),
    sa.exists().where(Deployable.publish_due.is_not(None)),
)


class Embedded:
    """Everything that it starts is stopped by `stack`."""

    def __init__(
        self,
        stack: ExitStack,
        state_dir: Path,
        config_files: Sequence[str],
        placement: PlacementChild,
        rack: Sequence[HostDescription] | None,
        service_login: Mapping[str, str] | None = None,
    ) -> None:
        """With a `service_login`, the API takes the tokens of that Keystone."""
        self._stack = stack
        self._state_dir = state_dir
        self._config_files = config_files
        self._placement = placement
        self._rack = rack
        self._bus = Bus()
        self._conf = conf = options.read(cfg.CONF, config_files)
        with command_line.naming_bad_options(conf):
            options.object_to_unused(conf, is_simulation=rack is not None)
            startup.start_logging(options.decide(conf, state_dir, placement))
            if service_login:
                options.use_keystone(conf, service_login)
        self._database = stack.enter_context(closing(engine.Database(conf)))

    def start(self, port: int) -> str:
        """Return the API's URL once the devices are in Placement."""
        conf, bitstreams = self._conf, self._state_dir / "bitstreams"
        bitstreams.mkdir(exist_ok=True)
        if self._rack is not None:
            write_samples(bitstreams)
        agents = list(map(self._simulated_agent, self._rack or ()))
        with command_line.naming_bad_options(conf):
            if self._rack is None:
                agents.append(self._agent(conf, configured_machine(conf)))
            application = app.create(
                conf, self._database, self._bus.transport(conf), admin_token=self._placement.token
            )
            conductor = Conductor(conf, self._database, self._bus.transport(conf))
        check_options(conf)
        Schema(self._database).upgrade()
        old_tables.check_imported(self._database)
        self._catch_up_with_the_stop()
        self._placement.wait_until_loaded()
        self._stack.callback(conductor.stop)
        conductor.start()
        for agent in agents:
            self._stack.callback(agent.stop)
            agent.rescan()
            agent.heartbeat()
            agent.start()
        self.wait_until_on_offer(_PUBLISH_TIMEOUT)
        http = server.HttpServer(application, (LOOPBACK, port), _THREADS)
        try:
            http.start()
        except OSError as error:
            raise ConfigError(f"--port: cannot listen on {LOOPBACK}:{port}: {error}") from None
        self._stack.callback(http.stop)
        return f"http://{LOOPBACK}:{http.port}"

    @property
    def log(self) -> str:
        """Where it is."""
        conf = self._conf
        if conf.log_config_append:
            return f"as {conf.log_config_append} says"
        return str(Path(conf.log_dir or "", conf.log_file or "").absolute())

    def _catch_up_with_the_stop(self) -> None:
        """Tell the conductor what it would take minutes to notice."""
        now = self._database.now()
        # They all ran in the last such process, so one that has a new id need not wait for its earlier self.
        self._database.write(sa.update(Host).where(Host.is_alive(now)).values(alive_until=now))
        # Nor need the publisher wait for the end of that process's leases.
        to_publish: sa.ColumnElement[bool] = Deployable.publish_due.is_not(None)
        if self._placement.is_new:
            to_publish |= Deployable.audit_due.is_not(None)
        self._database.write(sa.update(Deployable).where(to_publish).values(publish_due=now))

    def _agent(self, conf: cfg.ConfigOpts, machine: Machine) -> Agent:
        return Agent(conf, machine, self._bus.transport(conf))

    def _simulated_agent(self, description: HostDescription) -> Agent:
        directory = self._state_dir / "hosts" / description.name
        conf = options.read_for_an_agent(self._config_files, self._state_dir)
        conf.set_override("host", description.name)
        conf.set_override("resource_provider_name", description.name, "agent")
        conf.set_override("state_dir", options.literal(directory / "agent"), "agent")
        host = _simulated_host(directory)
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

    def wait_until_on_offer(self, timeout: float) -> None:
        wait_until(lambda: not any(self._database.read(_IS_UNSETTLED)[0]), timeout)


def _simulated_host(directory: Path) -> SimulatedHost:
    host = SimulatedHost(directory)
    try:
        host.tree.cards()
    except (OSError, ValueError, TypeError, LookupError) as error:
        raise ConfigError(
            f"The simulated hardware in {directory} is damaged: {error}. Remove that directory, and the host "
            "gets new hardware."
        ) from None
    return host


def _override(conf: cfg.ConfigOpts, sections: Mapping[str, Mapping[str, list[str]]]) -> None:
    for section, values in sections.items():
        group = None if section == "DEFAULT" else section
        for option, given in values.items():
            try:
                texts = [text.replace("$", "$$") for text in given]
                conf.set_override(option, texts if option == "device_spec" else ",".join(texts), group)
            except (cfg.Error, ValueError, TypeError) as error:
                raise ConfigError(f"[{section}] {quoted(option)}: {error}") from None
