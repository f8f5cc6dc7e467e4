"""Taking over an OldCloud on a site."""

from collections import Counter, defaultdict
from contextlib import contextmanager

from cyborg.takeover import command
from cyborg.tests.support.old_cloud import REQUESTS


def publish(placement, old):
    """Make Placement as Nova and Cyborg 17 leave it when all is well."""
    devices = {device["id"]: device for device in old.rows["devices"]}
    roots = {name: placement.create_root(name) for name in {one["hostname"] for one in devices.values()}}
    attributes, servers, made = defaultdict(list), defaultdict(Counter), {None}
    for attribute in old.rows["attributes"]:
        attributes[attribute["deployable_id"]].append((attribute["key"], attribute["value"]))
    for request in old.rows[REQUESTS]:
        if request["state"] == "Bound":
            servers[request["device_rp_uuid"]][request["instance_uuid"]] += 1
    for deployable in old.rows["deployables"]:
        uuid, pairs = deployable["rp_uuid"], attributes[deployable["id"]]
        if uuid in made or not (resource_class := dict(pairs).get("rc")):
            continue
        made.add(uuid)
        device, total = devices[deployable["device_id"]], deployable["num_accelerators"]
        provider = {
            "uuid": uuid,
            "name": deployable["name"],
            "parent_provider_uuid": roots[device["hostname"]],
        }
        placement.call("POST", "/resource_providers", provider)
        placement.replace(uuid, "traits", list({value for key, value in pairs if key.startswith("trait")}))
        placement.replace(uuid, "inventories", {resource_class: {"total": total, "max_unit": total}})
        left = total
        for server, count in servers[uuid].items():
            # Two requests share a Xilinx card's one unit.
            if amount := min(count, left):
                placement.allocate(server, uuid, **{resource_class: amount})
                left -= amount
        if device["status"] == "maintaining":
            placement.replace(uuid, "inventories", {resource_class: {"total": total, "reserved": total}})


def upgrade(site, **flags):
    """The lines that `cyborg-dbsync upgrade` prints."""
    lines = []
    command.upgrade(site.conf(with_api=False), site.database, lines.append, **flags)
    return lines


@contextmanager
def old_tables_in(site, old):
    """Sites share a database, so the tables must not outlive the test."""
    old.write(site.database.engine)
    try:
        yield
    finally:
        old.drop(site.database.engine)


@contextmanager
def taken_over(site, old):
    """On a site that has no hosts yet. Gives the lines of the report."""
    publish(site.placement, old)
    with old_tables_in(site, old):
        yield upgrade(site)
