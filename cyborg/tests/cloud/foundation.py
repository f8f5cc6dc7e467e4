"""MariaDB, RabbitMQ, memcached, Keystone and Placement, unmodified and on loopback."""

import http.client
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from types import MappingProxyType

from cyborg.tests.cloud.accounts import Account
from cyborg.tests.cloud.processes import Process, foreign_program
from cyborg.tests.cloud.settings import CATALOG, DATABASES, PASSWORD, REGION, USERS, Settings
from cyborg.tests.support.servers import MariaDB, RabbitMQ


class Foundation:
    applications = (("keystone", "keystone.wsgi.api"), ("placement", "placement.wsgi.api"))
    variables = MappingProxyType({})

    def __init__(self, settings):
        self.settings = settings
        self.processes = {}
        self.admin = Account(settings, "admin")
        settings.write_openstack()

    @classmethod
    @contextmanager
    def running(cls, directory, database_server=MariaDB):
        with ExitStack() as stack:
            rabbitmq = RabbitMQ(directory / "rabbitmq")
            # It starts while the schemas are made.
            stack.callback(rabbitmq.close)
            rabbitmq.launch()
            mariadb = stack.enter_context(database_server(directory / "mariadb"))
            cloud = cls(Settings(directory, mariadb, rabbitmq))
            stack.callback(cloud.kill)
            cloud.create_databases()
            rabbitmq.start()
            cloud.start()
            yield cloud

    def create_databases(self):
        as_root = ["--user=root"] if os.geteuid() == 0 else []
        listen = f"--listen={self.settings.address('memcached')}"
        self._process("memcached", "memcached", listen, "--udp-port=0", *as_root).start()
        for name in DATABASES:
            self.settings.mariadb.create_database(name)
        with ThreadPoolExecutor(4) as pool:
            jobs = [pool.submit(*job) for job in self._schema_jobs()]
        for job in jobs:
            job.result()

    def start(self):
        for name, module in self.applications:
            self._serve(name, module)
        self.wait_for_http(self.processes["keystone"])
        self._create_identities()
        for name, _ in self.applications:
            self.wait_for_http(self.processes[name])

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

    def _schema_jobs(self):
        return [(self._prepare_keystone,), (self._manage, "placement-manage", "placement", "db", "sync")]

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
            **self.variables,
        )
        return self.processes[name]

    def _serve(self, name, module):
        self._process(
            name,
            foreign_program("services", "uwsgi"),
            f"--http-socket={self.settings.address(name)}",
            f"--module={module}:application",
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
