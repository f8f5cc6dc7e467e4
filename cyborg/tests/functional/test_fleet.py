"""What a host costs the control plane, and what goes first when there is too much to do."""

from collections import Counter

import pytest
import webob

from cyborg.objects.errors import Unavailable
from cyborg.tests.support import neighbours
from cyborg.tests.support.clients import new_uuid
from cyborg.tests.support.site import gpu
from cyborg.tests.support.stories import hold

ADDRESSES = [f"0000:0{number}:00.0" for number in range(8)]


def placement_calls(site):
    """Since the last look, by method and by the last word of the path."""
    calls, site.placement_proxy.calls = site.placement_proxy.calls, []
    return Counter((method, path.rpartition("/")[2]) for method, path in calls)


def audit(site):
    site.pass_time(601)
    site.settle()


def test_placement_calls_of_a_first_report_an_allocation_and_an_audit(site, node):
    placement_calls(site)
    big = site.node("cn2", cards=map(gpu, ADDRESSES))
    assert placement_calls(site) == {
        ("GET", "resource_providers"): 1,
        ("POST", "resource_providers"): 1 + 8,
        ("PUT", "traits"): 8,
        ("PUT", "inventories"): 8,
    }
    audit(site)
    assert placement_calls(site) == {("GET", "resource_providers"): 2}

    provider, server = big.provider(ADDRESSES[0]), new_uuid()
    site.placement.allocate(server, provider, CUSTOM_PCI=1)
    request = hold(site, big, ADDRESSES[0], server)
    assert placement_calls(site) == {
        ("GET", "traits"): 1,
        ("GET", "inventories"): 1,
        ("PUT", "inventories"): 1,
    }
    one_more = {("GET", "resource_providers"): 2, ("GET", "allocations"): 1}
    audit(site)
    assert placement_calls(site) == one_more
    site.nova.delete(request)
    site.conduct()
    site.settle()
    assert placement_calls(site) == {
        ("GET", "traits"): 2,
        ("GET", "inventories"): 2,
        ("PUT", "inventories"): 1,
    }
    assert site.placement.capacity(provider) == (1, 0)


@pytest.mark.database
def test_edits_by_hand_are_mended_after_one_list_and_without_reading_the_other_providers(site):
    site.options.append({"conductor": {"drift_interval": 45}})
    site.restart_conductors()
    node = site.node(cards=map(gpu, ADDRESSES))
    site.stop_clock()
    edited, deleted, renamed, untagged = (node.provider(address) for address in ADDRESSES[:4])

    def published():
        providers = site.placement.providers().values()
        return {
            one["name"]: (site.placement.traits(one["uuid"]), site.placement.inventories(one["uuid"]))
            for one in providers
        }

    def calls_of_a_check():
        site.placement_proxy.calls.clear()
        site.pass_time(46)
        site.settle()
        return site.placement_proxy.calls

    before = published()
    assert calls_of_a_check() == [("GET", "/resource_providers")]
    site.placement.replace(edited, "inventories", {"CUSTOM_PCI": {"total": 9}})
    site.placement.call("DELETE", f"/resource_providers/{deleted}")
    site.placement.call("PUT", f"/resource_providers/{renamed}", {"name": "other"})
    site.placement.replace(untagged, "traits", [])
    read = {path.split("/")[2] for _, path in calls_of_a_check() if path.count("/") > 1}
    assert (published(), read) == (before, {edited, deleted, renamed, untagged})
    assert calls_of_a_check() == [("GET", "/resource_providers")]


def test_one_conductor_checks_for_drift_for_all(site, node):
    site.options.append({"conductor": {"drift_interval": 45}})
    site.restart_conductors()
    site.start_conductor()
    site.stop_clock()
    site.settle()
    for _ in range(2):
        placement_calls(site)
        site.pass_time(46)
        site.conductors.reverse()
        site.conduct()
        site.conductors.reverse()
        site.conduct()
        assert placement_calls(site)["GET", "resource_providers"] == 1


def test_a_conductor_for_binds_and_one_for_reports_do_all_that_one_for_both_does(site, node):
    whole = site.conductors.pop()
    whole.stop()
    for role in ("binds", "reports"):
        site.options.append({"conductor": {"role": role}})
        site.start_conductor()
    for_binds, for_reports = site.conductors

    def names(*conductors):
        return {loop.name for one in conductors for loop in (*one.loops, *one.bookkeeping)}

    assert names(for_binds, for_reports) == names(whole)
    request = hold(site, node)
    assert site.placement.capacity(node.provider()) == (1, 1)
    node.plug(gpu(ADDRESSES[0]))
    site.settle()
    assert f"cn1_{ADDRESSES[0]}" not in site.placement.providers()
    site.conductors.reverse()
    site.settle()
    assert site.placement.capacity(node.provider(ADDRESSES[0])) == (1, 0)

    for_reports.stop()
    site.nova.delete(request)
    with pytest.raises(Unavailable):
        node.report()


