"""Servers that were booted under the real Cyborg 17 live on under us."""

import pytest

from cyborg.objects.names import provider_uuid
from cyborg.tests.cloud.accounts import Account
from cyborg.tests.cloud.books import check_servers, provider_books
from cyborg.tests.cloud.cyborg17 import DATABASE, Succession
from cyborg.tests.cloud.instances import PROFILES
from cyborg.tests.cloud.processes import wait_until
from cyborg.tests.cloud.settings import HOSTS

BUSY, DISABLED = PROVIDERS = [provider_uuid(f"{host}_FakeDevice") for host in HOSTS]
LISTS = ("/device_profiles", "/devices", "/deployables", "/attributes", "/accelerator_requests")


@pytest.fixture
def succession(cloud, monkeypatch):
    """The other tests' Cyborg stands aside meanwhile, and every account speaks Cyborg 17's last version."""
    cloud.cyborg.kill()
    for user in ("admin", "alice"):
        old_client = Account(cloud.settings, user, accelerator="2.3").accelerator
        monkeypatch.setattr(getattr(cloud, user), "accelerator", old_client)
    # Deleting a provider would upset nova-compute. Cyborg 17 fills one that is empty.
    for uuid in PROVIDERS:
        for part in ("traits", "inventories"):
            cloud.admin.placement.call("DELETE", f"/resource_providers/{uuid}/{part}")
    succession = Succession(cloud.openstack)
    try:
        yield succession
        while cloud.servers:
            cloud.servers.pop().delete()
    finally:
        succession.stop()
        monkeypatch.undo()
        cloud.cyborg.bring_audit_forward()
        for process in cloud.cyborg.processes:
            process.start()
        cloud.openstack.wait_for_http(cloud.cyborg.api)


def without_links(rows):
    """Cyborg 17's are wrong unless it is mounted at /accelerator."""
    return [{name: value for name, value in row.items() if name != "links"} for row in rows]


def test_servers_outlive_the_take_over_of_cyborg_17(cloud, succession):
    cyborg, here = cloud.admin.accelerator, {"availability_zone": HOSTS[0]}

    def lists():
        return {path: without_links(*cyborg.get(path).values()) for path in LISTS}

    def reserved():
        return [provider_books(cloud.admin, uuid)["reserved"] for uuid in PROVIDERS]

    succession.start_old()
    wait_until(lambda: sum(bool(one["rp_uuid"]) for one in lists()["/deployables"]) == 2, "its two reports")
    cyborg.call("POST", "/device_profiles", [{"name": "fpga", "groups": PROFILES["fpga"]}])
    kept, ownerless, leaked = (server.becomes("ACTIVE") for server in cloud.create("fpga", 3, **here))
    (spare,) = cyborg.get("/devices", hostname=HOSTS[1])["devices"]
    cyborg.call("POST", f"/devices/{spare['uuid']}/disable")
    held, before = without_links(check_servers([kept, ownerless])), lists()
    (left_behind,) = without_links(leaked.requests())
    succession.stop()

    # As Nova leaves a request while no Cyborg answers, and as releases before 17 record one.
    leaked.delete()
    disown = f"UPDATE {DATABASE}.extended_accelerator_requests SET project_id = NULL WHERE uuid = %s"
    cloud.settings.mariadb.sql(disown, held[1]["uuid"])
    report = succession.dbsync("upgrade")
    assert f"no allocation: request {left_behind['uuid']}" in report
    assert f"ownerless request: request {held[1]['uuid']}" in report

    succession.start_our_control_plane()
    before["/accelerator_requests"].remove(left_behind)
    wait_until(lambda: not leaked.requests(), "the leak to be released")
    wait_until(lambda: len(cloud.alice.accelerator.get("/accelerator_requests")["arqs"]) == 2, "the owner")
    assert lists() == before
    kept.act("reboot", {"type": "HARD"})
    assert without_links(check_servers([kept, ownerless])) == held

    succession.start_our_agents()
    services = Account(cloud.settings, "admin").accelerator
    wait_until(
        lambda: {one["state"] for one in services.get("/services")["services"]} == {"up"}, "the agents"
    )
    assert lists() == before
    wait_until(lambda: reserved() == [0, 16], "the leak's unit to be on offer")
    ownerless.act("reboot", {"type": "HARD"})
    newcomer = cloud.boot("fpga")
    assert without_links(check_servers([kept, ownerless, newcomer]))[:2] == held
    assert newcomer.host() == HOSTS[0]

    for server in (kept, ownerless, newcomer):
        server.delete()
    assert lists()["/accelerator_requests"] == []
    assert provider_books(cloud.admin, BUSY) == {"allocations": {}, "total": 16, "reserved": 0}
    assert provider_books(cloud.admin, DISABLED)["reserved"] == 16
