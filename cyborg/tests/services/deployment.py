"""The real programs as separate processes, on a database server and RabbitMQ, with one simulated host."""

import uuid
from contextlib import ExitStack

from cyborg.objects.names import provider_uuid
from cyborg.sim.host import SimulatedHost
from cyborg.tests.support import neighbours, programs
from cyborg.tests.support.clients import ADMIN, SERVICE_TOKEN, Api, PlacementAdmin, new_uuid
from cyborg.tests.support.ports import LOOPBACK, free_port
from cyborg.tests.support.site import GPU, NVIDIA, config_text, gpu
from cyborg.tests.support.waiting import eventually

HOST = "cn1"
VHOST = "processes"
FAKE = provider_uuid(f"{HOST}_FakeDevice")
CARD = provider_uuid(f"{HOST}_{GPU}")


def new_database_name():
    return f"cyborg_{uuid.uuid4().hex[:8]}"


class Deployment(ExitStack):
    """Nothing runs until a test starts it. The host has one GPU and the fake driver."""

    def __init__(self, directory, database_server, rabbitmq, placement_url):
        super().__init__()
        self.directory = directory
        self.database_server = database_server
        self.database_name = new_database_name()
        self.rabbitmq = rabbitmq
        self.placement = PlacementAdmin(placement_url)
        self.placement.clear()
        self.placement_proxy = self._neighbour(neighbours.PlacementProxy(placement_url))
        self.nova_service = self._neighbour(neighbours.Nova())
        self.hardware = SimulatedHost(directory / HOST)
        self.hardware.plug(gpu())
        self.port = free_port()
        self.url = f"http://{LOOPBACK}:{self.port}"
        self.admin = Api(self.url, ADMIN, version="latest")
        self.nova = Api(self.url, "blue:member,reader", service_token=SERVICE_TOKEN)
        keystone = f"{self._neighbour(neighbours.Keystone()).url}/v3"
        login = {"auth_type": "v3password", "auth_url": keystone, "user_id": "cyborg", "password": "secret"}
        self._options = {
            "DEFAULT": {
                "host": HOST,
                "state_path": directory,
                "transport_url": rabbitmq.url(VHOST),
                "rpc_response_timeout": 20,
                "periodic_interval": 20,
            },
            "api": {"port": self.port, "api_workers": 1},
            "database": {"connection": database_server.url(self.database_name)},
            "placement": {"auth_type": "none", "endpoint_override": self.placement_proxy.url},
            "nova": {"auth_type": "none", "endpoint_override": f"{self.nova_service.url}/v2.1"},
            "keystone_authtoken": {**login, "www_authenticate_uri": keystone},
            "agent": {
                "enabled_drivers": "pci_driver,fake_driver",
                "standalone": True,
                "simulated_host": self.hardware.root,
            },
            "pci": {"device_spec": NVIDIA},
        }
        rabbitmq.drop_waiting_calls()

    def config_file(self, **options):
        path = self.directory / f"cyborg-{uuid.uuid4().hex[:8]}.conf"
        path.write_text(config_text(self._options, options))
        return path

    def create_database(self):
        self.database_server.create_database(self.database_name)

    def dbsync(self, *arguments):
        result = programs.run(
            self.directory, "cyborg-dbsync", "--config-file", self.config_file(), *arguments
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def launch(self, service, **options):
        arguments = ["--config-file", self.config_file(**options)]
        return self.enter_context(programs.Daemon(self.directory, f"cyborg-{service}", *arguments))

    def start(self, service, **options):
        daemon = self.launch(service, **options)
        daemon.wait_until_ready()
        return daemon

    def start_all(self, **options):
        self.create_database()
        self.dbsync("upgrade")
        self.conductor, self.api, self.agent = (
            self.launch(name, **options) for name in ("conductor", "api", "agent")
        )
        for daemon in (self.conductor, self.api, self.agent):
            daemon.wait_until_ready()
        self.add_profiles()

    def add_profiles(self):
        """Return once the devices of the profiles `gpu` and `fpga` are on offer."""
        self.admin.profile("gpu", {"resources:CUSTOM_PCI": "1"})
        self.admin.profile("fpga", {"resources:FPGA": "1"})
        self.wait_until_on_offer()

    def wait_until_on_offer(self):
        def is_on_offer():
            known = {one["uuid"] for one in self.placement.providers().values()}
            return (
                known >= {CARD, FAKE}
                and self.placement.inventories(FAKE)
                and self.placement.inventories(CARD)
                and self.placement.capacity(CARD) == (1, 0)
            )

        eventually(is_on_offer, "the devices to be on offer")

    def bind_gpu(self, *, expect=202):
        """As Nova does; return the request's UUID."""
        (request,) = self.nova.create("gpu")
        server = new_uuid()
        self.nova_service.servers[server] = HOST
        self.nova.bind([request], HOST, CARD, server, expect=expect)
        return request

    def wait_for_state(self, request, state):
        eventually(lambda: self.admin.request(request)["state"] == state, f"the request to be {state}")

    def gpu_state(self):
        (device,) = (one for one in self.admin.devices() if GPU in one["std_board_info"])
        return device["device_state"]

    def release_after_use(self, request):
        with self.hardware.tenant(GPU, "secret"):
            pass
        self.nova.delete(request)

    def wait_until_clean(self):
        eventually(lambda: self.gpu_state() == "available", "the GPU to be clean")
        assert self.hardware.memory(GPU) is None
        self.wait_until_on_offer()

    def allocate_and_release(self):
        request = self.bind_gpu()
        self.wait_for_state(request, "Bound")
        self.release_after_use(request)
        self.wait_until_clean()

    def _neighbour(self, neighbour):
        self.callback(neighbour.stop)
        return neighbour
