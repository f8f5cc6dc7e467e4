"""The standalone client library."""

from concurrent.futures import ThreadPoolExecutor

import openstack.connection
import pytest

from cyborg.client import ClaimError, Claims, NoCandidate, NoSuchClaim
from cyborg.tests.support.claims import connect
from cyborg.tests.support.clients import new_uuid
from cyborg.tests.support.neighbours import Neighbour, forwarded
from cyborg.tests.support.site import GPU, OTHER_GPU, gpu
from cyborg.tests.support.stories import hold
from cyborg.tests.support.waiting import eventually


def test_a_claim_from_start_to_end(site, node):
    site.run()
    claims = connect(site)
    claim = claims.create("gpu")
    assert (claim.state, claim.hostname, [one.address for one in claim.attachments]) == (
        "Bound",
        "cn1",
        [GPU],
    )
    assert site.placement.consumers(node.provider()) == [claim.uuid]
    assert list(claims.list()) == [claims.get(claim.uuid)] == [claim]
    with pytest.raises(NoCandidate):
        claims.create("gpu")
    claims.delete(claim.uuid)
    assert (site.admin.requests(), site.placement.consumers(node.provider())) == ([], [])
    eventually(lambda: site.placement.capacity(node.provider()) == (1, 0))
    with pytest.raises(NoSuchClaim):
        claims.delete(claim.uuid)


def test_groups_traits_and_the_host_are_honoured(site, node):
    site.node("cn2", [gpu(), gpu(OTHER_GPU, ids="10de:1eb8")], drivers="pci_driver,fake_driver")
    not_a100 = {"resources:CUSTOM_PCI": "1", "trait:CUSTOM_PCI_PRODUCT_ID_20B5": "forbidden"}
    site.admin.profile("mixed", not_a100, {"resources:FPGA": "2"})
    site.run()
    claims = connect(site)
    assert [one.address for one in claims.create("mixed").attachments] == [
        OTHER_GPU,
        "0000:0c:00.1",
        "0000:0c:00.2",
    ]
    assert claims.create("gpu", host="cn2").hostname == "cn2"
    with pytest.raises(NoCandidate):
        claims.create("gpu", host="cn2")


def test_a_failure_or_a_timeout_leaves_nothing_behind(site, node):
    claims = connect(site)
    site.admin.profile("unheard-of", {"resources:CUSTOM_UNHEARD_OF": "1"})
    for profile, timeout, why in (
        ("nope", 300, "no device profile"),
        ("unheard-of", 300, "No device has"),
        ("gpu", 0, "The time is up"),
    ):
        with pytest.raises(ClaimError, match=why):
            claims.create(profile, timeout=timeout)
    site.placement_proxy.is_down = True
    with pytest.raises(ClaimError, match="503") as outage:
        claims.create("gpu")
    assert "Undoing" not in str(outage.value)
    site.placement_proxy.is_down = False
    site.settle()
    node.change(GPU, bind_fails=True)
    site.run()
    with pytest.raises(ClaimError, match="vfio-pci refused"):
        claims.create("gpu")
    assert (site.admin.requests(), site.placement.consumers(node.provider())) == ([], [])


@pytest.mark.database
def test_racing_claims_each_get_a_card_of_their_own(site):
    site.admin.profile("gpu", {"resources:CUSTOM_PCI": "1"})
    site.node(cards=[gpu(f"0000:0{number}:00.0") for number in range(4)])
    site.run()
    with ThreadPoolExecutor(4) as pool:
        claims = list(pool.map(lambda claims: claims.create("gpu"), [connect(site) for _ in range(4)]))
    assert len({claim.attachments[0].address for claim in claims}) == 4


def test_a_server_is_no_claim(site, node):
    server, claims = new_uuid(), connect(site)
    site.placement.allocate(server, node.provider(), CUSTOM_PCI=1)
    request = hold(site, node, server=server)
    assert list(claims.list()) == []
    with pytest.raises(NoSuchClaim):
        claims.delete(server)
    assert (site.admin.request(request)["state"], site.placement.consumers(node.provider())) == (
        "Bound",
        [server],
    )


@pytest.mark.parametrize(
    ("pin", "words"), [("auto", "6 on a host whose agent is silent"), ("19", "dead_.* its agent is down")]
)
def test_a_host_whose_agent_is_down_is_passed_over(site, pin, words):
    site.admin.profile("gpu", {"resources:CUSTOM_PCI": "1"})
    (dead := site.node("dead", [gpu(f"0000:0{number}:00.0") for number in range(6)])).stop()
    site.node("alive", [gpu()])
    site.pass_time(200)
    site.run()
    claims = connect(site, site.start_api(upgrade_levels={"api": pin}))
    assert claims.create("gpu").hostname == "alive"
    with pytest.raises(ClaimError, match=words):
        claims.create("gpu")
    assert len(site.admin.requests()) == 1
    refusal = site.admin.bind(site.admin.create("gpu"), "dead", dead.provider("0000:00:00.0"), expect=409)
    assert "accelerator.provider_unavailable" in refusal.text


def test_a_conflict_that_no_host_would_mend_is_not_tried_on_another(site, monkeypatch):
    site.admin.profile("gpu", {"resources:CUSTOM_PCI": "1"})
    for name in ("cn1", "cn2"):
        site.node(name, [gpu()])
    site.run()
    claims = connect(site)
    # Every call takes too long to reach the conductor.
    monkeypatch.setattr("cyborg.conductor.allocation.requests._MAX_DELAY", -1)
    with pytest.raises(ClaimError, match="to reach a conductor"):
        claims.create("gpu")
    assert len(site.admin.get("/bind_failures")["bind_failures"]) == 1


@pytest.mark.database
def test_another_projects_claim_keeps_its_allocation(site, node):
    site.run()
    claim = connect(site).create("gpu")
    stranger = openstack.connection.Connection(
        auth_type="v3password",
        auth={"auth_url": f"{site.keystone.url}/v3", "user_id": "service", "password": "secret"},
        accelerator_endpoint_override=f"{site.url}/v2",
        placement_endpoint_override=site.placement_proxy.url,
    )
    with pytest.raises(NoSuchClaim):
        Claims(stranger).delete(claim.uuid)
    assert site.placement.consumers(node.provider()) == [claim.uuid]


def test_a_read_is_repeated_if_its_connection_closes_without_an_answer(site, node):
    class Closing(Neighbour):
        def answer(self, request):
            if self.calls.count(("GET", "/v2/accelerator_requests")) == 1:
                raise ConnectionAbortedError
            return forwarded(request, site.url, "X-Auth-Token")

    proxy = Closing()
    try:
        assert connect(site, proxy.url).list(host="cn1") == []
    finally:
        proxy.stop()
    assert proxy.calls.count(("GET", "/v2/accelerator_requests")) == 3
