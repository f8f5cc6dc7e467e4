"""The calls that Nova makes, through a client that costs little itself."""

import http.client
import json
import time
from contextlib import closing
from typing import Any, NamedTuple

from cyborg.objects.names import new_uuid
from cyborg.tests.cloud.accounts import Account

_REQUESTS = "/accelerator_requests"
_STILL_BINDING = 423


class Target(NamedTuple):
    profile: str
    host: str
    provider: str


class NovaClient:
    """It sends a user's token with a service token, on a new connection each time."""

    def __init__(self, settings: Any, user: str = "alice") -> None:
        self._address = settings.address("cyborg-api")
        self._headers = {
            "X-Auth-Token": Account(settings, user).login.get_token(),
            "X-Service-Token": Account(settings, "service").login.get_token(),
            "Content-Type": "application/json",
            "Accept": "application/json",
        }

    def send(self, method: str, path: str, body: object = None) -> bytes:
        """The answer's body; empty while a bind is unresolved."""
        with closing(http.client.HTTPConnection(self._address, timeout=900)) as connection:
            content = None if body is None else json.dumps(body).encode()
            connection.request(method, f"/v2{path}", content, self._headers)
            response = connection.getresponse()
            answer = response.read()
        if response.status == _STILL_BINDING:
            return b""
        if response.status >= 400:
            raise RuntimeError(f"{method} {path}: {response.status} {answer[:300]!r}")
        return answer

    def boot(self, target: Target) -> str:
        """Return the server's UUID, once its request is Bound."""
        server = new_uuid()
        self.send("GET", f"/device_profiles?name={target.profile}")
        created = json.loads(self.send("POST", _REQUESTS, {"device_profile_name": target.profile}))
        values = {"hostname": target.host, "device_rp_uuid": target.provider, "instance_uuid": server}
        patch = [{"op": "add", "path": f"/{name}", "value": value} for name, value in values.items()]
        self.send("PATCH", _REQUESTS, {request["uuid"]: patch for request in created["arqs"]})
        while not (resolved := self._resolved(server)):
            time.sleep(0.005)
        if [request["state"] for request in resolved] != ["Bound"]:
            raise RuntimeError(f"The bind failed: {resolved}")
        return server

    def cycle(self, target: Target) -> None:
        self.send("DELETE", f"{_REQUESTS}?instance={self.boot(target)}")

    def _resolved(self, server: str) -> list[dict[str, Any]]:
        answer = self.send("GET", f"{_REQUESTS}?instance={server}&bind_state=resolved")
        return list(json.loads(answer)["arqs"]) if answer else []
