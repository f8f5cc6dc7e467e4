"""device profile explain, beside what the real Placement answers."""

import pytest
import requests

from cyborg.objects.profiles import MEMORY_CLASS, STORAGE_CLASS
from cyborg.sim.extents import StoreDescription
from cyborg.sim.hardware.lvm import Lvm
from cyborg.tests.drivers.nvidia_cards import elastic_node
from cyborg.tests.support.clients import new_uuid
from cyborg.tests.support.site import GPU, OTHER_GPU, gpu
from cyborg.tests.support.stories import device_at, hold

CARD = {"resources:CUSTOM_PCI": "1"}
A100, T4 = "CUSTOM_PCI_PRODUCT_ID_20B5", "CUSTOM_PCI_PRODUCT_ID_1EB8"


def placement_has_a_candidate(site, groups):
    """Asked as Nova asks, but for the host's traits."""
    query = {"group_policy": "none"}
    for index, group in enumerate(groups):
        entries = [(*key.split(":"), value) for key, value in group.items()]
        resources = [f"{name}:{value}" for kind, name, value in entries if kind == "resources"]
        traits = ["!" * (value == "forbidden") + name for kind, name, value in entries if kind == "trait"]
        query |= {
            f"resources_{index}": ",".join(resources) or None,
            f"required_{index}": ",".join(traits) or None,
        }
    response = requests.get(
        f"{site.placement_proxy.url}/allocation_candidates",
        query,
        headers={"OpenStack-API-Version": "placement 1.39"},
        timeout=120,
    )
    return bool(response.json().get("allocation_requests"))


@pytest.fixture
def explain(site, openstack):
    def explained(*groups, placement_is_right=True):
        name = site.admin.profile(f"p{new_uuid()}", *groups)["name"]
        found = openstack.json(f"device profile explain {name}")
        groups = site.admin.get("/device_profiles", name=name)["device_profiles"][0]["placement_groups"]
        assert (found["fits"] == placement_has_a_candidate(site, groups)) == placement_is_right, found
        return found

    return explained


def counts(found):
    (group,) = found["groups"]
    return {name: value for name, value in group.items() if isinstance(value, int) and value}


def test_each_provider_is_counted_under_what_keeps_it_out(site, openstack, explain):
    site.admin.profile("gpu", CARD)
    held, cleaning, disabled, missing, failed, leaked = (f"0000:0{number}:00.0" for number in range(1, 7))
    node = site.node(cards=map(gpu, (held, cleaning, disabled, missing, failed, leaked)))
    site.node("other", [gpu(ids="10de:1eb8")])
    site.node("silent", [gpu()]).stop()
    site.sql("UPDATE host SET alive_until = created_at WHERE name = 'silent'")
    hold(site, node, held)
    node.unplug(missing)
    site.admin.call("POST", f"/devices/{device_at(site, disabled)['uuid']}/disable", expect=204)
    released = [hold(site, node, address) for address in (failed, cleaning)]
    node.change(failed, reset_fails=True)
    site.placement.allocate(new_uuid(), node.provider(leaked), CUSTOM_PCI=1)
    a100 = {**CARD, f"trait:{A100}": "required"}
    with node.tenant(cleaning, "weights"):
        site.nova.delete(*released)
        site.settle()
        # For a while, Placement still offers the cards of a dead agent.
        found = explain(a100, placement_is_right=False)
        assert "Placement offers 1 of them even so, and a bind there is refused." in found["answer"]
        site.sql("UPDATE host SET silent = true WHERE name = 'silent'")
        site.sql("UPDATE deployable SET publish_due = created_at")
        site.settle()
        found = explain(a100)
    assert not found["fits"]
    assert counts(found) == {
        "providers": 8,
        "wrong_traits": 1,
        "disabled": 1,
        "silent": 1,
        "unhealthy": 1,
        "quarantined": 1,
        "cleaning": 1,
        "full": 1,
        "held_back": 1,
    }
    assert (
        "CUSTOM_PCI: 1 held back in Placement; 1 drained or disabled; 1 on a host whose agent"
        in found["answer"]
    )
    assert f"1 full; 1 without the required trait {A100}." in found["answer"]
    assert f"cn1_{leaked} is held back because Placement has 1 of it allocated" in found["answer"]

    assert "A claim fits now, for example on other. A server does not" in explain(CARD)["answer"]
    site.placement.replace(site.placement.providers()["other"]["uuid"], "traits", ["COMPUTE_ACCELERATORS"])
    assert (
        explain(CARD)["answer"] == "It fits now, for example on other. There is room for up to 2, on 2 hosts."
    )
    table = openstack.run("device profile explain gpu --host cn1")
    assert all(text in table for text in ("False", "with that class: 6", f"1 full (cn1_{held})"))
    assert "There is no host 'cn9'" in openstack.refusal("device profile explain gpu --host cn9")
    assert "no device profile 'gpu.json'" in openstack.refusal("device profile explain gpu.json")