@pytest.mark.slow
def test_the_audit_keeps_to_its_rate_and_to_whole_hosts(site):
    site.options.append({"conductor": {"audit_rate": 1}})
    site.restart_conductors()
    for name in ("a", "b", "c"):
        site.node(name, cards=map(gpu, ADDRESSES[:4]))
    site.stop_clock()

    def hosts_audited_after(seconds):
        placement_calls(site)
        site.pass_time(seconds)
        site.settle()
        return placement_calls(site)["GET", "resource_providers"]

    assert [hosts_audited_after(seconds) for seconds in (601, 1, 2, 2, 2, 9)] == [1, 0, 1, 0, 1, 0]


def test_calls_to_placement_go_through_the_environments_proxy(site, monkeypatch):
    proxy = neighbours.Neighbour()
    proxy.is_down = True
    site.placement_proxy.is_down = True
    site.fake_node()
    with monkeypatch.context() as environment:
        for name in ("no_proxy", "NO_PROXY"):
            environment.delenv(name, raising=False)
        environment.setenv("http_proxy", proxy.url)
        site.restart_conductors()
        placement_calls(site)
        site.pass_time(2)
        site.settle()
    proxy.stop()
    assert (bool(proxy.calls), placement_calls(site)) == (True, {})


def test_a_provider_made_again_by_hand_with_its_old_generation_is_repaired_within_a_day(site, node):
    before = site.placement.providers()["cn1_0000:3b:00.0"]
    site.placement.call("DELETE", f"/resource_providers/{node.provider()}")
    twin = {key: before[key] for key in ("uuid", "name", "parent_provider_uuid")}
    site.placement.call("POST", "/resource_providers", twin)
    site.placement.replace(node.provider(), "traits", ["CUSTOM_RACK_4"])
    site.placement.replace(node.provider(), "inventories", {"CUSTOM_PCI": {"total": 9}})
    assert site.placement.providers()[before["name"]]["generation"] == before["generation"]
    site.pass_time(86401)
    site.settle()
    assert site.placement.capacity(node.provider()) == (1, 0)


def test_a_trait_that_changes_while_a_bind_waits_to_be_published_is_published_too(site, node):
    site.nova.bind(site.nova.create("gpu"), node.name, node.provider())
    body = {"deployable_id": site.admin.deployables()[0]["uuid"], "key": "trait_tier", "value": "CUSTOM_GOLD"}
    site.placement_proxy.before_next_write = lambda: site.admin.call("POST", "/attributes", body, expect=201)
    site.settle()
    assert "CUSTOM_GOLD" in site.placement.traits(node.provider())
    assert site.placement.capacity(node.provider()) == (1, 1)


@pytest.mark.database
def test_a_provider_that_placement_fails_on_keeps_no_other_of_its_host_waiting(site, monkeypatch):
    node = site.node(cards=map(gpu, ADDRESSES[:3]))
    site.admin.profile("gpu", {"resources:CUSTOM_PCI": "1"})
    *broken, sound = (node.provider(address) for address in ADDRESSES[:3])
    for address in ADDRESSES[:2]:
        hold(site, node, address)
    answer = site.placement_proxy.answer

    def fail_for_some(request):
        return webob.Response(status=500) if any(one in request.path for one in broken) else answer(request)

    def try_a_few_times(pause):
        for _ in range(4):
            site.conduct()
            site.pass_time(pause)

    monkeypatch.setattr(site.placement_proxy, "answer", fail_for_some)
    site.placement.replace(sound, "inventories", {"CUSTOM_PCI": {"total": 9}})
    site.pass_time(601)
    try_a_few_times(10)
    assert site.placement.capacity(sound) == (1, 0)

    for device in site.admin.devices():
        site.admin.call("POST", f"/devices/{device['uuid']}/disable", expect=204)
    try_a_few_times(2)
    assert site.placement.capacity(sound) == (1, 1)


def test_a_provider_that_is_made_again_gets_no_capacity_without_its_traits(site, node):
    request = hold(site, node)
    traits = site.placement.traits(node.provider())
    site.placement.call("DELETE", f"/resource_providers/{node.provider()}")
    site.nova.delete(request)
    # The provider is made, and then Placement is away.
    site.placement_proxy.before_next_write = lambda: setattr(site.placement_proxy, "is_down", True)
    site.conduct()
    site.placement_proxy.is_down = False
    site.pass_time(2)
    site.settle()
    assert (site.placement.capacity(node.provider()), site.placement.traits(node.provider())) == (
        (1, 0),
        traits,
    )
