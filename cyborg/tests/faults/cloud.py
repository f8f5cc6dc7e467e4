"""An API, two conductors and an agent for each host as processes, on MariaDB, RabbitMQ and Placement."""

import math
import subprocess
import threading
import time
from contextlib import ExitStack, closing, suppress

from cyborg.tests.faults import rack
from cyborg.tests.faults.clocks import SKEWS
from cyborg.tests.faults.neighbours import Nova, Placement, PlacementProxy
from cyborg.tests.faults.processes import Service
from cyborg.tests.services.deployment import VHOST, new_database_name
from cyborg.tests.support.neighbours import Keystone
from cyborg.tests.support.nova_compute import NovasDevice
from cyborg.tests.support.ports import LOOPBACK, free_port

REQUEST_EXPIRY = 15
_TIMES = {
    "DEFAULT": {"rpc_response_timeout": 10, "periodic_interval": 4, "bind_timeout": 0},
    "conductor": {"leak_grace": 1, "drift_interval": 5, "request_expiry": REQUEST_EXPIRY},
    "placement": {"timeout": 5},
    "nova": {"timeout": 5},
}


class Cloud(ExitStack):
    def __init__(self, directory, mariadb, rabbitmq, placement_url):
        super().__init__()
        self.directory = directory
        self.mariadb = mariadb
        self.rabbitmq = rabbitmq
        self.database_name = new_database_name()
        self.placement = Placement(placement_url)
        self.placement_proxy = self._neighbour(PlacementProxy(placement_url))
        self.nova = self._neighbour(Nova())
        self._port = free_port()
        self.url = f"http://{LOOPBACK}:{self._port}"
        # How often the database has been restored, and to when. Whoever has the console sees no restore.
        self.restores = 0
        self.restored_to = math.inf
        # For each restore: from the start of its dump until it was done.
        self.forgotten = []
        self.console = threading.Lock()
        # The offers whose slots have no card.
        self.vacant = set()

    def start(self, host_names, audit_interval, defect, random, **options):
        self.placement.clear()
        self.rabbitmq.drop_waiting_calls()
        rack.write_images(self.directory / "images")
        common = [_TIMES, {"conductor": {"audit_interval": audit_interval}}, self._connections(), options]
        self.hosts = {name: rack.Host(self.directory / "hardware", name) for name in host_names}
        self.novas_devices = {
            address: NovasDevice(self.placement, self.nova, rack.NOVAS_HOST, address)
            for address in (rack.NOVAS_CARD, rack.NOVAS_DISK)
            if rack.NOVAS_HOST in host_names
        }
        self.api = self.service("api", "api", common)
        self.conductors = [
            self.service(name, "conductor", [*common, {"DEFAULT": {"host": name}}], defect)
            for name in ("conductor1", "conductor2")
        ]
        self.agents = {}
        for name, host in self.hosts.items():
            own = {
                "DEFAULT": {"host": name, "state_path": self.directory / f"agent-{name}"},
                "agent": {"standalone": True, "simulated_host": host.root},
            }
            self.agents[name] = self.service(
                f"agent-{name}", "agent", [*common, own, host.options], defect, host
            )
        self.mariadb.create_database(self.database_name)
        dbsync = self.service("dbsync", "dbsync", common)
        dbsync.launch("upgrade")
        assert dbsync.wait_until_ended() == 0, dbsync.log()
        self.services = [self.api, *self.conductors, *self.agents.values()]
        for service in self.services:
            service.set_skew(random.choice((-1, 0, 1)) * random.choice(SKEWS))
        self.start_again(self.services)

    def service(self, name, *arguments):
        return self.enter_context(closing(Service(self.directory / name, *arguments)))

    def start_again(self, services):
        """Those of them that are down."""
        for service in services:
            service.launch()
        for service in services:
            service.wait_until_ready()
            if service.host:
                service.host.let_tenants_start()

    def state_directory(self, host_name):
        return self.agents[host_name].directory / "agent"

    def dump_database(self):
        self.dump_began_at = time.monotonic()
        self._dump = self._database_tool("mariadb-dump", "--single-transaction")
        self._dump_ended_at = time.monotonic()

    def restore_database(self):
        """From the latest dump, while the API and the conductors are stopped."""
        self._database_tool("mariadb", input=self._dump)
        self.restored_to = self._dump_ended_at
        self.forgotten.append((self.dump_began_at, time.monotonic()))
        self.restores += 1

    def keep_evidence(self):
        """What is not in the directory anyway. A fault may have stopped the database."""
        for service in self.services:
            service.log_its_threads()
        with suppress(AssertionError):
            tables = self._database_tool("mariadb-dump", "--single-transaction", "--skip-extended-insert")
            (self.directory / "database.sql").write_bytes(tables)

    def _database_tool(self, name, *arguments, **options):
        login = ["--no-defaults", f"--host={LOOPBACK}", f"--port={self.mariadb.port}", "--user=root"]
        result = subprocess.run(
            [name, *login, *arguments, self.database_name], capture_output=True, **options
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def _connections(self):
        keystone = f"{self._neighbour(Keystone()).url}/v3"
        login = {"auth_type": "v3password", "auth_url": keystone, "user_id": "cyborg", "password": "secret"}
        return {
            "DEFAULT": {"state_path": self.directory, "transport_url": self.rabbitmq.url(VHOST)},
            "api": {"port": self._port, "api_workers": 1},
            "database": {"connection": self.mariadb.url(self.database_name)},
            "placement": {"auth_type": "none", "endpoint_override": self.placement_proxy.url},
            "nova": {"auth_type": "none", "endpoint_override": f"{self.nova.url}/v2.1"},
            "keystone_authtoken": {**login, "www_authenticate_uri": keystone},
            "bitstreams": {"directory": self.directory / "images"},
        }

    def _neighbour(self, neighbour):
        self.callback(neighbour.stop)
        return neighbour