def test_mistakes_in_a_profile_are_named_with_their_near_misses(site, explain):
    node = site.node(cards=[gpu()])
    site.node("cn2", [gpu(ids="10de:1eb8")])
    site.placement.replace(
        node.provider(), "traits", [*site.placement.traits(node.provider()), "CUSTOM_BY_HAND"]
    )
    for group, words in [
        ({"resources:CUSTOM_PCIE": "1"}, "No device has the class CUSTOM_PCIE. Did you mean CUSTOM_PCI?"),
        ({**CARD, f"trait:{A100[:-1]}": "required"}, f"required trait {A100[:-1]}. Did you mean {A100}?"),
        ({**CARD, f"trait:{T4}X": "forbidden"}, f"so refuses the whole request. Did you mean {T4}?"),
        (
            {**CARD, f"trait:{T4}": "forbidden", f"trait:{A100}": "forbidden"},
            f"1 with the forbidden trait {T4}",
        ),
        (
            {**CARD, f"trait:{T4}": "required", f"trait:{A100}": "required"},
            f"1 without the required trait {T4}",
        ),
        ({**CARD, "trait:CUSTOM_BY_HAND": "required"}, "for example on cn1"),
        ({**CARD, "trait:CUSTOM_BY_HAND": "forbidden", f"trait:{T4}": "forbidden"}, "trait CUSTOM_BY_HAND"),
        ({"resources:CUSTOM_PCI": "2"}, "2 unable to give 2 (it has only 1 in all)"),
        ({**CARD, "resources:FPGA": "1"}, "Put each class in a group of its own."),
    ]:
        assert words in explain(group)["answer"]
    assert "group 1. It asks for no resources" in explain(CARD, {f"trait:{T4}": "required"})["answer"]
    assert "Did you mean" not in explain({**CARD, "trait:CUSTOM_WATER_COOLED": "required"})["answer"]

    site.placement.replace(site.placement.create_root("nova"), "inventories", {"VGPU": {"total": 4}})
    assert "not Cyborg's fit too" in explain({"resources:VGPU": "1"}, placement_is_right=False)["answer"]


def test_groups_that_each_fit_need_one_host_and_more_hosts_need_no_more_calls(site, explain):
    site.node("cn1", [gpu()])
    site.node("cn2", [gpu(ids="10de:1eb8")])
    a100, t4 = ({**CARD, f"trait:{trait}": "required"} for trait in (A100, T4))
    assert "no one host has a free provider for every group" in explain(a100, t4)["answer"]

    def calls_for_two_cards():
        site.placement_proxy.calls.clear()
        assert "no one host has room for all groups together" in explain(CARD, CARD)["answer"]
        return len(site.placement_proxy.calls)

    among_two = calls_for_two_cards()
    site.node("cn3", [gpu()])
    assert calls_for_two_cards() == among_two
    site.node("cn4", [gpu(), gpu(OTHER_GPU, ids="10de:1eb8")])
    for groups in ((a100, t4), (CARD, CARD)):
        assert "for example on cn4" in (answer := explain(*groups)["answer"])
        assert answer.endswith("There is room for 1, on 1 host.")
    answer = explain({"resources:CUSTOM_PCI": "2"})["answer"]
    assert answer.startswith("Nothing can serve group 0. Use 2 groups that each ask for 1")


def test_sized_classes_are_explained_by_their_sizes_and_room(site, explain):
    def memory(size):
        return {f"resources:{MEMORY_CLASS}": str(size)}

    node = elastic_node(site, shapes=(10, 20, 40))
    assert counts(explain(memory(40))) == {"providers": 1, "free": 1}
    assert "unable to give 80 (its sizes are 10, 20, 40)" in explain(memory(80))["answer"]
    assert "unable to give 30" in explain(memory(30))["answer"]
    assert explain(memory(40), memory(20), memory(20))["fits"]
    assert "no one host has room for all groups" in explain(*map(memory, (40, 40, 10)))["answer"]
    site.admin.profile("half", memory(40))
    for _ in range(2):
        site.placement.allocate(consumer := new_uuid(), node.provider(GPU), **{MEMORY_CLASS: 40})
        site.admin.bind(site.admin.create("half"), "cn1", node.provider(GPU), consumer)
        site.settle()
    assert counts(explain(memory(10))) == {"providers": 1, "full": 1}

    store = site.fake_node("store")
    store.install(Lvm(volume_groups=[StoreDescription(name="scratch", size_gib=10, volumes={"logs": 3})]))
    store.start(agent={"enabled_drivers": "lvm_driver"}, lvm={"device_spec": {"volume_group": "scratch"}})
    site.settle()
    for size, cause in {7: "free", 8: "full", 11: "wrong_amount"}.items():
        assert counts(explain({f"resources:{STORAGE_CLASS}": str(size)})) == {"providers": 1, cause: 1}


def test_a_free_card_that_placement_does_not_offer_is_held_back(site, explain):
    node = site.node(cards=[gpu()], agent={"standalone": False})
    assert "held back because it is not in Placement yet" in explain(CARD)["answer"]
    site.placement.create_root("cn1")
    site.pass_time(20)
    site.settle()
    for edit, words in (
        ({"reserved": 2}, "2 of its 2 reserved"),
        ({"min_unit": 2, "max_unit": 2}, "only 2 to 2"),
    ):
        site.placement.replace(node.provider(), "inventories", {"CUSTOM_PCI": {"total": 2, **edit}})
        assert words in explain(CARD)["answer"]
