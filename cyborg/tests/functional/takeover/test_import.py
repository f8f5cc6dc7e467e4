"""A healthy Cyborg 17 is taken over, and nobody notices."""

import json
from datetime import UTC, datetime

import pytest

from cyborg.tests.support.clients import SERVICE_TOKEN, address_of, new_uuid
from cyborg.tests.support.old_cloud import REQUESTS, OldCloud
from cyborg.tests.support.takeover import old_tables_in, taken_over, upgrade

pytestmark = pytest.mark.database
FPGA = {"resources:FPGA": "1", "trait:CUSTOM_FAKE_DEVICE": "required"}
LISTS = {
    "device_profiles": "device_profiles",
    "devices": "devices",
    "deployables": "deployables",
    "attributes": "attributes",
    "accelerator_requests": "arqs",
}


def healthy_cloud(release=17):
    old = OldCloud(release)
    first = old.fake_device("cn1", updated_at=datetime(2025, 1, 2, 3, 4, 5))
    old.fake_device("cn2", status="maintaining" if release >= 11 else "enabled")
    old.attribute(first, "rack", "r12 'é' %s")
    one = old.profile("fpga", FPGA, description="für alle")
    two = old.profile("Two", {"resources:FPGA": "1", "accel:z": "1", "accel:a": "2"}, FPGA)
    old.bound(one, first, old.handles(first)[8], project_id="green", updated_at=datetime(2025, 6, 7))
    server = new_uuid()
    for group in (0, 1):
        old.bound(two, first, instance_uuid=server, device_profile_group_id=group)
    old.request(one, created_at=datetime.now(UTC).replace(tzinfo=None, microsecond=0))
    old.request(one, "Unbound")
    old.request(one, "BindFailed", hostname="cn1", device_rp_uuid=first["rp_uuid"], instance_uuid=new_uuid())
    return old


def lists_of_cyborg_17(old):
    """What it answers at 2.3, but for the links."""
    profiles, handles = (
        {row["id"]: row for row in old.rows[name]} for name in ("device_profiles", "attach_handles")
    )

    def quoted(row, columns, **more):
        times = {
            name: row[name] and f"{row[name].isoformat()}+00:00" for name in ("created_at", "updated_at")
        }
        return {**{name: row.get(name) for name in ("uuid", *columns.split())}, **times, **more}

    def request(row):
        handle = handles.get(row.get("attach_handle_id"), {})
        return quoted(
            row,
            "state device_profile_group_id hostname device_rp_uuid instance_uuid project_id",
            device_profile_name=profiles[row["device_profile_id"]]["name"],
            attach_handle_type=handle.get("attach_type", ""),
            attach_handle_uuid=handle.get("uuid"),
            attach_handle_info=json.loads(handle.get("attach_info", "{}")),
        )

    def deployable(row):
        own = [
            {one["key"]: one["value"]} for one in old.rows["attributes"] if one["deployable_id"] == row["id"]
        ]
        columns = "name parent_id root_id num_accelerators device_id rp_uuid driver_name bitstream_id"
        return quoted(row, columns, attributes_list=json.dumps(own))

    device = "type vendor model std_board_info vendor_board_info hostname status"
    return {
        "device_profiles": [
            quoted(row, "name description", **json.loads(row["profile_json"])) for row in profiles.values()
        ],
        "devices": [quoted(row, device) for row in old.rows["devices"]],
        "deployables": list(map(deployable, old.rows["deployables"])),
        "attributes": [quoted(row, "deployable_id key value") for row in old.rows["attributes"]],
        "accelerator_requests": list(map(request, old.rows[REQUESTS])),
    }


def lists(site):
    api = site.api(version="2.3")
    return {
        path: [{name: one[name] for name in one.keys() - {"links"}} for one in api.get(f"/{path}")[key]]
        for path, key in LISTS.items()
    }


def test_every_list_reads_the_same_whichever_release_wrote_the_tables(site, subtests):
    for release in (4, 5, 6, 11, 17):
        old = healthy_cloud(release)
        with subtests.test(release=release), old_tables_in(site, old):
            site.placement_proxy.is_down = True
            upgrade(site, again=True)
            assert lists(site) == lists_of_cyborg_17(old)


def test_the_agents_come_and_nothing_changes_but_life_goes_on(site):
    old = healthy_cloud()
    first, disabled = (one["rp_uuid"] for one in old.rows["deployables"])
    with taken_over(site, old) as report:
        assert "Found: failed bind 1." in report
        assert not site.placement_proxy.writes()
        site.nova_service.is_down = True
        site.settle()
        site.pass_time(3000)
        site.settle()
        # Not even long after: no agent has been heard, so the fault may be ours.
        assert (site.placement.capacity(first), site.placement.capacity(disabled)) == ((16, 0), (16, 16))

        for name in ("cn1", "cn2"):
            site.fake_node(name, agent={"standalone": False, "resource_provider_name": name})
        assert lists(site) == lists_of_cyborg_17(old)
        assert (site.placement.capacity(first), site.placement.capacity(disabled)) == ((16, 0), (16, 16))
        assert ("PUT", f"/resource_providers/{first}/inventories") not in site.placement_proxy.writes()
        assert len(site.placement.providers()) == 4

        # Every table counts on from the ids that were kept.
        site.admin.profile("rest", {"resources:FPGA": "13"})
        site.fake_node("cn3")
        site.nova.bind(site.nova.create("rest"), "cn1", first)
        site.nova.bind(site.nova.create("fpga"), "cn1", first, expect=404)
        bound = site.admin.requests(state="Bound")
        assert len(set(map(address_of, bound))) == len(bound) == 16
        assert site.admin.deployables()[-1]["device_id"] > old.rows["devices"][-1]["id"]
        assert (
            site.admin.get("/attributes")["attributes"][-1]["deployable_id"]
            > old.rows["deployables"][-1]["id"]
        )


@pytest.fixture
def before_any_agent(site):
    old = OldCloud()
    deployable, profile = old.fake_device("cn1"), old.profile("fpga", FPGA)
    owners = (None, "admin", None, "blue")
    requests = [old.bound(profile, deployable, project_id=owner) for owner in owners]
    with taken_over(site, old):
        yield requests


def test_nova_is_served_at_once_and_later_says_who_owns_what(site, before_any_agent):
    ownerless, evacuated, of_lost_server, deleted = (one["instance_uuid"] for one in before_any_agent)
    blue, nova = site.api("blue:member,reader"), site.api("blue:member,reader", service_token=SERVICE_TOKEN)
    for request in before_any_agent:
        (found,) = nova.requests(instance=request["instance_uuid"])
        assert (found["uuid"], found["state"]) == (request["uuid"], "Bound")
    blue.delete(before_any_agent[-1]["uuid"], expect=403)
    nova.call("DELETE", "/accelerator_requests", params={"instance": deleted}, expect=204)

    site.nova_service.servers = dict.fromkeys((ownerless, evacuated), "cn1")
    site.nova_service.is_down = True
    for _ in range(3):
        site.settle()
    assert blue.requests() == []
    site.nova_service.is_down = False
    site.pass_time(301)
    site.settle()
    assert [one["instance_uuid"] for one in blue.requests()] == [ownerless, evacuated]
    assert site.admin.requests(instance=of_lost_server)[0]["project_id"] is None

    site.nova_service.calls.clear()
    site.pass_time(301)
    site.settle()
    assert site.nova_service.calls == []
