"""What DevStack has running before it starts the plugin's services."""

import webob
import yaml

from cyborg.local.placement_child import PlacementChild
from cyborg.tests.devstack.machine import PASSWORD
from cyborg.tests.support.clients import PlacementAdmin
from cyborg.tests.support.neighbours import Keystone, Nova


class _KeystoneOfMachine(Keystone):
    """Beside DevStack's own, it has the users and endpoints that the plugin asked for."""

    def __init__(self, machine, urls):
        super().__init__()
        self._machine = machine
        self._urls = urls

    def answer(self, request):
        if request.method == "POST":
            user = request.json["auth"]["identity"]["password"]["user"]
            roles = {"admin": "admin", "nova": "admin", **dict(self._machine.calls("create_service_user"))}
            if user["name"] not in roles or user["password"] != PASSWORD:
                return webob.Response(status=401)
            request.headers["X-Subject-Token"] = f"service:service,member,reader,{roles[user['name']]}"
        return super().answer(request)

    def _describe(self, project, roles):
        token = super()._describe(project, roles)
        entries = [(kind, "one", url) for kind, url in self._urls.items()]
        for kind, region, url in (*entries, *self._machine.calls("get_or_create_endpoint")):
            endpoint = {"id": kind, "region": region, "interface": "public", "url": url}
            token["catalog"].append({"id": kind, "name": kind, "type": kind, "endpoints": [endpoint]})
        return token


class Cloud:
    def __init__(self, machine, mariadb, rabbitmq):
        mariadb.sql("DROP DATABASE IF EXISTS cyborg")
        mariadb.create_database("cyborg")
        rabbitmq.drop_waiting_calls()
        self._placement = PlacementChild(machine.root / "placement", 0, durable=False)
        self.placement = PlacementAdmin(self._placement.url)
        self._nova = Nova()
        self._keystone = _KeystoneOfMachine(
            machine, {"placement": self._placement.url, "compute": f"{self._nova.url}/v2.1"}
        )
        auth = {"auth_url": f"{self._keystone.url}/v3", "username": "admin", "password": PASSWORD}
        auth |= {"project_name": "admin", "user_domain_id": "default", "project_domain_id": "default"}
        clouds = {"clouds": {"devstack-admin": {"auth": auth}}}
        (machine.root / "clouds.yaml").write_text(yaml.safe_dump(clouds))
        machine.settings |= {
            "KEYSTONE_SERVICE_URI": auth["auth_url"],
            "DATABASE_URL": mariadb.url("NAME"),
            "TRANSPORT_URL": rabbitmq.url(),
        }

    def close(self):
        for server in (self._keystone, self._nova, self._placement):
            server.stop()
