"""cyborg-local --dashboard, with a relay before its API that counts calls, and stand-ins for others."""

import os
import re
from contextlib import ExitStack, contextmanager

import requests
import webob

from cyborg.local.dashboard import accounts
from cyborg.tests.support import neighbours
from cyborg.tests.support.clients import ADMIN, Api
from cyborg.tests.support.local import ANY_PORTS
from cyborg.tests.support.programs import Daemon
from cyborg.tests.support.site import config_text
from cyborg.tests.support.waiting import eventually

_START_TIMEOUT = 800


class Relay(neighbours.Neighbour):
    def __init__(self, url):
        super().__init__()
        self.tokens = set()
        self._target = url, {}

    @contextmanager
    def leading_to(self, url, token=ADMIN):
        """To a `site`, whose Keystone has other tokens, and in which nothing happens until a test says so."""
        before, self._target = self._target, (url, {"X-Auth-Token": token})
        try:
            yield
        finally:
            self._target = before

    def answer(self, request):
        self.tokens.add(request.headers.get("X-Auth-Token"))
        url, own = self._target
        if url is None:
            # The connection ends in the middle of the answer.
            return webob.Response(app_iter=[b"{"], content_length=100)
        names = ("X-Auth-Token", "OpenStack-API-Version", "Content-Type", "Accept")
        headers = {name: request.headers[name] for name in names if request.headers.get(name)}
        reply = requests.request(
            request.method, url + request.path_qs, data=request.body, headers=headers | own, timeout=120
        )
        return webob.Response(reply.content, status=reply.status_code, content_type="application/json")


class Nova(neighbours.Nova):
    """With as much as Horizon's page of a server reads."""

    def __init__(self):
        super().__init__()
        self.described = {}

    def add(self, uuid, name, project_id, node):
        self.servers[uuid] = node
        self.described[uuid] = {
            "id": uuid,
            "name": name,
            "tenant_id": project_id,
            "user_id": "someone",
            "status": "ACTIVE",
            "created": "2031-04-05T06:07:08Z",
            "image": "",
            "flavor": {"id": "gpu"},
            "key_name": None,
            "addresses": {},
            "metadata": {},
            "OS-EXT-STS:task_state": None,
            "OS-EXT-STS:power_state": 1,
            "OS-EXT-SRV-ATTR:hypervisor_hostname": node,
        }

    def answer(self, request):
        last = request.path.rpartition("/")[2]
        flavor = {"id": "gpu", "name": "gpu", "ram": 4096, "vcpus": 2, "disk": 20}
        bodies = {
            "servers": {"servers": [] if "marker" in request.GET else list(self.described.values())},
            "gpu": {"flavor": flavor},
            "os-volume_attachments": {"volumeAttachments": []},
            **{uuid: {"server": one} for uuid, one in self.described.items()},
        }
        return webob.Response(json_body=bodies[last]) if last in bodies else super().answer(request)


class Neutron(neighbours.Neighbour):
    """It has nothing, but Horizon's page of a server fails without one."""

    def answer(self, request):
        links = [{"rel": "self", "href": f"{self.url}/v2.0/"}]
        versions = [{"id": "v2.0", "status": "CURRENT", "links": links}]
        collection = request.path.rpartition("/")[2].replace("-", "_")
        return webob.Response(json_body={collection: []} if collection else {"versions": versions})


class Stack:
    def __init__(self, stack, directory, **options):
        python = os.environ.get("CYBORG_TEST_DASHBOARD_PYTHON")
        assert python, "Run these tests with `tools/test dashboard`, which installs Horizon and Keystone."
        self.state_dir = directory / "state"
        self.nova, self._neutron = Nova(), Neutron()
        stack.callback(self.nova.stop)
        stack.callback(self._neutron.stop)
        own = {
            # A busy machine must not make a host look silent.
            "DEFAULT": {"periodic_interval": 300},
            "nova": {"auth_type": "none", "endpoint_override": f"{self.nova.url}/v2.1"},
        }
        (directory / "cyborg.conf").write_text(config_text(own, options))
        arguments = ("--simulate", "--dashboard", python, "--dashboard-port", 0, *ANY_PORTS)
        files = ("--state-dir", self.state_dir, "--config-file", "cyborg.conf")
        self.local = local = stack.enter_context(Daemon(directory, "cyborg-local", *arguments, *files))
        eventually(lambda: "claim create" in local.log() or local.process.poll(), "the start", _START_TIMEOUT)
        assert local.process.poll() is None, local.log()
        self.url = re.search(r"Dashboard  (\S+)", local.log())[1]
        self.keystone_url = re.search(r"Keystone +(\S+)/v3", local.log())[1]
        self.api_url = re.search(r"API +(\S+)/v2", local.log())[1]
        self.relay = Relay(self.api_url)
        stack.callback(self.relay.stop)
        self.admin = self.api("admin")
        self._project_ids = {one.name: one.id for one in self.connect("admin").identity.projects()}

    @classmethod
    @contextmanager
    def running(cls, directory, **options):
        with ExitStack() as stack:
            yield cls(stack, directory, **options)

    def put_relay_and_stand_ins_in_the_catalog(self):
        stand_ins = {"compute": f"{self.nova.url}/v2.1", "network": self._neutron.url}
        accounts.create(self.keystone_url, {"accelerator": self.relay.url, **stand_ins})

    def connect(self, user):
        return accounts.connect(self.keystone_url, user)

    def project_id(self, name):
        return self._project_ids[name]

    def api(self, user, *, by_nova=False):
        service_token = self.connect("cyborg").auth_token if by_nova else None
        return Api(self.api_url, self.connect(user).auth_token, service_token=service_token, version="latest")

    def horizon_log(self):
        return (self.state_dir / "horizon/horizon.log").read_text()
