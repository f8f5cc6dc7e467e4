"""/hosts and /capacity, from microversion 2.7."""

import pytest

from cyborg.objects.profiles import MEMORY_CLASS
from cyborg.tests.drivers.nvidia_cards import elastic_node
from cyborg.tests.functional.api.wire import refused
from cyborg.tests.support.clients import new_uuid
from cyborg.tests.support.site import GPU, OTHER_GPU, gpu
from cyborg.tests.support.statements import recording
from cyborg.tests.support.stories import device_at, hold

pytestmark = pytest.mark.database


def holders(api):
    (host,) = api.get("/hosts", device_state="allocated")["hosts"]
    (device,) = host["devices"]
    (deployable,) = device["deployables"]
    assert (host["name"], device["address"], deployable["stock"]["held"]) == ("cn1", GPU, 1)
    return [(one["instance_uuid"], one["standalone"]) for one in deployable["holders"]]


def test_hosts_and_capacity_take_as_many_statements_for_more_hosts_and_hide_others_holders(site, node):
    hold(site, node, server=(server := new_uuid()))

    def statements():
        with recording(site) as recorded:
            for path in ("/hosts", "/hosts?limit=9&type=PCI", "/capacity"):
                site.admin.get(path)
        return len(recorded)

    for_one = statements()
    others = [
        site.node(name, [gpu(), gpu(OTHER_GPU)], drivers="pci_driver,fake_driver") for name in ("b", "c")
    ]
    assert statements() == for_one
    assert holders(site.admin) == holders(site.api("blue:manager", version="2.7")) == [(server, False)]
    assert holders(site.api("green:manager", version="2.7")) == []

    held, free = site.admin.get("/capacity", resource_class="CUSTOM_PCI")["capacity"]
    assert (held["providers"], held["stock"]["free"]) == ({node.provider(): f"cn1_{GPU}"}, 0)
    assert free["providers"].keys() == {one.provider(at) for one in others for at in (GPU, OTHER_GPU)}
    totals = {
        one["stock"]["resource_class"]: one["stock"]["total"]
        for one in site.admin.get("/capacity", hostname="b")["capacity"]
    }
    assert totals == {"CUSTOM_PCI": 1, "FPGA": 16}
    for path, status in (("/hosts", 404), ("/capacity", 404), ("/operations?sort_dir=desc", 400)):
        refused(site.api(version="2.6"), "GET", path, None, status, "2.7")


def refusals(site, amount):
    entries = site.admin.get("/capacity", amount=amount)["capacity"]
    return {uuid: one["refusal"] and one["refusal"]["reason"] for one in entries for uuid in one["providers"]}


def test_capacity_placement_and_a_bind_agree_on_which_cards_are_available(site):
    site.admin.profile("gpu", {"resources:CUSTOM_PCI": "1"})
    reasons = (None, "full", "cleaning", "quarantined", "disabled", "unhealthy")
    at = {reason: f"0000:0{number}:00.0" for number, reason in enumerate(reasons, 1)}
    node = site.node(cards=map(gpu, at.values()))
    hold(site, node, at["full"])
    node.unplug(at["unhealthy"])
    site.admin.call("POST", f"/devices/{device_at(site, at['disabled'])['uuid']}/disable", expect=204)
    released = [hold(site, node, at[reason]) for reason in ("cleaning", "quarantined")]
    node.change(at["quarantined"], reset_fails=True)
    with node.tenant(at["cleaning"], "weights"):
        site.nova.delete(*released)
        site.settle()
        assert refusals(site, 1) == {node.provider(address): reason for reason, address in at.items()}
        assert refusals(site, 2)[node.provider(at[None])] == "wrong_amount"
        for reason, address in at.items():
            assert site.placement.capacity(node.provider(address)) == (1, 1 if reason else 0)
            # A bind waits for a card that is being cleaned.
            status = 202 if reason in (None, "cleaning") else 409
            site.admin.bind(site.admin.create("gpu"), "cn1", node.provider(address), expect=status)
    assert "refusal" not in site.api(version="2.7").get("/capacity")["capacity"][0]
    refused(site.api(version="2.7"), "GET", "/capacity?amount=1", None, 400, "2.8")
    refused(site.admin, "GET", "/capacity?amount=0", None, 400, "amount")


def test_a_slice_is_refused_when_the_free_memory_is_scattered(site):
    node = elastic_node(site, shapes=(10, 20, 40))
    site.admin.profile("slice", {f"resources:{MEMORY_CLASS}": "10"})
    requests = [site.admin.create("slice") for _ in range(7)]
    for request in requests:
        site.admin.bind(request, "cn1", node.provider())
    site.settle()
    for (request,) in requests[1:-1]:
        site.admin.delete(request)
    site.settle()
    assert site.admin.get("/capacity")["capacity"][0]["stock"]["free"] == 60
    answers = {amount: refusals(site, amount)[node.provider()] for amount in (10, 20, 30, 40)}
    assert answers == {10: None, 20: None, 30: "wrong_amount", 40: "full"}

    (offered,) = site.admin.get("/capacity/classes")["classes"]
    traits = site.admin.get("/capacity")["capacity"][0]["stock"]["traits"]
    assert offered == {
        "resource_class": MEMORY_CLASS,
        "traits": traits,
        "sizes": [10, 20, 40],
        "providers": 1,
    }

    ((deployable,),) = (one["deployables"] for one in site.admin.get("/hosts/cn1")["devices"])
    slices = {one.pop("handle_key"): one for one in deployable["slices"]}
    assert (deployable["cell_count"], slices.keys()) == (
        8,
        {one["handle_key"] for one in deployable["holders"]},
    )
    cells = {cell for one in slices.values() for cell in one["cells"]}
    assert [(one["amount"], one["state"]) for one in slices.values()] == [(10, "held")] * 2
    assert {cell // 4 for cell in cells} == {0, 1}, "One in each half shuts out the 40."


def test_profiles_and_failed_binds_are_listed_newest_first_and_holds_until_they_end(site, node):
    site.admin.profile("later", {"resources:CUSTOM_PCI": "1"})
    assert site.admin.get("/device_profiles", sort_dir="desc")["device_profiles"][0]["name"] == "later"

    request = hold(site, node)
    assert len(site.admin.get("/usage", held="true")["usage"]) == 1
    site.nova.delete(request)
    site.settle()
    assert [len(site.admin.get("/usage", **query)["usage"]) for query in ({"held": "true"}, {})] == [0, 1]

    site.node("cn2", [gpu(at, bind_fails=True) for at in (GPU, OTHER_GPU)])
    servers = [new_uuid(), new_uuid()]
    for server, deployable in zip(servers, site.admin.deployables(hostname="cn2"), strict=True):
        site.nova.bind(site.nova.create("later"), "cn2", deployable["rp_uuid"], server, expect=None)
        site.settle()
    for project, expected in (("blue", servers[::-1]), ("green", [])):
        failures = site.admin.get("/bind_failures", project_id=project, sort_dir="desc")["bind_failures"]
        assert [one["instance_uuid"] for one in failures] == expected
