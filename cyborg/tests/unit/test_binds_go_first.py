"""When a fleet restarts, binds and releases go first. Work is held up by events here, never by the clock."""

import json
import queue
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import oslo_messaging
import pytest

from cyborg.common.loop import Loop, Pace, SpreadPace
from cyborg.conductor.inventory import heartbeats, reports
from cyborg.conductor.operations import dispatch
from cyborg.objects.errors import Unavailable
from cyborg.rpc.local import Bus
from cyborg.rpc.throttle import MAX_PENDING
from cyborg.tests.support.site import GPU, OTHER_GPU, gpu
from cyborg.tests.support.statements import recording
from cyborg.tests.support.stories import device_state, hold, start_bind
from cyborg.tests.support.waiting import TIMEOUT, eventually

MAIN, BACKGROUND = "cyborg-conductor", "cyborg-reports"
# Far more calls than a conductor has threads.
FLOOD = 5 * MAX_PENDING


class WatchedBus(Bus):
    def __init__(self):
        super().__init__()
        self.sent = []
        self.is_background_slow = False

    def deliver(self, envelope):
        self.sent.append(envelope)
        if envelope.topic == BACKGROUND and self.is_background_slow:
            raise oslo_messaging.MessagingTimeout("No conductor has answered.")
        super().deliver(envelope)

    def flood(self, method):
        """With copies of the last such call. Return the queue that gets their replies."""
        last, replies = next(one for one in reversed(self.sent) if one.method == method), queue.SimpleQueue()
        for _ in range(FLOOD):
            super().deliver(replace(last, topic=BACKGROUND, replies=replies))
        return replies

    def take(self):
        sent, self.sent = self.sent, []
        return [(one.method, one.topic) for one in sent]


@pytest.fixture
def gates(monkeypatch):
    """While its gate is cleared, a conductor's work on such a call takes for ever."""

    def put_gate_before(module, name):
        gate, work = threading.Event(), getattr(module, name)
        gate.set()
        monkeypatch.setattr(module, name, lambda *given: gate.wait(2 * TIMEOUT) and work(*given))
        return gate

    return {
        "heartbeat": put_gate_before(heartbeats, "heartbeat"),
        "report": put_gate_before(reports, "report"),
        "claim_task": put_gate_before(dispatch, "claim"),
    }


@pytest.fixture
def site(make_site, gates):
    site = make_site(bus=WatchedBus())
    site.admin.profile("gpu", {"resources:CUSTOM_PCI": "1"})
    yield site
    for gate in gates.values():
        gate.set()


def fall_behind_with_reports(site, gates):
    gates["report"].clear()
    replies = site.bus.flood("report")
    for _ in range(FLOOD - MAX_PENDING):
        body, failed = replies.get(timeout=TIMEOUT)
        assert (failed, "busy with other hosts' reports" in body) == (True, True)


def test_a_bind_a_release_and_an_operation_overtake_reports_and_heartbeats(site, gates):
    node = site.node(cards=[gpu()])
    fall_behind_with_reports(site, gates)
    request = start_bind(site, node)
    (target,) = node.agent.heartbeat()
    gates["heartbeat"].clear()
    replies = site.bus.flood("heartbeat")
    node.agent.worker(target).step()
    assert site.admin.request(request)["state"] == "Bound"
    site.nova.delete(request)
    node.agent.worker(target).step()
    assert (device_state(site), replies.qsize()) == ("available", 0)


def test_a_conductor_that_is_behind_asks_for_reports_later_but_still_hears_heartbeats(site, gates):
    node = site.node(cards=[gpu()])
    fall_behind_with_reports(site, gates)
    node.plug(gpu(OTHER_GPU))
    site.bus.take()
    site.pass_time(3600)
    assert site.bus.take() == [("heartbeat", BACKGROUND)]
    assert len(site.admin.devices()) == 1
    states = {one["binary"]: one["state"] for one in site.admin.get("/services")["services"]}
    assert states["cyborg-agent"] == "up"
    gates["report"].set()
    eventually(lambda: node.report() or len(site.admin.devices()) == 2)


def test_heartbeats_are_heard_beside_floods_of_reports_and_of_restores(site, gates):
    node = site.node(cards=[gpu()])
    hold(site, node)
    fall_behind_with_reports(site, gates)
    gates["claim_task"].clear()
    replies = site.bus.flood("claim_task")
    for _ in range(FLOOD - MAX_PENDING):
        body, failed = replies.get(timeout=TIMEOUT)
        assert (failed, "busy with other hosts' restores" in body) == (True, True)
    assert node.agent.heartbeat() == []
    outcomes = site.bus.flood("finish_task")
    gates["claim_task"].set()
    assert not any(outcomes.get(timeout=TIMEOUT)[1] for _ in range(FLOOD))


def test_a_conductor_asks_for_no_reports_until_it_has_caught_up_with_the_heartbeats(site, gates):
    node = site.node(cards=[gpu()])
    outdated = site.bus.sent[:]
    node.plug(gpu(OTHER_GPU))
    node.report()
    site.bus.sent = outdated
    gates["heartbeat"].clear()
    replies = site.bus.flood("heartbeat")
    gates["heartbeat"].set()
    answers = [json.loads(replies.get(timeout=TIMEOUT)[0])["cyborg_object.data"] for _ in range(FLOOD)]
    asked = Counter(answer["report_sequence"] is not None for answer in answers)
    assert asked[False] > asked[True] >= MAX_PENDING - 1


