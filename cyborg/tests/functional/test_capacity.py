"""The fleet's totals, and how many more of a profile fit, beside what really binds."""

import pytest

from cyborg.objects.profiles import MEMORY_CLASS
from cyborg.tests.drivers.nvidia_cards import DRIVER, card
from cyborg.tests.support.ai_server import ai_server, gpus_of
from cyborg.tests.support.clients import new_uuid
from cyborg.tests.support.pools import GPUS, NICS, Server, gpus, nics, plain_server
from cyborg.tests.support.site import gpu
from cyborg.tests.support.statements import recording
from cyborg.tests.support.stories import device_at, fail_a_release, hold

CARD = {"resources:CUSTOM_PCI": "1"}
A100, T4 = ({**CARD, f"trait:CUSTOM_PCI_PRODUCT_ID_{product}": "required"} for product in ("20B5", "1EB8"))


def totals(site, **query):
    found = site.admin.get("/capacity/totals", **query)["totals"]
    assert all(one["total"] == one["held"] + one["free"] + sum(one["unavailable"].values()) for one in found)
    return {
        (one["resource_class"], one["model"]): {
            "held": one["held"],
            "free": one["free"],
            **one["unavailable"],
        }
        for one in found
    }


def fit(site, *groups, **query):
    """The count, or else the group that nothing serves and the reason."""
    found = site.admin.call("POST", "/capacity/fits", {"groups": groups}, params=query, expect=200).json()
    assert not found["is_cut_short"]
    assert bool(found["count"]) == bool(found["hosts"]) == (found["obstacle"] is None)
    return found["count"] or (found["obstacle"]["group"], found["obstacle"]["reason"])


def before_and_after_summing(site, question):
    answer = question()
    site.keep_books()
    assert question() == answer
    return answer


def memory(size):
    return {f"resources:{MEMORY_CLASS}": str(size)}


@pytest.mark.database
def test_totals_and_fits_follow_each_change_at_once_and_like_hosts_are_read_as_one(site):
    site.admin.profile("gpu", CARD)
    site.admin.profile("mixed", {**CARD, "resources:FPGA": "1"})
    held, failed, disabled, spare = (f"0000:0{number}:00.0" for number in range(1, 5))
    node = site.node(cards=[*map(gpu, (held, failed, disabled)), gpu(spare, ids="10de:1eb8")])
    like = [site.node(name, [gpu(), gpu("0000:3c:00.0")]) for name in ("cn2", "cn3")]

    def state():
        by_model = {model[-4:]: one for (_, model), one in totals(site).items()}
        return by_model["20b5"], [fit(site, *groups) for groups in ([CARD], [A100, A100], [A100, T4])]

    assert before_and_after_summing(site, state) == ({"held": 0, "free": 7}, [8, 3, 1])
    hold(site, node, held)
    fail_a_release(site, node, failed)
    site.admin.call("POST", f"/devices/{device_at(site, disabled)['uuid']}/disable", expect=204)
    out = {"held": 1, "quarantined": 1, "disabled": 1}
    assert before_and_after_summing(site, state) == ({**out, "free": 4}, [5, 2, (None, "full")])
    assert totals(site, host="cn2", resource_class="CUSTOM_PCI").popitem()[1] == {"held": 0, "free": 2}
    assert (totals(site, resource_class="PGPU"), fit(site, A100, host="cn1")) == ({}, (0, "disabled"))
    assert fit(site, CARD, {"resources:PGPU": "1"}) == (1, "no_such_class")
    assert fit(site, {**A100, **T4}) == (0, "wrong_traits")
    assert fit(site, {"resources:CUSTOM_PCI": "2"}) == (0, "wrong_amount")
    fits = site.admin.get("/capacity/fits")["fits"]
    assert [(one["name"], one["count"], one["hosts"]) for one in fits] == [("gpu", 5, 3), ("mixed", 0, 0)]
    assert "several classes" in fits[1]["obstacle"]["detail"]

    with recording(site) as statements:
        state()
    assert not [text for text, _ in statements if "attach_handle" in text]

    like[0].stop()
    site.pass_time(200)
    assert state() == ({**out, "free": 2, "silent": 2}, [3, 1, (None, "full")])
    site.admin.call("POST", "/hosts/cn2/retire", expect=200)
    # As release 19 would do it, under a conductor of this release that starts afterwards.
    site.sql("UPDATE device SET status = 'enabled', generation = generation + 1")
    site.restart_conductors()
    site.keep_books()
    assert state() == ({"held": 1, "quarantined": 1, "free": 3}, [4, 1, 1])


