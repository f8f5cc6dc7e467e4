"""Two conductors and an API as processes, on MariaDB, RabbitMQ and Placement, with the load generator."""

import io
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final, NamedTuple

import psutil
import requests

from benchmarks.fleet import copying, hardware
from benchmarks.fleet.agents import Agents, Holder
from benchmarks.fleet.placement import Placement
from cyborg.sim.host import SimulatedHost
from cyborg.tests.cloud.processes import wait_until
from cyborg.tests.support import neighbours, programs
from cyborg.tests.support.clients import ADMIN, SERVICE_TOKEN, Api, binding, new_uuid
from cyborg.tests.support.ports import LOOPBACK, free_port
from cyborg.tests.support.servers import MariaDB, RabbitMQ
from cyborg.tests.support.site import NVIDIA, config_text, gpu

REAL_HOST: Final = "cn1"
CARD: Final = {"resources": {"CUSTOM_PCI": 1}}
FULLNESS: Final = 0.9


@dataclass(frozen=True, slots=True)
class Usage:
    seconds: float
    # Seconds of CPU, by process.
    cpu: Mapping[str, float]
    answers: Counter[str]
    placement_calls: Counter[str]

    def cpu_per(self, unit: str, count: float) -> str:
        each = ", ".join(f"{name} {1000 * used / count:.2f}" for name, used in self.cpu.items())
        return f"CPU ms per {unit}: {each}"

    def cores(self) -> str:
        each = ", ".join(f"{name} {used / self.seconds:.2f}" for name, used in self.cpu.items())
        return f"cores busy: {each}"


class Card(NamedTuple):
    host: str
    provider: str
    root: str


