"""Keystone, Placement, Glance, Neutron and Nova with two computes, unmodified and on loopback."""

import http.client
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

from cyborg.tests.cloud import images
from cyborg.tests.cloud.accounts import Account
from cyborg.tests.cloud.processes import FOREIGN, Process, foreign_program
from cyborg.tests.cloud.settings import CATALOG, DATABASES, HOSTS, PASSWORD, REGION, USERS, Settings
from cyborg.tests.support.servers import MariaDB, RabbitMQ

NETWORK = "shared"
FLAVOR = {"vcpus": 1, "ram": 128, "disk": 1}
_APPLICATIONS = {
    "keystone": "keystone.wsgi.api",
    "placement": "placement.wsgi.api",
    "glance": "glance.wsgi.api",
    "neutron": "neutron.wsgi.api",
    "nova-api": "nova.wsgi.osapi_compute",
}


@contextmanager
def running_openstack(directory):
    with ExitStack() as stack:
        rabbitmq = RabbitMQ(directory / "rabbitmq")
        # It starts while the schemas are made.
        stack.callback(rabbitmq.close)
        rabbitmq.launch()
        mariadb = stack.enter_context(MariaDB(directory / "mariadb"))
        openstack = OpenStack(Settings(directory, mariadb, rabbitmq))
        stack.callback(openstack.kill)
        openstack.create_databases()
        rabbitmq.start()
        openstack.start()
        yield openstack


class OpenStack:
    def __init__(self, settings):
        self.settings = settings
        self.processes = {}
        self.admin = Account(settings, "admin")
        settings.write_openstack()

    def create_databases(self):
        as_root = ["--user=root"] if os.geteuid() == 0 else []
        listen = f"--listen={self.settings.address('memcached')}"
        self._process("memcached", "memcached", listen, "--udp-port=0", *as_root).start()
        for name in DATABASES:
            self.settings.mariadb.create_database(name)
        with ThreadPoolExecutor(4) as pool:
            jobs = [
                pool.submit(self._manage, "neutron-db-manage", "neutron", "upgrade", "heads"),
                pool.submit(self._prepare_nova),
                pool.submit(self._prepare_keystone),
                pool.submit(self._manage, "placement-manage", "placement", "db", "sync"),
                pool.submit(self._manage, "glance-manage", "glance-api", "db_sync"),
            ]
        for job in jobs:
            job.result()

    def start(self):
        for name in _APPLICATIONS:
            self._serve(name)
        self.wait_for_http(self.processes["keystone"])
        self._create_identities()
        for name in _APPLICATIONS:
            self.wait_for_http(self.processes[name])
        for name in ("nova-conductor", "nova-scheduler"):
            self._process(name, foreign_program("services", name), *self.settings.arguments("nova")).start()
        compute = (foreign_program("services", "python"), FOREIGN / "nova_compute.py")
        for host in HOSTS:
            self._process(host, *compute, *self.settings.arguments("nova", host)).start()
        self._create_resources()
        for host in HOSTS:
            self.wait_for_compute(host)
        self._manage("nova-manage", "nova", "cell_v2", "discover_hosts")
        for host in HOSTS:
            # So that an ordinary member can choose a host.
            zone = self.admin.compute.create("/os-aggregates", "aggregate", name=host, availability_zone=host)
            self.admin.compute.call("POST", f"/os-aggregates/{zone}/action", {"add_host": {"host": host}})

    def kill(self):
        for process in self.processes.values():
            process.kill()

    def wait_for_http(self, process):
        def answers():
            with closing(
                http.client.HTTPConnection(self.settings.address(process.name), timeout=60)
            ) as server:
                try:
                    server.request("GET", "/")
                    return server.getresponse().status < 500
                except OSError:
                    return False

        process.wait_until(answers, f"{process.name} to answer")

    def wait_for_compute(self, host):
        def is_on_offer():
            query = {"name": host, "required": "COMPUTE_ACCELERATORS"}
            return self.admin.placement.get("/resource_providers", **query)["resource_providers"]

        self.processes[host].wait_for_log("Starting compute node")
        self.processes[host].wait_until(is_on_offer, f"the provider of {host}")

    def _process(self, name, *command):
        directory = self.settings.directory
        services = ("KEYSTONE", "PLACEMENT", "GLANCE", "NEUTRON", "NOVA")
        self.processes[name] = Process(
            directory,
            name,
            *command,
            **{f"OS_{service}_CONFIG_DIR": directory for service in services},
            OS_NEUTRON_CONFIG_FILES="neutron.conf",
            OS_NOVA_DISABLE_EVENTLET_PATCHING="true",
            PYTHONPATH=FOREIGN,
        )
        return self.processes[name]

    def _serve(self, name):
        self._process(
            name,
            foreign_program("services", "uwsgi"),
            f"--http-socket={self.settings.address(name)}",
            f"--module={_APPLICATIONS[name]}:application",
            *("--master", "--lazy-apps", "--need-app", "--threads=8", "--buffer-size=65535"),
            # It closes each connection, and without this the clients would find that out by failing.
            "--add-header=Connection: close",
        ).start()

    def _manage(self, program, configuration, *words):
        arguments = self.settings.arguments(configuration)
        self._process(program, foreign_program("services", program), *arguments, *words).run()

    def _prepare_keystone(self):
        owner = (f"--keystone-user={os.getuid()}", f"--keystone-group={os.getgid()}")
        url = self.settings.url("keystone", "/v3")
        bootstrap = {"password": PASSWORD, "region-id": REGION, "public-url": url, "internal-url": url}
        for words in (
            ("db_sync",),
            ("fernet_setup", *owner),
            ("bootstrap", *(f"--bootstrap-{name}={value}" for name, value in bootstrap.items())),
        ):
            self._manage("keystone-manage", "keystone", *words)

    def _prepare_nova(self):
        for words in (
            ("api_db", "sync"),
            ("cell_v2", "map_cell0", "--database_connection", self.settings.mariadb.url("nova_cell0")),
            ("cell_v2", "create_cell"),
            ("db", "sync"),
        ):
            self._manage("nova-manage", "nova", *words)

    def _create_identities(self):
        keystone = self.admin.identity
        roles = {role["name"]: role["id"] for role in keystone.get("/roles")["roles"]}
        projects = {}
        for name, (project, role_names) in USERS.items():
            if project not in projects:
                projects[project] = keystone.create("/projects", "project", name=project, domain_id="default")
            user = keystone.create("/users", "user", name=name, password=PASSWORD, domain_id="default")
            for role in role_names:
                keystone.call("PUT", f"/projects/{projects[project]}/users/{user}/roles/{roles[role]}")
        for service_type, endpoint in CATALOG.items():
            service = keystone.create("/services", "service", type=service_type, name=endpoint[0])
            where = {"service_id": service, "region_id": REGION, "url": self.settings.url(*endpoint)}
            keystone.create("/endpoints", "endpoint", interface="public", **where)
        # Its token has the catalog as it was before.
        self.admin.login.invalidate()

    def _create_resources(self):
        neutron = self.admin.network
        self.image = images.upload(self.admin, bytes(4096), name="blank")
        self.network = neutron.create("/v2.0/networks", "network", name=NETWORK, shared=True)
        subnet = {"network_id": self.network, "cidr": "192.0.2.0/24", "ip_version": 4, "enable_dhcp": False}
        neutron.create("/v2.0/subnets", "subnet", **subnet)
        self.admin.compute.create("/flavors", "flavor", id="plain", name="plain", **FLAVOR)