def test_what_is_said_to_fit_in_pools_is_what_binds(site):
    node = plain_server(site, slots=range(4))
    for address in (GPUS[0], NICS[1]):
        site.admin.call("POST", f"/devices/{device_at(site, address)['uuid']}/disable", expect=204)
    site.settle()
    near = {"accel:affinity": "switch"}
    asked = ([gpus(1), nics(1)], [gpus(2)], [gpus(1), gpus(2)], [gpus(1, **near), nics(1, **near)], [gpus(4)])

    def state():
        return [fit(site, *groups) for groups in asked]

    assert before_and_after_summing(site, state) == [3, 1, 1, 2, (0, "disabled")]
    for _ in range(2):
        Server(site, node, *asked[3]).boot()
    assert before_and_after_summing(site, state)[:4] == [
        1,
        (0, "disabled"),
        (1, "disabled"),
        (None, "too_far"),
    ]
    Server(site, node, *asked[3]).bind(expect=409)


@pytest.mark.slow
def test_linked_sets_and_slices_are_counted_by_their_places(site):
    board = ai_server(site, only_gpus=True)
    site.admin.call("POST", f"/devices/{device_at(site, *gpus_of(1))['uuid']}/disable", expect=204)
    site.settle()

    def sets():
        return [
            fit(site, *groups) for groups in ([gpus(1)], [gpus(2)], [gpus(1), gpus(1)], [gpus(4)], [gpus(3)])
        ]

    assert before_and_after_summing(site, sets) == [7, 3, 3, 1, (0, "wrong_amount")]
    Server(site, board, gpus(4)).boot()
    assert sets()[:3] == [3, 1, 1]

    spec = {"vendor_id": "10de", "elastic": "mig", "shapes": [10, 20, 40], "whole": True}
    node = site.node(cards=[card("H100-80GB")], drivers=DRIVER, nvidia_gpu_driver={"device_spec": spec})

    def slices():
        asked = ([memory(10)], [memory(20)] * 2, [memory(40), memory(20)], [gpus(1)], [gpus(1), memory(10)])
        return [fit(site, *groups, host="cn1") for groups in asked]

    assert slices() == [7, 2, 1, 1, (None, "full")]
    site.admin.profile("half", memory(40))
    site.admin.bind(site.admin.create("half"), "cn1", node.provider(), new_uuid())
    site.settle()
    assert slices() == [4, 1, (None, "full"), (0, "full"), (0, "full")]
    assert before_and_after_summing(site, lambda: fit(site, memory(10))) == 4
    by_class = {name: one for (name, _), one in totals(site, host="cn1").items()}
    assert by_class == {MEMORY_CLASS: {"held": 40, "free": 40}, "PGPU": {"held": 0, "free": 0, "full": 1}}


def test_no_profile_fits_on_a_card_that_nova_owns(site):
    site.node(cards=[gpu()], spec={"vendor_id": "10de", "owner": "nova"}, agent={"standalone": False})
    (total,) = site.admin.get("/capacity/totals")["totals"]
    assert (total["owner"], total["total"]) == ("nova", 1)
    group = {f"resources:{total['resource_class']}": "1"}
    assert before_and_after_summing(site, lambda: fit(site, group)) == (0, "no_such_class")


def test_a_count_that_is_cut_short_says_so_and_the_next_call_goes_on(site, monkeypatch):
    monkeypatch.setattr("cyborg.api.services.capacity._MOST_HOSTS_READ", 1)
    site.node("cn1", [gpu()])
    site.node("cn2", [gpu(ids="10de:1eb8")])
    site.admin.profile("gpu", CARD)
    site.keep_books()
    answers = [site.admin.get("/capacity/fits")["fits"][0] for _ in range(2)]
    assert [(one["count"], one["is_cut_short"]) for one in answers] == [(1, True), (2, False)]
