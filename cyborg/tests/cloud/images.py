"""Images in Glance."""


def upload(account, content, visibility="public", **properties):
    """The id of the new image."""
    image = {"visibility": visibility, "disk_format": "raw", "container_format": "bare", **properties}
    uuid = account.image.call("POST", "/v2/images", image)["id"]
    binary = {"Content-Type": "application/octet-stream"}
    account.image.call("PUT", f"/v2/images/{uuid}/file", data=content, headers=binary)
    return uuid


def share(owner, uuid, project_id):
    owner.image.call("POST", f"/v2/images/{uuid}/members", {"member": project_id})


def corrupt(settings, uuid):
    """Change its last byte in Glance's store, as a bad disk would."""
    path = settings.directory / "images/file" / uuid
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)
