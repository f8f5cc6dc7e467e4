"""Sources of bitstreams for tests: a stand-in for Glance, and a directory."""

import hashlib
import json
from dataclasses import dataclass, field

import webob

from cyborg.tests.support.clients import new_uuid
from cyborg.tests.support.neighbours import Neighbour

AGENTS_PROJECT = "downloader"
_NOT_FILTERS = {"limit", "marker", "sort", "visibility", "member_status"}


def put_in_directory(directory, content, properties=None, **keys):
    """`keys` are those of the side file, such as `project`. Return the image's UUID."""
    side = {"uuid": new_uuid(), "sha256": hashlib.sha256(content).hexdigest(), "properties": properties or {}}
    side.update(keys)
    (directory / f"{side['uuid']}.bin").write_bytes(content)
    (directory / f"{side['uuid']}.bin.yaml").write_text(json.dumps(side))
    return side["uuid"]


@dataclass
class StoredImage:
    record: dict
    # Bytes, or a function that gives the pieces of a download. Changing it leaves the record's hash as it is.
    content: object
    # The status of each project that it is shared with.
    members: dict = field(default_factory=dict)

    def is_visible(self, project, roles, member_status="all"):
        visibility = self.record["visibility"]
        is_member = project in self.members and member_status in ("all", self.members[project])
        return (
            "admin" in roles
            or project == self.record["owner"]
            or visibility in ("public", "community")
            or (visibility == "shared" and is_member)
        )


class Glance(Neighbour):
    """It joins the catalog of `keystone`, whose tokens it understands. Use it in a `with`."""

    def __init__(self, keystone):
        super().__init__()
        self.images = {}
        self.page_limit = 1000
        # They count only beside a service token.
        self.expired_tokens = set()
        # The token and the service token of each call.
        self.tokens = []
        self._keystone = keystone
        keystone.services["image"] = self.url

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.stop()

    def account(self, roles="member,reader"):
        """An agent's [glance] options."""
        return {
            "auth_type": "v3password",
            "auth_url": f"{self._keystone.url}/v3",
            "user_id": f"{AGENTS_PROJECT}:{roles}",
            "password": "secret",
        }

    def add(self, content, properties=None, *, owner="admin", visibility="public", **fields):
        """Return the image's UUID."""
        record = {
            "id": new_uuid(),
            "name": f"image{len(self.images)}",
            "status": "active",
            "owner": owner,
            "visibility": visibility,
            "os_hidden": False,
            "size": len(content),
            "os_hash_algo": "sha512",
            "os_hash_value": hashlib.sha512(content).hexdigest(),
            "tags": [],
            **(properties or {}),
            **fields,
        }
        self.images[record["id"]] = StoredImage(record, content)
        return record["id"]

    def share(self, uuid, project=AGENTS_PROJECT, status="pending"):
        self.images[uuid].record["visibility"] = "shared"
        self.images[uuid].members[project] = status

    def downloads(self):
        return [path.split("/")[3] for _, path in self.calls if path.endswith("/file")]

    def answer(self, request):
        if not request.path.startswith("/v2/images"):
            version = {
                "id": "v2.17",
                "status": "CURRENT",
                "links": [{"rel": "self", "href": f"{self.url}/v2/"}],
            }
            return webob.Response(json_body={"versions": [version]}, status=300)
        token, service_token = request.headers.get("X-Auth-Token", ""), request.headers.get("X-Service-Token")
        self.tokens.append((token, service_token))
        if ":" not in token or (token in self.expired_tokens and not service_token):
            return webob.Response(status=401)
        project, roles = token.split(":")[0], token.split(":")[1].split(",")
        uuid, _, part = request.path.removeprefix("/v2/images").strip("/").partition("/")
        if {"admin", "member", "reader"}.isdisjoint(roles):
            return webob.Response(status=404 if uuid else 403)
        if not uuid:
            return self._list(request.GET, project, roles)
        image = self.images.get(uuid)
        if image is None or not image.is_visible(project, roles):
            return webob.Response(status=404)
        return self._download(image, roles) if part == "file" else webob.Response(json_body=image.record)

    def _download(self, image, roles):
        if image.record["status"] == "deactivated" and "admin" not in roles:
            return webob.Response(status=403)
        if image.record["status"] == "queued":
            return webob.Response(status=204)
        if isinstance(image.content, bytes):
            return webob.Response(image.content, content_type="application/octet-stream")
        response = webob.Response(app_iter=image.content(), content_type="application/octet-stream")
        response.content_length = image.record["size"]
        return response

    def _list(self, query, project, roles):
        images, wanted = list(self.images.values()), query.get("visibility")
        if marker := query.get("marker"):
            if marker not in self.images:
                return webob.Response(status=400)
            if not self.images[marker].is_visible(project, roles):
                return webob.Response(status=403)
            images = images[list(self.images).index(marker) + 1 :]
        filters = {"os_hidden": False, **{name: query[name] for name in set(query) - _NOT_FILTERS}}
        records = [
            image.record
            for image in images
            if image.is_visible(project, roles, query.get("member_status", "accepted"))
            and wanted in (None, "all", image.record["visibility"])
            and (wanted or image.record["visibility"] != "community" or image.record["owner"] == project)
            and all(image.record.get(name) == value for name, value in filters.items())
        ]
        limit = min(int(query.get("limit", 25)), self.page_limit)
        page = {"images": records[:limit]}
        if len(records) >= limit:
            page["next"] = f"/v2/images?marker={records[limit - 1]['id']}"
        return webob.Response(json_body=page)
