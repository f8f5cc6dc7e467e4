"""Who held what, and the sums of that."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from cyborg.tests.support.clients import SERVICE_TOKEN, new_uuid
from cyborg.tests.support.site import GPU, gpu
from cyborg.tests.support.stories import device_at, hold, start_bind

HOUR, DAY = 3600, 86400


def now_of(site):
    return site.now().replace(tzinfo=UTC, microsecond=0)


def usage(client, **query):
    return client.get("/usage", **query)["usage"]


def hours(client, **query):
    sums = client.get("/usage/sums", **{"since": "2020-01-01", **query})["sums"]
    return {(one["project_id"], one["resource_class"]): one["hours"] for one in sums}


def bind_fake(client, node, server=None):
    (request,) = client.create("fpga")
    client.bind([request], node.name, node.fake_provider, server)
    return request


@pytest.mark.database
def test_a_hold_is_recorded_from_its_bind_to_its_release_and_outlives_all_that_it_names(site, node):
    site.stop_clock()
    site.keep_books()
    site.nova.delete(start_bind(site, node))
    site.settle()
    assert usage(site.admin) == [], "It was never Bound."

    server, device, began = new_uuid(), device_at(site), now_of(site)
    request = hold(site, node, server=server)
    site.pass_time(2 * HOUR)
    (record,) = usage(site.api("blue:reader", version="latest"))
    assert record == {
        "uuid": record["uuid"],
        "project_id": "blue",
        "consumer_uuid": server,
        "standalone": False,
        "consumer_name": None,
        "request_uuid": request,
        "device_profile_name": "gpu",
        "hostname": "cn1",
        "device_uuid": device["uuid"],
        "address": GPU,
        "model": record["model"],
        "resource_class": "CUSTOM_PCI",
        "amount": 1,
        "started_at": began.isoformat(),
        "ended_at": None,
    }
    assert hours(site.admin) == {("blue", "CUSTOM_PCI"): 2}

    site.nova.unbind(request)
    site.nova.delete(request)
    ended = now_of(site)
    site.pass_time(HOUR)
    site.settle()
    site.admin.call("DELETE", "/device_profiles", params={"value": "gpu"}, expect=204)
    closed = [{**record, "ended_at": ended.isoformat()}]
    assert usage(site.admin, device_uuid=device["uuid"], consumer_uuid=server, hostname="cn1") == closed
    assert usage(site.admin, since=(ended - timedelta(seconds=1)).isoformat()) == closed
    for other in ({"since": ended.isoformat()}, {"until": began.isoformat()}, {"project_id": "red"}):
        assert usage(site.admin, **other) == []
        assert hours(site.admin, **other) == {}

    red = site.api("red:reader", version="latest")
    assert (usage(red), usage(red, consumer_uuid=server), hours(red)) == ([], [], {})
    red.call("GET", "/usage", params={"marker": record["uuid"]}, expect=400)
    for path in ("/usage", "/usage/sums"):
        red.call("GET", path, params={"project_id": "blue"}, expect=403)
        assert "ISO 8601" in fault_at(site, path, since="last week")
        assert "later than" in fault_at(site, path, since="2026-02-01", until="2026-01-01")

    site.pass_time(398 * DAY)
    site.keep_books()
    assert (usage(site.admin), hours(site.admin)) == (closed, {("blue", "CUSTOM_PCI"): 2})
    site.pass_time(4 * DAY)
    site.keep_books()
    assert (usage(site.admin), hours(site.admin)) == ([], {})


@pytest.mark.database
def test_a_place_names_a_card_that_is_retired_and_tells_another_project_nothing(site):
    site.admin.profile("gpu", {"resources:CUSTOM_PCI": "1"})
    node = site.node("rack_2", [gpu()])
    site.stop_clock()
    request = hold(site, node)
    site.pass_time(HOUR)
    site.nova.delete(request)
    site.settle()
    site.keep_books()
    blue, red = (site.api(f"{project}:reader", version="latest") for project in ("blue", "red"))
    for name in (f"rack_2_{GPU}", "rack_2:3B:00.0"):
        assert [one["request_uuid"] for one in usage(blue, device_uuid=name)] == [request]
        assert usage(red, device_uuid=name) == []
    for name in ("rack_2:3b:00.1", "rack_3:3b:00.0", "rack_2"):
        assert usage(blue, device_uuid=name) == []

    node.unplug(GPU)
    node.report()
    site.admin.call("POST", f"/devices/rack_2:{GPU}/retire", expect=200)
    assert hours(site.admin, device_uuid=f"rack_2:{GPU}") == {("blue", "CUSTOM_PCI"): 1}


@pytest.mark.database
def test_the_pages_of_a_period_go_by_the_records_starts(site, fake_node):
    for _ in range(4):
        bind_fake(site.nova, fake_node)
    written = [one["uuid"] for one in usage(site.admin)]
    # As when a conductor catches up with release 19: a later record may have an earlier start.
    for uuid, start in zip(written, (200, 100, 200, 100), strict=True):
        site.sql("UPDATE usage_record SET started_at = :start WHERE uuid = :uuid", start=start, uuid=uuid)
    by_start = [written[index] for index in (1, 3, 0, 2)]
    for direction, expected in (("asc", by_start), ("desc", by_start[::-1])):
        query = {"until": "2000-01-01", "sort_dir": direction, "limit": 1}
        pages = [usage(site.admin, **query, marker=marker) for marker in (None, *expected)]
        assert [[one["uuid"] for one in page] for page in pages] == [*([one] for one in expected), []]


def fault_at(site, path, **query):
    return site.admin.call("GET", path, params=query, expect=400).text


@pytest.mark.database
def test_sums_are_exact_for_any_period_however_many_days_are_summed(make_site):
    site, luck = make_site(conductor={"usage_retention": 30 * DAY}), random.Random(22)
    site.admin.profile("fpga", {"resources:FPGA": "1"})
    node = site.fake_node()
    site.stop_clock()
    # The time of day decides the steps, and so how long they last in all.
    site.pass_time(DAY - int(now_of(site).timestamp()) % DAY + 12 * HOUR)
    site.keep_books()
    began, held, holds = now_of(site), {}, []

    def expected(since, until):
        seconds = Counter()
        for project, start, end in holds:
            seconds[project, "FPGA"] += max((min(end or until, until) - max(start, since)).total_seconds(), 0)
        return {key: round(number / HOUR, 6) for key, number in (+seconds).items()}

    def check(since, until, **query):
        found = site.admin.get("/usage/sums", since=since.isoformat(), until=until.isoformat(), **query)
        periods = [
            [datetime.fromisoformat(one[end]) for end in ("since", "until")] for one in found["periods"]
        ]
        assert (periods[0][0], periods[-1][1]) == (since, until)
        for index, period in enumerate(periods):
            sums = {(one["project_id"], "FPGA"): one["hours_by_period"][index] for one in found["sums"]}
            assert {key: value for key, value in sums.items() if value} == expected(*period)
        assert {(one["project_id"], "FPGA"): one["hours"] for one in found["sums"]} == expected(since, until)

    for step in range(36):
        if held and (len(held) > 5 or luck.random() < 0.4):
            # The first stays to the end, and so outlasts the retention.
            request = luck.choice(list(held)[1:] or [None])
            if request:
                site.api(service_token=SERVICE_TOKEN).delete(request)
                held.pop(request)[2] = now_of(site)
        else:
            project = luck.choice(("blue", "red", "green"))
            request = bind_fake(site.api(f"{project}:member", service_token=SERVICE_TOKEN), node)
            held[request] = [project, now_of(site), None]
            holds.append(held[request])
        to_midnight = DAY - int(now_of(site).timestamp()) % DAY
        site.pass_time(
            luck.choice((to_midnight, luck.randrange(2, HOUR), luck.randrange(HOUR, 6 * DAY)))
            + DAY * (not step)
        )
        if step % 4 == 1:
            site.keep_books()
        now = now_of(site)
        span = int(min((now - began).total_seconds(), 30 * DAY))
        since, until = (now - timedelta(seconds=ago) for ago in sorted(luck.sample(range(span), 2))[::-1])
        check(
            since, luck.choice((until, now)), **luck.choice(({}, {"interval": "day"}, {"interval": "month"}))
        )

    site.keep_books()
    assert now - began > timedelta(days=32)
    oldest = datetime.fromisoformat(site.admin.get("/usage/sums", since="2020-01-01")["periods"][0]["since"])
    assert timedelta(days=30) <= now - oldest < timedelta(days=31)
    for query in ({}, {"hostname": "cn1"}, {"interval": "day"}):
        check(oldest, now, **query)
    red = {key: value for key, value in expected(oldest, now).items() if key[0] == "red"}
    assert hours(site.api("red:reader", version="latest")) == hours(site.admin, project_id="red") == red != {}


@pytest.mark.database
def test_a_server_that_an_admin_has_moved_is_billed_to_its_own_project(site, fake_node):
    site.stop_clock()
    mover = site.api(service_token=SERVICE_TOKEN)
    running, deleted, archived = servers = [new_uuid() for _ in range(3)]
    site.nova.delete(bind_fake(site.nova, fake_node, archived))
    site.keep_books()
    assert site.nova_service.calls == [], "A tenant can bind only for the own servers."

    for server in servers:
        bind_fake(mover, fake_node, server)
    site.nova_service.servers[running] = "cn1"
    site.nova_service.deleted.add(deleted)
    site.pass_time(3 * DAY)
    # Nova is out of reach until the days are summed.
    site.conductors[0].bookkeeping[2].step()
    assert hours(site.admin) == {("admin", "FPGA"): 3 * 72}
    site.conductors[0].bookkeeping[1].step()
    assert hours(site.admin) == {("blue", "FPGA"): 3 * 72}
    site.keep_books()
    assert hours(site.admin) == {("blue", "FPGA"): 3 * 72}
    assert [one["project_id"] for one in usage(site.admin)] == ["blue"] * 4


@pytest.mark.database
def test_the_binds_and_releases_of_release_19_are_recorded_afterwards(make_site):
    site = make_site(upgrade_levels={"conductor": "19"})
    site.admin.profile("fpga", {"resources:FPGA": "1"})
    node = site.fake_node()
    site.stop_clock()
    began = now_of(site)
    released_early, released_by_19, kept = (bind_fake(site.nova, node) for _ in range(3))
    site.sql("DELETE FROM usage_record")
    site.pass_time(DAY)
    site.nova.delete(released_early)
    site.pass_time(DAY)
    site.keep_books()
    assert hours(site.admin) == {("blue", "FPGA"): 24 + 48 + 48}

    handle = "(SELECT id FROM attach_handle WHERE uuid = :handle)"
    uuids = {"request": released_by_19, "handle": site.admin.request(released_by_19)["attach_handle_uuid"]}
    site.nova.delete(released_by_19)
    site.sql(
        f"UPDATE usage_record SET ended_at = NULL, held_handle_id = {handle} WHERE request_uuid = :request",
        **uuids,
    )
    site.pass_time(3 * DAY)
    site.conductors[0].bookkeeping[2].step()
    site.keep_books()
    ends = {released_early: began + timedelta(days=1), released_by_19: began + timedelta(days=2), kept: None}
    assert [(one["request_uuid"], one["started_at"], one["ended_at"]) for one in usage(site.admin)] == [
        (request, began.isoformat(), end and end.isoformat()) for request, end in ends.items()
    ]
    assert hours(site.admin) == {("blue", "FPGA"): 24 + 48 + 120}
