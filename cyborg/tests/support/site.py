"""A whole deployment in the test's process: real services, database and Placement, on simulated hosts.

No background thread runs until `run()`. Until then a test calls `settle()` to let the services work, and
`pass_time()` to reach a deadline.
"""

import json
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from oslo_config import cfg

from cyborg.agent.service import Agent
from cyborg.api import app
from cyborg.api.server import HttpServer
from cyborg.cmd.startup import load_options
from cyborg.conductor.service import Conductor
from cyborg.db import engine
from cyborg.db.models import Base
from cyborg.drivers.machines import direct_machine
from cyborg.objects.errors import Unavailable
from cyborg.objects.names import provider_uuid
from cyborg.rpc import transport
from cyborg.rpc.local import Bus
from cyborg.sim.cards import Card
from cyborg.sim.host import SimulatedHost
from cyborg.tests.support import neighbours
from cyborg.tests.support.clients import ADMIN, SERVICE_TOKEN, Api, PlacementAdmin

GPU = "0000:3b:00.0"
OTHER_GPU = "0000:af:00.0"
NVIDIA = {"vendor_id": "10de"}


def utcnow():
    return datetime.now(UTC).replace(tzinfo=None)


def gpu(address=GPU, **details):
    """A plain accelerator that a reset cleans. With a display class, pci_driver would withhold it."""
    return Card(
        **{"address": address, "ids": "10de:20b5", "pci_class": "1200", "driver": "nouveau", **details}
    )


def config_text(*layers):
    """cyborg.conf from mappings of section to options. Later layers win; a list repeats its option."""
    sections = {}
    for layer in layers:
        for section, options in layer.items():
            sections.setdefault(section, {}).update(options)
    lines = []
    for section, options in sections.items():
        lines.append(f"[{section}]")
        for name, given in options.items():
            for value in given if isinstance(given, list) else [given]:
                lines.append(f"{name} = {json.dumps(value) if isinstance(value, dict) else value}")
    return "\n".join(lines) + "\n"


class Node(SimulatedHost):
    """A simulated host and its agent."""

    def __init__(self, site, name, options):
        super().__init__(site.directory / name)
        self.name = name
        self.options = options
        self.agent = None
        self._site = site

    def provider(self, address=GPU):
        return provider_uuid(f"{self.name}_{address}")

    @property
    def fake_provider(self):
        return self.provider("FakeDevice")

    def start(self, **options):
        """Start the agent, or restart it with some sections' options changed."""
        self.stop()
        for section, values in options.items():
            self.options.setdefault(section, {}).update(values)
        conf = self._site.conf(self.options, with_api=False)
        self.agent = Agent(conf, direct_machine(conf, self.kernel), self._site.transport(conf))
        self._workers = {}
        if self._site.is_running:
            self.agent.start()
        else:
            self.agent.restore()

    def stop(self):
        if self.agent:
            self.agent.stop()
            self.agent = None

    def report(self):
        """Return the targets that have work."""
        self.agent.rescan()
        return self.agent.heartbeat()

    def work(self):
        """Run one task of each target; return whether more are ready."""
        workers = [self._workers.setdefault(target, self.agent.worker(target)) for target in self.report()]
        return sum(worker.step() for worker in workers)


