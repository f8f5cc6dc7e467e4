"""An API, two conductors and an agent for each host as processes, on MariaDB, RabbitMQ and Placement."""

import subprocess
import threading
from contextlib import ExitStack, closing, nullcontext, redirect_stdout

from cyborg.tests.faults import rack
from cyborg.tests.faults.neighbours import Nova, Placement, PlacementProxy
from cyborg.tests.services.deployment import VHOST, new_database_name
from cyborg.tests.support import programs
from cyborg.tests.support.neighbours import Keystone
from cyborg.tests.support.ports import LOOPBACK, free_port
from cyborg.tests.support.site import config_text

AUDIT_INTERVAL = 10
REQUEST_EXPIRY = 15
_TIMES = {
    "DEFAULT": {"rpc_response_timeout": 10, "periodic_interval": 5, "bind_timeout": 0},
    "conductor": {"audit_interval": AUDIT_INTERVAL, "leak_grace": 1, "request_expiry": REQUEST_EXPIRY},
    "placement": {"timeout": 5},
    "nova": {"timeout": 5},
}


class Service:
    """A program that can be started again and again. Its directory has a log of each life."""

    def __init__(self, directory, kind, options, defect=None, host=None):
        self.directory = directory
        self.name = directory.name
        self.options = options
        self.daemon = None
        self.quiet_moment = host.between_system_calls if host else nullcontext
        directory.mkdir(exist_ok=True)
        (directory / "cyborg.conf").write_text(config_text(*options))
        self._arguments = [kind, defect or "", host.root / rack.KERNEL_LOCK if host else ""]

    def launch(self):
        command = ["-m", "cyborg.tests.faults.program", *self._arguments, "--config-file", "cyborg.conf"]
        self.daemon = self.daemon or programs.Daemon(self.directory, "python", *command)

    def kill(self):
        if self.daemon:
            with self.quiet_moment():
                self.daemon.kill()
            self.close()

    def close(self):
        daemon, self.daemon = self.daemon, None
        # It would print its log, and a soak has hundreds.
        with redirect_stdout(None), daemon or nullcontext():
            pass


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
        # How often the database has been restored. Whoever has the console sees no restore.
        self.restores = 0
        self.console = threading.Lock()

    def start(self, host_names, defect):
        self.placement.clear()
        with closing(self.rabbitmq.connect()) as connection:
            # An earlier deployment's calls may still be in it.
            connection.channel().queue_delete("cyborg-conductor")
        rack.write_images(self.directory / "images")
        common = [_TIMES, self._connections()]
        self.hosts = {name: rack.Host(self.directory / "hardware", name) for name in host_names}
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
        result = programs.run(self.api.directory, "cyborg-dbsync", "--config-file", "cyborg.conf", "upgrade")
        assert result.returncode == 0, result.stderr
        self.start_what_is_down()

    def service(self, name, *arguments):
        return self.enter_context(closing(Service(self.directory / name, *arguments)))

    def start_what_is_down(self):
        """A service that has ended by itself fails the run."""
        services = [self.api, *self.conductors, *self.agents.values()]
        for service in services:
            service.launch()
        for service in services:
            service.daemon.wait_until_ready()
        for host in self.hosts.values():
            host.let_tenants_start()

    def dump_database(self):
        self._dump = self._database_tool("mariadb-dump", "--single-transaction")

    def restore_database(self):
        """From the latest dump. It leaves the API and the conductors stopped."""
        with self.console:
            for service in (self.api, *self.conductors):
                service.kill()
            self._database_tool("mariadb", input=self._dump)
            self.restores += 1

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
