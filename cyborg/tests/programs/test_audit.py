"""cyborg-manage audit. The services tier runs --fix as a program, through a broker."""

import json

import pytest

from cyborg.manage.auditing.audit import Audit
from cyborg.rpc.client import ConductorClient
from cyborg.tests.programs.forked import refusal, run
from cyborg.tests.support.clients import new_uuid
from cyborg.tests.support.site import gpu
from cyborg.tests.support.stories import hold

CARDS = [f"0000:0{number}:00.0" for number in range(1, 8)]


@pytest.fixture
def node(site):
    site.admin.profile("gpu", {"resources:CUSTOM_PCI": "1"})
    site.placement.create_root("cn1")
    return site.node(cards=map(gpu, CARDS), agent={"standalone": False})


def audit(site, *, fix=False, host=None):
    conf = site.conf(with_api=False)
    conductor = ConductorClient(site.transport(conf)) if fix else None
    return Audit(conf, site.database, rate=1000, pause=0.05).run(host, lambda count: None, conductor)


def boot(site, node, address):
    server = new_uuid()
    site.nova_service.servers[server] = "cn1"
    site.placement.allocate(server, node.provider(address), CUSTOM_PCI=1)
    hold(site, node, address, server)
    return server


@pytest.mark.slow
def test_it_names_each_difference_and_fixes_only_what_the_conductor_may(site, node):
    placement, providers = site.placement, list(map(node.provider, CARDS))
    living, gone, forgotten = (boot(site, node, address) for address in CARDS[3:6])
    assert audit(site).as_text() == "Providers compared: 7. Nothing differs."

    placement.call("DELETE", f"/resource_providers/{providers[0]}")
    placement.replace(providers[1], "traits", ["OWNER_CYBORG", "CUSTOM_PCI_NVIDIA", "CUSTOM_THEIRS"])
    placement.call("PUT", f"/resource_providers/{providers[1]}", {"name": "renamed"})
    placement.replace(providers[2], "inventories", {"CUSTOM_PCI": {"total": 5, "max_unit": 1}})
    for server in (living, gone):
        placement.call("DELETE", f"/allocations/{server}")
    site.nova_service.servers = {living: "cn1"}
    placement.allocate(stranger := new_uuid(), providers[6], CUSTOM_PCI=1)
    placement.replace(placement.create_root("left\nover"), "traits", ["OWNER_CYBORG"])
    writes, result = site.placement_proxy.writes(), audit(site)
    expected = [
        (0, "Placement does not have it", True),
        (1, "Placement calls it 'renamed'", True),
        (1, "Placement lacks CUSTOM_PCI_PRODUCT_ID_20B5.", True),
        (2, "CUSTOM_PCI has total 5, not 1.", True),
        (3, f"{living} has no allocation. Nova has that server on 'cn1'.", True),
        (4, f"{gone} has no allocation. Nova has no such server.", True),
        (5, f"{forgotten} holds it. Nova has no such server. It is kept until", False),
        (6, f"{stranger} is allocated 1 CUSTOM_PCI, and its requests hold 0. Nova has no such", False),
    ]
    *found, unknown = result.differences
    for one, (card, detail, fixable) in zip(found, expected, strict=True):
        assert (one.provider, one.fixable) == (f"cn1_{CARDS[card]}", fixable)
        assert detail in one.detail
    assert (unknown.provider, unknown.kind, unknown.fixable) == ("'left\\nover'", "unknown_provider", False)
    assert (result.exit_code, site.placement_proxy.writes()) == (3, writes)
    assert audit(site, host="cn1").differences == found

    node.stop()
    site.run()
    result = audit(site, fix=True)
    assert (result.fixed, result.exit_code) == (found[:4], 3)
    assert not any(one.fixable for one in result.differences)
    assert "It is kept, and its units are reserved" in result.differences[0].detail
    assert "It will be released at" in result.differences[1].detail
    assert ("CUSTOM_THEIRS" in placement.traits(providers[1]), len(site.admin.requests())) == (True, 3)
    assert (placement.consumers(providers[6]), "left\nover" in placement.providers()) == ([stranger], True)


def test_an_outage_is_never_taken_for_agreement(site, node):
    boot(site, node, CARDS[0])
    command = [site.directory, "cyborg-manage", "--config-file", "cyborg.conf", "audit", "--rate=1000"]
    site.conf(with_api=False)
    clean = run(*command, "--format=json")
    assert (clean.returncode, json.loads(clean.stdout)["providers"]) == (0, len(CARDS))
    for name, service in (("Placement", site.placement_proxy), ("Nova", site.nova_service)):
        service.is_down = True
        result = run(*command)
        service.is_down = False
        assert (result.returncode, f"Could not look: {name} is not available" in result.stdout) == (1, True)
        assert "Nothing differs" not in result.stdout
    site.nova_service.credentials_see_all_projects = False
    weak = audit(site)
    assert (weak.exit_code, weak.differences, "may not see" in weak.as_text()) == (1, [], True)
    assert "There is no host 'cn9'" in refusal(*command, "--host=cn9")
    site.conf({"database": {"connection": "sqlite:///empty.sqlite"}}, with_api=False)
    assert "cyborg-dbsync" in refusal(*command)