class Site:
    def __init__(
        self,
        directory,
        database_url,
        placement_url,
        transport_url=None,
        *,
        bus=None,
        engines=None,
        keeps_time=True,
        **options,
    ):
        """Without `keeps_time`, the services tell the time as in production, and `pass_time` does nothing."""
        self._clock = self.now if keeps_time else None
        self.directory = directory
        self.is_running = False
        self.nodes = []
        self.conductors = []
        self.bus = bus or (None if transport_url else Bus())
        self._stack = ExitStack()
        self._time_passed = timedelta()
        self._stopped_at = None
        self._rabbit = None
        self.placement = PlacementAdmin(placement_url)
        self.placement.clear()
        self.placement_proxy = self._neighbour(neighbours.PlacementProxy(placement_url))
        self.keystone = self._neighbour(neighbours.Keystone())
        self.nova_service = self._neighbour(neighbours.Nova())
        login = {
            "auth_type": "v3password",
            "auth_url": f"{self.keystone.url}/v3",
            "user_id": "cyborg",
            "password": "secret",
        }
        self.options = [
            {
                "DEFAULT": {"bind_timeout": 0, **({"transport_url": transport_url} if transport_url else {})},
                "database": {"connection": database_url, "sqlite_synchronous": False},
                # No message outlives its site, and a call that nobody listens for fails at once.
                # A listener looks whether it should stop as often as it checks the broker's heartbeat.
                "oslo_messaging_rabbit": {"amqp_auto_delete": True, "heartbeat_rate": 300},
                # On a slow machine, a check for drift would be among the calls that a test counts.
                "conductor": {"audit_rate": 100, "drift_interval": 10**7},
                "placement": {"auth_type": "none", "endpoint_override": self.placement_proxy.url},
                "nova": {"auth_type": "none", "endpoint_override": f"{self.nova_service.url}/v2.1"},
                "keystone_authtoken": {**login, "www_authenticate_uri": login["auth_url"]},
            },
            options,
        ]
        self.database = engines or self._stack.enter_context(
            closing(engine.Database(self.conf(with_api=False)))
        )
        self.database.transact(
            lambda session: [
                session.execute(table.delete()) for table in reversed(Base.metadata.sorted_tables)
            ]
        )
        self.start_conductor()
        self.url = self.start_api()
        self.admin = self.api(version="latest")
        self.nova = self.api("blue:member,reader", service_token=SERVICE_TOKEN)

    def close(self):
        for node in self.nodes:
            node.stop()
        for conductor in self.conductors:
            conductor.stop()
        self._stack.close()

    def conf(self, *layers, with_api=True):
        """The API's options are slow to register."""
        path = self.directory / "cyborg.conf"
        path.write_text(config_text(*self.options, *layers))
        registrars = [engine.register_options, *([app.register_options] if with_api else [])]
        return load_options(
            cfg.ConfigOpts(), ["--config-file", str(path)], *registrars, default_config_dirs=[]
        )

    def transport(self, conf):
        if self.bus:
            return self.bus.transport(conf)
        if self._rabbit is None:
            self._rabbit = transport.connect(conf)
            self._stack.callback(self._rabbit.cleanup)
        return self._rabbit

    def api(self, token=ADMIN, *, url=None, **options):
        return Api(url or self.url, token, **options)

    def start_api(self, **options):
        """Another API process; return its URL."""
        conf = self.conf(options)
        server = HttpServer(
            app.create(conf, self.database, self.transport(conf), clock=self._clock),
            ("127.0.0.1", 0),
            24,
            stops_within=0.02,
        )
        server.start()
        self._stack.callback(server.stop)
        return f"http://127.0.0.1:{server.port}"

    def start_conductor(self):
        conf = self.conf({"DEFAULT": {"host": f"controller{len(self.conductors)}"}}, with_api=False)
        conductor = Conductor(conf, self.database, self.transport(conf), self._clock)
        self.conductors.append(conductor)
        (conductor.start if self.is_running else conductor.listen)()

    def restart_conductors(self):
        stopped, self.conductors = self.conductors, []
        for conductor in stopped:
            conductor.stop()
            self.start_conductor()

    def node(self, name="cn1", cards=(), *, drivers="pci_driver", spec=NVIDIA, **options):
        """A standalone host, with its agent started and its devices published."""
        defaults = {
            "DEFAULT": {"host": name, "state_path": self.directory / name},
            "agent": {"enabled_drivers": drivers, "standalone": True},
            "pci": {"device_spec": spec},
        }
        node = Node(self, name, defaults)
        self.nodes.append(node)
        for card in cards:
            node.plug(card)
        node.start(**options)
        if not self.is_running:
            self.settle()
        return node

    def fake_node(self, name="cn1", **options):
        return self.node(name, drivers="fake_driver", **options)

    def run(self):
        """From now on the services work by themselves, on their threads."""
        self.is_running = True
        self.restart_conductors()
        for node in self.nodes:
            if node.agent:
                node.agent.start()

    def now(self):
        return (self._stopped_at or utcnow()) + self._time_passed

    def stop_clock(self):
        """From now on only `pass_time` moves it, so that a slow machine reaches no deadline by itself."""
        self._stopped_at = utcnow()

    def pass_time(self, seconds):
        """Agents that are up are heard at the new time, before any deadline is looked at."""
        self._time_passed += timedelta(seconds=seconds)
        for node in self.nodes:
            if node.agent:
                node.report()

    def conduct(self):
        """One round of the conductor's background work; return whether more is due. Outages are let be."""
        has_more = False
        for loop in self.conductors[0].loops:
            try:
                has_more |= bool(loop.step())
            except Unavailable:
                continue
        return has_more

    def keep_books(self):
        """The conductor's work on usage and capacity, which `settle` leaves out."""
        for loop in self.conductors[0].bookkeeping:
            while loop.step():
                pass

    def settle(self):
        while sum(node.work() for node in self.nodes if node.agent) | self.conduct():
            pass

    def sql(self, statement, **values):
        """For what only an outsider would do to the database."""
        self.database.transact(lambda session: session.execute(sa.text(statement), values))

    def backup(self):
        """Return a function that puts the database back as it is now."""
        tables = Base.metadata.sorted_tables
        with self.database.autocommit() as session:
            rows = {table: [row._asdict() for row in session.execute(table.select())] for table in tables}

        def put_back(session):
            for table in reversed(tables):
                session.execute(table.delete())
            for table in filter(rows.get, tables):
                session.execute(table.insert(), rows[table])

        return lambda: self.database.transact(put_back)

    def _neighbour(self, neighbour):
        self._stack.callback(neighbour.stop)
        return neighbour
