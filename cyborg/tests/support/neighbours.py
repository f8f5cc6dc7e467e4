"""The other OpenStack services, on loopback. The cloud tier has the real Keystone and Nova."""

import http.client
import socket
import threading
from contextlib import closing
from datetime import UTC, datetime
from itertools import pairwise
from socketserver import ThreadingMixIn
from urllib.parse import urlsplit
from wsgiref import simple_server

import webob
import webob.dec

_NODE = "OS-EXT-SRV-ATTR:hypervisor_hostname"


class _Server(ThreadingMixIn, simple_server.WSGIServer):
    daemon_threads = True
    request_queue_size = 128


class _QuietHandler(simple_server.WSGIRequestHandler):
    def log_message(self, *arguments):
        pass


class Neighbour:
    """Records its calls, and answers 503 while `is_down`."""

    def __init__(self):
        self.is_down = False
        self.calls = []
        self._server = simple_server.make_server(
            "127.0.0.1", 0, webob.dec.wsgify(self._serve), _Server, _QuietHandler
        )
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self._is_stopped = threading.Event()
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()

    def stop(self):
        if not self._is_stopped.is_set():
            self._is_stopped.set()
            socket.create_connection(self._server.server_address).close()
            self._thread.join()
            self._server.server_close()

    def _listen(self):
        """`serve_forever` would either wake up all the time or be slow to stop."""
        while not self._is_stopped.is_set():
            self._server.handle_request()

    def _serve(self, request):
        self.calls.append((request.method, request.path))
        return webob.Response(status=503) if self.is_down else self.answer(request)


def forwarded(request, url, *more_headers):
    """What the server at that URL answers to it."""
    names = ("OpenStack-API-Version", "Content-Type", "Accept", *more_headers)
    headers = {name: request.headers[name] for name in names if request.headers.get(name)}
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request(request.method, request.path_qs, request.body, headers)
        reply = connection.getresponse()
        return webob.Response(reply.read(), status=reply.status, content_type="application/json")


class PlacementProxy(Neighbour):
    """The way to the real Placement, which a test can cut or interrupt."""

    def __init__(self, placement_url):
        super().__init__()
        self._placement_url = placement_url
        self.before_next_write = None

    def writes(self):
        return [call for call in self.calls if call[0] != "GET"]

    def answer(self, request):
        if request.method != "GET" and (interruption := self.before_next_write):
            self.before_next_write = None
            interruption()
        return forwarded(request, self._placement_url)


class Keystone(Neighbour):
    """A token is `PROJECT:ROLE,ROLE`. The projects `system`, `domain` and `unscoped` are those scopes.

    A login as the user `PROJECT:ROLE,ROLE` gives that token; any other user gets a service's.
    Roles imply others as after `keystone-manage bootstrap`.
    """

    def __init__(self):
        super().__init__()
        # URLs by service type, for the catalog.
        self.services = {"identity": f"{self.url}/v3"}
        # For each token that comes from an application credential.
        self.access_rules = {}
        self.limits = {"registered_limits": [], "limits": []}
        self.expires_at = "2999-01-01T00:00:00Z"

    def answer(self, request):
        version = {"id": "v3.14", "status": "stable", "links": [{"rel": "self", "href": f"{self.url}/v3/"}]}
        if (collection := request.path.rpartition("/")[2]) in self.limits:
            found = [one for one in self.limits[collection] if dict(request.GET).items() <= one.items()]
            return webob.Response(json_body={collection: found})
        if not request.path.endswith("/auth/tokens"):
            return webob.Response(json_body={"version": version})
        token = request.headers.get("X-Subject-Token")
        if token is None:
            user = request.json["auth"]["identity"].get("password", {}).get("user", {}).get("id", "")
            token = user if ":" in user else "service:service"
        if ":" not in token:
            return webob.Response(status=404)
        described = self._describe(*token.split(":"))
        if "nocatalog" in request.GET:
            del described["catalog"]
        if token in self.access_rules:
            described["application_credential"] = {"id": "1", "access_rules": self.access_rules[token]}
        response = webob.Response(json_body={"token": described})
        response.headers["X-Subject-Token"] = token
        return response

    def _describe(self, project, roles):
        for role, implied in pairwise(("admin", "manager", "member", "reader")):
            if role in roles.split(",") and implied not in roles.split(","):
                roles += f",{implied}"
        domain = {"id": "default", "name": "Default"}
        scopes = {"system": {"system": {"all": True}}, "domain": {"domain": domain}, "unscoped": {}}
        catalog = [
            {
                "id": kind,
                "name": kind,
                "type": kind,
                "endpoints": [
                    {"id": name, "region": "one", "interface": name, "url": url}
                    for name in ("internal", "public", "admin")
                ],
            }
            for kind, url in self.services.items()
        ]
        return {
            "methods": ["password"],
            "issued_at": "2020-01-01T00:00:00Z",
            "expires_at": self.expires_at,
            "user": {"id": f"user-of-{project}", "name": project, "domain": domain},
            "roles": [{"id": role, "name": role} for role in roles.split(",") if role],
            "catalog": catalog,
            **scopes.get(project, {"project": {"id": project, "name": project, "domain": domain}}),
        }