def test_a_conductor_that_stops_answers_the_heartbeats_that_wait(site):
    site.node(cards=[gpu()])
    replies = site.bus.flood("heartbeat")
    site.restart_conductors()
    assert replies.qsize() == FLOOD


def test_a_release_is_published_while_a_first_report_is_stuck_in_placement(site):
    node = site.node(cards=[gpu()])
    request = hold(site, node)
    site.run()
    is_stuck, may_go_on = threading.Event(), threading.Event()
    site.placement_proxy.before_next_write = lambda: is_stuck.set() or may_go_on.wait(2 * TIMEOUT)
    newcomer = site.node("cn2", cards=[gpu()])
    assert is_stuck.wait(TIMEOUT)
    site.nova.delete(request)
    eventually(lambda: site.placement.capacity(node.provider()) == (1, 0))
    assert f"cn2_{GPU}" not in site.placement.providers()
    may_go_on.set()
    eventually(lambda: f"cn2_{GPU}" in site.placement.providers())
    eventually(lambda: site.placement.inventories(newcomer.provider()))


def test_restores_after_a_reboot_go_in_the_background_and_a_release_does_not(site):
    node = site.node(cards=[gpu()])
    request = hold(site, node)
    node.stop()
    node.reboot()
    # A restore that the agent has done by itself needs no task.
    node.change(GPU, bind_fails=True)
    site.bus.take()
    site.run()
    node.start()
    eventually(lambda: site.admin.get("/operations", action="restore", state="failed")["operations"])
    sent = site.bus.take()
    assert (("claim_task", BACKGROUND) in sent, {topic for _, topic in sent}) == (True, {BACKGROUND})
    node.change(GPU, bind_fails=False)
    site.nova.delete(request)
    eventually(lambda: device_state(site) == "available")
    assert {("claim_task", MAIN), ("finish_task", MAIN)} <= {*site.bus.take()}


def test_a_heartbeat_that_has_timed_out_does_not_move_to_the_queue_of_the_binds(site):
    node = site.node(cards=[gpu()])
    site.bus.take()
    site.bus.is_background_slow = True
    with pytest.raises(Unavailable):
        node.report()
    site.bus.is_background_slow = False
    node.report()
    assert site.bus.take() == [("heartbeat", BACKGROUND)] * 2


def test_a_restore_does_not_wait_behind_reports_since_its_handle_may_be_released(site, gates):
    node = site.node(cards=[gpu()])
    hold(site, node)
    node.stop()
    node.reboot()
    node.change(GPU, bind_fails=True)
    node.start()
    (target,) = node.report()
    node.change(GPU, bind_fails=False)
    fall_behind_with_reports(site, gates)
    node.agent.worker(target).step(background=True)
    assert site.admin.get("/operations", action="restore", state="succeeded")["operations"]


def test_heartbeats_at_the_same_time_never_put_an_older_scan_in_place_of_a_newer(site):
    node = site.node(cards=[gpu()])
    with ThreadPoolExecutor(4) as pool:
        for count in range(2, 8):
            earlier = [pool.submit(node.agent.heartbeat) for _ in range(3)]
            node.plug(gpu(f"0000:0{count}:00.0"))
            node.report()
            assert [one.result() for one in earlier] == [[], [], []]
            assert [one["missing"] for one in site.admin.devices()] == [False] * count


def test_hosts_that_start_or_fail_together_spread_out():
    random.seed(1)
    paces = [SpreadPace(60) for _ in range(600)]
    assert max(Counter(pace.after_success() // 10 for pace in paces).values()) < 130
    assert {pace.after_success() for pace in paces} == {60}
    for longest in (2, 4, 8, 16, 30, 30):
        pauses = [pace.after_failure() for pace in paces]
        assert longest / 2 <= min(pauses) < 0.6 * longest < 0.9 * longest < max(pauses) <= longest
    assert max(Counter(pace.after_success() // 10 for pace in paces).values()) < 130
    assert max(pace.after_failure() for pace in paces) <= 2


def test_a_loop_lets_work_gather_only_after_a_step_that_found_some():
    steps, answers = queue.SimpleQueue(), [False, False, True, False]
    loop = Loop("test", lambda: steps.put(None) or answers.pop(0), Pace(3600, spacing=3600))
    loop.start()
    for _ in range(3):
        steps.get(timeout=TIMEOUT)
        loop.wake()
    with pytest.raises(queue.Empty):
        steps.get(timeout=0.2)
    loop.stop()


def test_messages_and_statements_of_a_first_report_a_heartbeat_and_an_allocation(site):
    with recording(site) as first_report:
        node = site.node(cards=[gpu(f"0000:0{number}:00.0") for number in range(7)] + [gpu()])
    assert [call for call in site.bus.take() if call[0] == "report"] == [("report", BACKGROUND)]
    node.report()
    assert site.bus.take() == [("heartbeat", BACKGROUND)]
    with recording(site) as allocation:
        request = start_bind(site, node)
        (target,) = node.agent.heartbeat()
        node.agent.worker(target).step()
        site.nova.delete(request)
        node.agent.worker(target).step()
    assert Counter(method for method, topic in site.bus.take() if topic != BACKGROUND) == {
        "create_requests": 1,
        "patch_requests": 1,
        "delete_requests": 1,
        "nudge": 2,
        "claim_task": 2,
        "finish_task": 2,
    }
    # With the publishing and a few rounds of the idle loops; and with one heartbeat.
    assert len(first_report) <= 200
    assert len(allocation) <= 66
