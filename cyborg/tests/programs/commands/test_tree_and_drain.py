"""device tree, drain, undrain and retire."""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from cyborg.objects.profiles import MEMORY_CLASS
from cyborg.tests.drivers.nvidia_cards import elastic_node
from cyborg.tests.support.clients import new_uuid
from cyborg.tests.support.shell import width
from cyborg.tests.support.site import GPU, OTHER_GPU, gpu
from cyborg.tests.support.stories import device_at, hold
from cyborg.tests.support.waiting import eventually

REASON = "fan $(id) \x1b]0;title\x07\nnext line"


def cells(table):
    """Of each row but the heading. A name has bars of its own, so the rule says where the columns are."""
    rule, _, _, *rows, _ = table.splitlines()
    corners = [index for index, one in enumerate(rule) if one == "+"]
    return [[row[left + 2 : right].rstrip() for left, right in pairwise(corners)] for row in rows]


def test_the_tree_shows_hosts_cards_slices_and_holders(site, openstack):
    site.admin.profile("gpu", {"resources:CUSTOM_PCI": "1"})
    site.admin.profile("slice", {f"resources:{MEMORY_CLASS}": "20"})
    server, claim = new_uuid(), new_uuid()
    whole = site.node("cn1", [gpu(), gpu(OTHER_GPU)])
    hold(site, whole, server=server)
    site.admin.call("POST", f"/devices/{device_at(site)['uuid']}/disable", {"reason": REASON}, expect=204)
    whole.unplug(OTHER_GPU)
    sliced = elastic_node(site, "cn2")
    site.placement.allocate(claim, sliced.provider(), **{MEMORY_CLASS: 20})
    site.admin.bind(site.admin.create("slice"), "cn2", sliced.provider(), claim)
    two_types = gpu(driver="nvidia", mdev_pool=16, mdev_types="small=2,large=8")
    specs = [{"address": GPU, "mdev_type": name} for name in ("small", "large")]
    site.node("cn3", [two_types], drivers="mdev_driver", mdev={"device_spec": specs}).stop()
    site.sql("UPDATE host SET alive_until = created_at WHERE name = 'cn3'")

    table = openstack.run("device tree")
    assert (width(table) <= 120, f"| |  `- server {server} |" in table) == (True, True)
    rows = cells(openstack.run("device tree --max-width 999"))
    assert [[name, *rest] for name, _, *rest in rows] == [
        ["cn1", "", "up"],
        [f"|- {GPU}", "0 of 1 free", r"allocated; disabled: fan $(id) \x1b]0;title\x07\nnext line"],
        [f"|  `- server {server}", "1 held", "Bound"],
        [f"`- {OTHER_GPU}", "0 of 1 free, 1 off offer", "missing"],
        ["cn2", "", "up"],
        [f"`- {GPU}", "60 of 80 GB free", "allocated"],
        [f"   `- claim {claim}", "20 GB held", "Bound"],
        ["cn3", "", "down"],
        [f"`- {GPU}", "", "silent"],
        [f"   |- cn3_{GPU}_small", "0 of 8 free, 8 off offer", ""],
        [f"   `- cn3_{GPU}_large", "0 of 2 free, 2 off offer", ""],
    ]
    assert (rows[5][1], rows[6][1].startswith("MIG 20gb/")) == ("GPU NVIDIA A100", True)

    host, card, holder = openstack.json("device tree --disabled")
    assert (card["state"], card["device_state"]) == (f"allocated; disabled: {REASON}", "allocated")
    assert card["name"] == GPU
    assert [one["parent_uuid"] for one in (host, card, holder)] == ["", host["uuid"], card["uuid"]]
    for filters in ("--host cn2", f"--device cn2_{GPU}", "--type gpu --limit 1", "--marker cn1 --limit 1"):
        assert [one["name"] for one in openstack.json(f"device tree {filters}")] == [
            "cn2",
            GPU,
            f"claim {claim}",
        ]
    assert "There are more hosts" in openstack.call("device tree --limit 2").errors
    assert "There is no host 'cn9'" in openstack.refusal("device tree --host cn9")


def test_a_drain_disables_lists_the_holders_and_waits_until_the_card_is_closed_and_clean(site, openstack):
    site.admin.profile("gpu", {"resources:CUSTOM_PCI": "1"})
    node, server = site.node(cards=[gpu(), gpu(OTHER_GPU)]), new_uuid()
    request = hold(site, node, server=server)
    assert "There is no device" in openstack.refusal(f"device drain cn1:{GPU} cn1:nothing")
    assert "Name the devices" in openstack.refusal("device drain")
    assert site.admin.devices(status="maintaining") == []

    (holder,) = openstack.json(f"device drain cn1:{GPU} --reason", REASON)
    assert (holder["holder"], holder["instance_uuid"], holder["project_id"]) == ("server", server, "blue")
    late = openstack.call("device drain --host cn1 --timeout 0 -f json")
    assert (late.status, json.loads(late.output)) == (1, [holder])
    assert f"The time is up: cn1:{GPU} still held" in late.errors
    assert [one["disabled_reason"] for one in site.admin.devices()] == [REASON, "its host is drained"]
    site.settle()
    assert site.placement.capacity(node.provider(OTHER_GPU)) == (1, 1)
    (left,) = openstack.json("device undrain --host cn1")
    assert left == {"device": f"cn1:{GPU}", "still_off_offer": f"disabled: {REASON}"}
    site.settle()
    assert site.placement.capacity(node.provider(OTHER_GPU)) == (1, 0)
    refusal = openstack.refusal(f"device retire cn1:{GPU} ../x --host cn1")
    assert all(cause in refusal for cause in ("Take it out", "../x: There is no", "The agent cn1 is alive"))

    site.run()
    with ThreadPoolExecutor(1) as pool:

        def start_drain():
            errors = io.StringIO()
            drain = pool.submit(
                openstack.call, f"device drain cn1:{GPU} --timeout 300 -f json", errors=errors
            )
            eventually(lambda: "still held" in errors.getvalue())
            return drain, errors

        drain, _ = start_drain()
        site.admin.call("POST", f"/devices/{device_at(site)['uuid']}/enable", expect=204)
        assert (drain.result().status, "enabled" in drain.result().errors.splitlines()[-1]) == (1, True)

        drain, errors = start_drain()
        with node.tenant(GPU, "weights"):
            site.nova.delete(request)
            eventually(lambda: "still to be closed and cleaned" in errors.getvalue())
            assert not drain.done()
        assert drain.result()[:2] == (0, "[]\n")
    assert (errors.getvalue().splitlines()[-1], node.memory(GPU)) == ("100% empty", None)
