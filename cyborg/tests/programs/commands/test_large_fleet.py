"""In a large fleet, the commands give the same answers without listing every provider."""

import pytest

from cyborg.client.library import large_fleet
from cyborg.objects.profiles import MEMORY_CLASS
from cyborg.tests.drivers.nvidia_cards import elastic_node
from cyborg.tests.support.clients import new_uuid
from cyborg.tests.support.site import GPU, OTHER_GPU, gpu
from cyborg.tests.support.stories import device_at, hold

pytestmark = pytest.mark.slow
CARD = {"resources:CUSTOM_PCI": "1"}
COUNTED = " In a fleet this large the counts are Cyborg's own. Name a host to compare them with Placement."


@pytest.fixture
def fleet(site):
    """Of its eight cards, three are held and one is disabled. Each host is one of Nova's."""
    site.admin.profile("gpu", CARD)
    nodes = [site.node("cn1", [gpu(), gpu(OTHER_GPU)])]
    site.admin.call("POST", f"/devices/{device_at(site, OTHER_GPU)['uuid']}/disable", expect=204)
    nodes += [site.node(f"cn{number}", [gpu(), gpu(OTHER_GPU)]) for number in (2, 3, 4)]
    for node in nodes[:3]:
        hold(site, node)
    for node in nodes:
        site.placement.replace(
            site.placement.providers()[node.name]["uuid"], "traits", ["COMPUTE_ACCELERATORS"]
        )
    site.settle()
    site.keep_books()
    return nodes


@pytest.fixture
def listed_across_hosts(site, monkeypatch):
    """The providers that Placement has given for questions about the whole fleet."""
    answer, listed = site.placement_proxy.answer, []

    def recording(request):
        response = answer(request)
        if response.status_code == 200 and not {*request.GET} & {"in_tree", "in_tree_0", "name"}:
            listed.extend(
                [*response.json.get("resource_providers", ()), *response.json.get("provider_summaries", ())]
            )
        return response

    monkeypatch.setattr(site.placement_proxy, "answer", recording)
    return listed


def test_explain_counts_what_it_would_have_listed(site, openstack, fleet, listed_across_hosts, monkeypatch):
    elastic_node(site, name="sliced")
    profiles = {
        "full": [{**CARD, "trait:CUSTOM_PCI_PRODUCT_ID_20B5": "forbidden"}],
        "typo": [{"resources:CUSTOM_PCJ": "1"}],
        "two-in-one": [{"resources:CUSTOM_PCI": "2"}],
        "odd-slice": [{f"resources:{MEMORY_CLASS}": "30"}],
    }
    for name, groups in {**profiles, "three": [CARD] * 3}.items():
        site.admin.profile(name, *groups)

    def explain(name):
        found = openstack.json(f"device profile explain {name}")
        return found["answer"], [{**one, "findings": len(one["findings"])} for one in found["groups"]]

    from_lists = {name: explain(name) for name in (*profiles, "gpu")}
    assert listed_across_hosts
    listed_across_hosts.clear()
    monkeypatch.setattr(large_fleet, "MOST_PROVIDERS", 5)
    for name in profiles:
        assert explain(name) == from_lists[name]
    answer, groups = explain("gpu")
    assert answer.endswith(f". There is room for 4, on 3 hosts.{COUNTED}")
    assert groups == from_lists["gpu"][1]
    assert explain("three")[0].startswith(
        "Each group fits somewhere, but no one host has room for all groups"
    )
    assert listed_across_hosts == []

    # Only Placement knows of these.
    site.placement.call("PUT", "/traits/CUSTOM_QUIET")
    traits = site.placement.call("GET", f"/resource_providers/{fleet[3].provider()}/traits")["traits"]
    site.placement.replace(fleet[3].provider(), "traits", [*traits, "CUSTOM_QUIET"])
    site.admin.profile("quiet", {**CARD, "trait:CUSTOM_QUIET": "required"})
    assert explain("quiet")[0] == "It fits now, for example on cn4."
    for node, address in (
        (fleet[1], OTHER_GPU),
        (fleet[2], OTHER_GPU),
        (fleet[3], GPU),
        (fleet[3], OTHER_GPU),
    ):
        site.placement.allocate(new_uuid(), node.provider(address), CUSTOM_PCI=1)
    assert "4 held back in Placement" in explain("gpu")[0]


def test_claims_fill_the_fleet_and_are_listed(site, openstack, fleet, listed_across_hosts, monkeypatch):
    monkeypatch.setattr(large_fleet, "MOST_PROVIDERS", 5)
    site.run()
    claims = {openstack.json("claim create gpu")["uuid"] for _ in range(3)}
    (free,) = (one for one in site.admin.get("/capacity", amount=1)["capacity"] if not one["refusal"])
    (killed,) = site.admin.create("gpu")
    site.placement.allocate(killed, *free["providers"], kind="CYBORG_CLAIM", project="admin", CUSTOM_PCI=1)
    listed = openstack.call("claim list -f value -c uuid")
    assert ({*listed.output.split()}, listed.errors) == ({*claims, killed}, "")
    site.admin.delete(killed)
    assert "not listed in a fleet this large (there are 1)" in openstack.call("claim list").errors
    openstack.run(f"claim delete {killed}")
    openstack.run("claim create gpu")
    assert "CUSTOM_PCI: 7 full; 1 drained or disabled." in openstack.refusal("claim create gpu")
    assert listed_across_hosts == []