class Cloud:
    def __init__(self, stack: ExitStack, directory: Path, interval: int, audit_rate: int) -> None:
        self._stack, self._directory, self.interval = stack, directory, interval
        rabbitmq = RabbitMQ(directory / "rabbitmq")
        stack.callback(rabbitmq.close)
        rabbitmq.launch()
        self.mariadb = mariadb = stack.enter_context(MariaDB(directory / "mariadb"))
        mariadb.sql("SET GLOBAL innodb_buffer_pool_size = %s", 2**30)
        mariadb.sql("SET GLOBAL innodb_log_file_size = %s", 2**29)
        self.placement = Placement(directory, mariadb)
        stack.callback(self.placement.process.kill)
        self.placement.start()
        port = free_port()
        self.url = f"http://{LOOPBACK}:{port}"
        self._options = self._options_for(rabbitmq.url(), port, audit_rate)
        upgrade = programs.run(directory, "cyborg-dbsync", self._config_file("dbsync"), "upgrade")
        assert upgrade.returncode == 0, upgrade.stderr
        rabbitmq.start()
        self.placement.wait_until_ready()
        self._daemons = [self._launch("conductor", "controller1"), self._launch("conductor", "controller2")]
        self._daemons.append(self._launch("api", "controller1"))
        for daemon in self._daemons:
            daemon.wait_until_ready()
        self.agents = stack.enter_context(Agents.running(f"{LOOPBACK}:{rabbitmq.port}", interval))
        self._pids = {
            "conductors": [daemon.process.pid for daemon in self._daemons[:2]],
            "API": [self._daemons[2].process.pid],
            "MariaDB": [mariadb.pid],
            "RabbitMQ": [rabbitmq.pid],
            "Placement": [self.placement.process.pid],
            "generator": [self.agents.pid],
        }
        admin = Api(self.url, ADMIN)
        admin.profile("gpu", {"resources:CUSTOM_PCI": "1"})
        admin.profile("fpga", {"resources:FPGA": "1"})
        self._nova = requests.Session()
        self._nova.trust_env = False
        self._nova.headers.update({"X-Auth-Token": "blue:member,reader", "X-Service-Token": SERVICE_TOKEN})

    @classmethod
    @contextmanager
    def running(cls, directory: Path, interval: int, audit_rate: int) -> Iterator["Cloud"]:
        with ExitStack() as stack:
            try:
                yield cls(stack, directory, interval, audit_rate)
            finally:
                # The daemons would print their logs, for pytest.
                with redirect_stdout(io.StringIO()):
                    stack.close()

    def model(self, shape: hardware.Shape) -> str:
        return hardware.scan(self._directory / f"model-{new_uuid()}", shape, self.interval)

    def dense_model(self, kind: hardware.Dense, name: str) -> str:
        return hardware.scan_dense(self._directory / name, kind, name, self.interval)

    def add_conductor(self, role: str = "all") -> None:
        name = f"controller{len(self._daemons)}"
        self._daemons.append(conductor := self._launch("conductor", name, conductor={"role": role}))
        self._pids["conductors"].append(conductor.process.pid)
        conductor.wait_until_ready()

    def divide_conductors(self) -> None:
        """Replace the two with two for reports and one for binds."""
        for conductor in self._daemons[:2]:
            conductor.process.terminate()
            conductor.process.wait()
        self._pids["conductors"].clear()
        for role in ("reports", "reports", "binds"):
            self.add_conductor(role)

    def add_hosts(self, numbers: range, model: str) -> None:
        """Each gets its root provider, and then sends its first report."""
        for number in numbers:
            self.placement.add_root(hardware.host_name(number))
        self.agents.add(numbers, model)

    def wait_until_published(self, hosts: int) -> None:
        query = "SELECT COUNT(*), (SELECT COUNT(*) FROM cyborg.deployable WHERE publish_due IS NOT NULL)"
        wait_until(lambda: self.mariadb.sql(f"{query} FROM cyborg.host") == [(hosts, 0)], "the publisher")

    def fill_first_rack(self, model: str) -> copying.Original:
        """With real reports, allocations, binds and an audit. Return it, to be copied."""
        self.add_hosts(range(hardware.HOSTS_IN_A_RACK), model)
        self.wait_until_published(hardware.HOSTS_IN_A_RACK)
        cards = self.cards()
        for card in cards[: round(FULLNESS * len(cards))]:
            server = new_uuid()
            self.placement.allocate(server, {card.provider: CARD, card.root: {"resources": {"VCPU": 8}}})
            self.bind("gpu", card.host, card.provider, server)
        self.wait_until_published(hardware.HOSTS_IN_A_RACK)
        self.spread_audits(0)
        overdue = "SELECT 1 FROM cyborg.deployable WHERE audit_due < UTC_TIMESTAMP() + INTERVAL 1 MINUTE"
        wait_until(lambda: not self.mariadb.sql(overdue), "the audit")
        self.wait_until_published(hardware.HOSTS_IN_A_RACK)
        self.wait_until_summed_up()
        return copying.Original(self.mariadb, copying.PLACEMENT + copying.CYBORG)

    def wait_until_summed_up(self) -> None:
        behind = "SELECT 1 FROM cyborg.device WHERE summed_generation IS NULL OR concerns IS NULL LIMIT 1"
        wait_until(lambda: not self.mariadb.sql(behind), "the hosts' summaries")

    def grow(self, first_rack: copying.Original, hosts: int, model: str) -> None:
        first_rack.copy(hosts // hardware.HOSTS_IN_A_RACK)
        self.mariadb.sql(
            "UPDATE cyborg.host SET alive_until = UTC_TIMESTAMP() + INTERVAL %s SECOND", 3 * self.interval
        )
        self.agents.add(range(hardware.HOSTS_IN_A_RACK, hosts), model, already_running=True)

    def give_agents_their_holders(self) -> None:
        """For a fleet whose holders stay. The conductors have compared these records already."""
        tables = (
            "cyborg.accelerator_request AS request "
            "JOIN cyborg.attach_handle AS handle ON handle.id = handle_id "
            "JOIN cyborg.device ON device.id = device_id JOIN cyborg.host ON host.id = host_id"
        )
        self.mariadb.sql(f"UPDATE {tables} SET holders_digest = host.name")
        columns = (
            "host.name, address, ids, `key`, handle.uuid, request.uuid, instance_uuid, tenancy, prepared_info"
        )
        self.agents.record([Holder(*row) for row in self.mariadb.sql(f"SELECT {columns} FROM {tables}")])

    def spread_audits(self, over: int, after: int = 0) -> None:
        """Evenly over that many seconds, a host's providers together."""
        self.mariadb.sql(
            "UPDATE cyborg.deployable JOIN cyborg.device ON device.id = device_id SET audit_due = "
            "UTC_TIMESTAMP() + INTERVAL %s SECOND + INTERVAL CRC32(host_id) MOD %s MICROSECOND",
            after,
            over * 10**6 + 1,
        )

    def cards(self) -> list[Card]:
        query = (
            "SELECT host.name, provider_uuid, root_provider_uuid FROM cyborg.deployable JOIN cyborg.device "
            "ON device.id = device_id JOIN cyborg.host ON host.id = host_id ORDER BY provider_uuid"
        )
        return [Card(*row) for row in self.mariadb.sql(query)]

    def silence(self) -> tuple[int, int]:
        """How many hosts count as down, and the most seconds since one was heard."""
        age = "TIMESTAMPDIFF(SECOND, heard_at, UTC_TIMESTAMP())"
        ((down, longest),) = self.mariadb.sql(
            f"SELECT SUM(alive_until < UTC_TIMESTAMP()), MAX({age}) FROM cyborg.host"
        )
        return int(down), int(longest)

    def start_real_agent(self) -> None:
        """On a simulated host with one GPU and the fake driver."""
        host = SimulatedHost(self._directory / REAL_HOST)
        host.plug(gpu())
        agent = {"enabled_drivers": "pci_driver,fake_driver", "standalone": True, "simulated_host": host.root}
        self._daemons.append(self._launch("agent", REAL_HOST, agent=agent, pci={"device_spec": NVIDIA}))
        self._daemons[-1].wait_until_ready()

    def bind(self, profile: str, host: str, provider: str, server: str) -> None:
        """Nova's four calls."""
        self._call("GET", "/device_profiles", name=profile)
        (request,) = self._call("POST", "/accelerator_requests", {"device_profile_name": profile})["arqs"]
        self._call("PATCH", "/accelerator_requests", {request["uuid"]: binding(host, provider, server)})
        (bound,) = self._call("GET", "/accelerator_requests", instance=server)["arqs"]
        assert bound["state"] == "Bound", bound

    def release(self, server: str) -> None:
        self._call("DELETE", "/accelerator_requests", instance=server)

    def meter(self) -> Callable[[], Usage]:
        """Return a function that tells what has been used since now."""
        answers, calls = self.agents.counts(), self.placement.conductors_calls()
        started, cpu = time.monotonic(), self._cpu()
        return lambda: Usage(
            time.monotonic() - started,
            {name: used - cpu[name] for name, used in self._cpu().items()},
            self.agents.counts() - answers,
            self.placement.conductors_calls() - calls,
        )

    def errors_logged(self) -> int:
        return sum(daemon.log().count(" ERROR ") for daemon in self._daemons)

    def _cpu(self) -> dict[str, float]:
        def used(process: psutil.Process) -> float:
            return sum(sum(one.cpu_times()[:2]) for one in (process, *process.children(recursive=True)))

        return {name: sum(used(psutil.Process(pid)) for pid in pids) for name, pids in self._pids.items()}

    def _call(self, method: str, path: str, body: object = None, **query: str) -> Any:
        response = self._nova.request(method, f"{self.url}/v2{path}", json=body, params=query, timeout=120)
        assert response.ok, f"{method} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def _options_for(self, transport_url: str, port: int, audit_rate: int) -> dict[str, dict[str, object]]:
        keystone, nova = neighbours.Keystone(), neighbours.Nova()
        self.nova: Any = nova
        self._stack.callback(keystone.stop)
        self._stack.callback(nova.stop)
        auth_url = f"{keystone.url}/v3"
        login = {"auth_type": "v3password", "auth_url": auth_url, "user_id": "cyborg", "password": "secret"}
        return {
            "DEFAULT": {
                "state_path": self._directory,
                "transport_url": transport_url,
                "periodic_interval": self.interval,
            },
            "api": {"port": port, "api_workers": 1},
            "conductor": {"audit_rate": audit_rate},
            "database": {"connection": self.mariadb.create_database("cyborg")},
            "placement": {"auth_type": "admin_token", "token": "admin", "endpoint": self.placement.url},
            "nova": {"auth_type": "none", "endpoint_override": f"{nova.url}/v2.1"},
            "keystone_authtoken": {**login, "www_authenticate_uri": auth_url},
        }

    def _config_file(self, host: str, **options: object) -> str:
        path = self._directory / f"{host}-{new_uuid()}.conf"
        path.write_text(config_text(self._options, {"DEFAULT": {"host": host}}, options))
        return f"--config-file={path}"

    def _launch(self, service: str, host: str, **options: object) -> Any:
        daemon = programs.Daemon(self._directory, f"cyborg-{service}", self._config_file(host, **options))
        return self._stack.enter_context(daemon)
