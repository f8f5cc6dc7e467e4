"""POST /rankings"""

import json
from collections import Counter

import pytest

from cyborg.api.services import rankings
from cyborg.objects.profiles import MEMORY_CLASS
from cyborg.objects.rules.matching import MOST_CANDIDATES
from cyborg.tests.drivers.nvidia_cards import card, elastic_node
from cyborg.tests.support.claims import connect
from cyborg.tests.support.clients import fault, new_uuid
from cyborg.tests.support.glance import put_in_directory
from cyborg.tests.support.pools import GPUS, gpus, nics, plain_server, pool
from cyborg.tests.support.site import GPU, OTHER_GPU


def memory(size):
    return {f"resources:{MEMORY_CLASS}": str(size)}


def rank(site, groups, providers, **more):
    body = {"groups": groups, "candidates": {one: list(range(len(groups))) for one in providers}, **more}
    return site.admin.call("POST", "/rankings", body, expect=200).json()["hosts"]


def firsts(choices):
    return [one["providers"]["0"] for one in choices]


@pytest.mark.database
def test_slices_go_beside_others_and_a_batch_is_planned_until_the_host_is_full(site):
    used = elastic_node(site, "used", [card(), card(address=OTHER_GPU)], shapes=None)
    empty = elastic_node(site, "empty", [card(serial="ff")], shapes=None)
    spare, begun, far = providers = used.provider(GPU), used.provider(OTHER_GPU), empty.provider()
    site.admin.profile("half", memory(40))
    site.admin.bind(site.admin.create("half"), "used", begun)

    best, other = rank(site, [memory(20)], [*providers, new_uuid()], count=8)
    assert (best["hostname"], firsts(best["choices"])) == ("used", [begun, spare])
    assert firsts(best["following"]) == [begun, *[spare] * 4]
    assert best["choices"][0]["cost"] < best["choices"][1]["cost"] == other["choices"][0]["cost"]

    (full,) = rank(site, [memory(80)], [begun])
    assert (full["choices"], full["refusal"]["reason"]) == ([], "full")
    assert rank(site, [memory(30)], [far])[0]["refusal"]["reason"] == "wrong_amount"
    pair = [memory(40), memory(40)]
    assert rank(site, pair, [far])[0]["choices"][0]["providers"] == {"0": far, "1": far}
    assert rank(site, pair, [far], isolate=True)[0]["choices"] == []


def test_a_pool_whose_free_cards_are_too_far_apart_is_refused_and_the_fuller_one_comes_first(site):
    near, apart = plain_server(site, "near", range(3)), plain_server(site, "apart", (3, 4))
    providers = [pool(node, name) for node in (near, apart) for name in ("gpus", "nics")]
    assert [one["hostname"] for one in rank(site, [gpus(1)], providers)] == ["apart", "near"]

    able, unable = rank(site, [gpus(2, **{"accel:affinity": "numa"})], providers)
    assert (able["hostname"], unable["refusal"]["reason"]) == ("near", "too_far")
    (able,) = rank(site, [gpus(2), nics(2, **{"accel:affinity": "switch"})], providers[:2], count=2)
    assert [one["providers"] for one in able["choices"]] == [{"0": pool(near), "1": pool(near, "nics")}]
    assert able["following"] == []


def test_a_plan_that_ends_at_the_limit_on_plans_says_so(site, monkeypatch):
    monkeypatch.setattr(rankings, "_MOST_PLANS", 4)
    providers = [pool(plain_server(site, f"cn{cards}", range(cards))) for cards in (1, 3)]
    for count, expected in ((2, [(0, False), (1, False)]), (3, [(0, False), (1, True)])):
        hosts = rank(site, [gpus(1)], providers, count=count)
        assert sorted((len(one["following"]), one["is_cut_short"]) for one in hosts) == expected


def test_a_bad_question_is_refused_with_its_cause(site):
    good = {"groups": [gpus(1)], "candidates": {}}
    assert site.admin.call("POST", "/rankings", good, expect=200).json()["hosts"] == []
    site.api("blue:member,reader", version="latest").call("POST", "/rankings", good, expect=403)
    for change, words in [
        ({"groups": None}, "Give 'device_profile_name' or 'groups'"),
        ({"groups": [{**gpus(1), **nics(1)}]}, "several classes"),
        ({"candidates": {"gpu": [0]}}, "candidates"),
        ({"candidates": {new_uuid(): [True]}}, "candidates"),
        ({"candidates": {new_uuid(): [0] for _ in range(MOST_CANDIDATES + 1)}}, f"at most {MOST_CANDIDATES}"),
        ({"count": 0}, "from 1 to 1000"),
        ({"isolate": "yes"}, "true or false"),
    ]:
        assert words in fault(site.admin.call("POST", "/rankings", {**good, **change}, expect=400))


def test_many_slices_are_shared_out_by_their_places_and_not_by_free_memory(site):
    node = elastic_node(site, "cn1", [card(address=one, serial=one[5:7]) for one in GPUS[:5]], shapes=None)
    # Eight add up to a card's memory, and seven fit.
    (host,) = rank(site, [memory(10)] * 14, [node.provider(one) for one in GPUS[:5]])
    assert max(Counter(host["choices"][0]["providers"].values()).values()) == 7


def test_a_claim_is_ranked_though_its_profile_was_taken_over_with_what_a_new_one_may_not_have(site):
    plain_server(site, slots=range(1))
    site.admin.profile("old", gpus(1))
    groups = [{"accel:note": "none"}, gpus(1, **{"accel:note": "long" * 100})]
    site.sql("UPDATE device_profile SET request_groups = :groups", groups=json.dumps(groups))
    site.run()
    assert connect(site).create("old").attachments[0].address == GPUS[0]


def test_a_ranking_does_not_name_the_private_image_of_another_projects_profile(site, tmp_path):
    secret = put_in_directory(tmp_path, b"green's", project="green")
    site.admin.profile("green", {"resources:FPGA": "1", "accel:bitstream_id": secret})
    url = site.start_api(bitstreams={"directory": tmp_path})
    manager = site.api("blue:manager,member,reader", url=url, version="latest")
    refusal = manager.call(
        "POST", "/rankings", {"device_profile_name": "green", "candidates": {}}, expect=404
    )
    assert "There is no image" in fault(refusal)
    assert secret not in refusal.text