class Nova(Neighbour):
    def __init__(self):
        super().__init__()
        # The node of each server; None while it has no host.
        self.servers = {}
        # Those that it still remembers.
        self.deleted = set()
        self.deleting = set()
        self.events = []
        self.credentials_see_all_projects = True
        self.clock = lambda: datetime.now(UTC).replace(tzinfo=None)
        # When each server last changed, and its node then.
        self._changes = {}

    def change(self, server, node):
        self.servers[server], self._changes[server] = node, (self.clock(), node)

    def delete(self, server):
        self.deleted.add(server)
        self._changes[server] = self.clock(), self.servers.pop(server, None)

    def answer(self, request):
        if request.path.endswith("/os-migrations"):
            return webob.Response(json_body={"migrations": []})
        if request.path.endswith("/servers/detail") and "changes-since" in request.GET:
            since = datetime.fromisoformat(request.GET["changes-since"]).replace(tzinfo=None)
            changes = list(self._changes.items())
            found = [{"id": uuid, _NODE: node} for uuid, (time, node) in changes if time >= since]
            return webob.Response(json_body={"servers": found})
        if request.path.endswith("/os-server-external-events"):
            self.events += request.json["events"]
            events = [{**event, "code": self._code(event["server_uuid"])} for event in request.json["events"]]
            status = 200 if all(event["code"] == 200 for event in events) else 207
            return webob.Response(json_body={"events": events}, status=status)
        if request.path.endswith(("/servers", "/servers/detail")):
            found = self.deleted & {request.GET["uuid"]} if request.GET.get("deleted") else ()
            details = {"tenant_id": "blue"} if request.path.endswith("/detail") else {}
            return webob.Response(
                json_body={"servers": [{"id": one, **details} for one in found]},
                status=200 if self.credentials_see_all_projects else 403,
            )
        if "/servers/" in request.path:
            uuid = request.path.rpartition("/")[2]
            if uuid not in self.servers or not self.credentials_see_all_projects:
                return webob.Response(status=404)
            where = {
                _NODE: self.servers[uuid],
                "OS-EXT-STS:task_state": "deleting" if uuid in self.deleting else None,
            }
            return webob.Response(json_body={"server": {"status": "ACTIVE", "tenant_id": "blue", **where}})
        links = [{"rel": "self", "href": f"{self.url}/v2.1/"}]
        version = {
            "id": "v2.1",
            "status": "CURRENT",
            "min_version": "2.1",
            "version": "2.100",
            "links": links,
        }
        return webob.Response(json_body={"version": version})

    def _code(self, uuid):
        return 404 if uuid not in self.servers else 422 if self.servers[uuid] is None else 200
