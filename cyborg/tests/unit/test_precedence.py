"""When a fleet restarts, binds and releases go first. Work is held up by events here, never by the clock."""

import json
import queue
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import oslo_messaging
import pytest

from cyborg.common.loop import Loop, Pace, SpreadPace
from cyborg.objects.base import DATA
from cyborg.objects.errors import Unavailable
from cyborg.rpc.calls import PIN
from cyborg.rpc.lanes import MAX_WAITING_REPORTS
from cyborg.rpc.local import Bus
from cyborg.tests.functional.test_cost import recording
from cyborg.tests.support.site import GPU, OTHER_GPU, gpu
from cyborg.tests.support.stories import device_state, hold, start_bind
from cyborg.tests.support.waiting import PATIENCE, eventually

MAIN, ROUTINE = "cyborg-conductor", "cyborg-reports"


class StuckReplies(threading.Event):
    """oslo.messaging keeps trying for a minute to answer an agent whose queue is gone."""

    def put(self, reply):
        self.wait(PATIENCE)


def without_pins(replies):
    def put(reply):
        body = {key: value for key, value in json.loads(reply[0]).items() if key != PIN}
        replies.put((json.dumps(body), reply[1]))

    return SimpleNamespace(put=put)


class WatchedBus(Bus):
    def __init__(self):
        super().__init__()
        self.sent = []
        self.routine_queue_raises = None
        self.answers_as_18 = False

    def deliver(self, envelope):
        self.sent.append(envelope)
        if envelope.topic == ROUTINE and self.routine_queue_raises:
            raise self.routine_queue_raises("No conductor is there.")
        if self.answers_as_18:
            envelope = replace(envelope, replies=without_pins(envelope.replies))
        super().deliver(envelope)

    def flood(self, method, topic, replies):
        """With far more copies of the last such call than a conductor has threads."""
        last = next(one for one in reversed(self.sent) if one.method == method)
        for _ in range(3 * MAX_WAITING_REPORTS):
            super().deliver(replace(last, topic=topic, replies=replies))

    def take(self):
        sent, self.sent = self.sent, []
        return [(one.method, one.topic) for one in sent]


@pytest.fixture
def site(make_site):
    site = make_site(bus=WatchedBus())
    site.admin.profile("gpu", {"resources:CUSTOM_PCI": "1"})
    return site


@pytest.fixture
def stuck():
    replies = StuckReplies()
    yield replies
    replies.set()


# Agents of release 18 send everything to the main queue.
@pytest.mark.parametrize("topic", [MAIN, ROUTINE])
def test_a_bind_a_release_and_an_operation_overtake_reports_and_heartbeats(site, stuck, topic):
    node = site.node(cards=[gpu()])
    site.bus.flood("report", topic, stuck)
    request = start_bind(site, node)
    (target,) = node.agent.heartbeat()
    site.bus.flood("heartbeat", topic, stuck)
    node.agent.worker(target).step()
    assert site.admin.request(request)["state"] == "Bound"
    site.nova.delete(request)
    node.agent.worker(target).step()
    assert device_state(site) == "available"


def test_a_conductor_that_is_behind_asks_for_reports_later_but_still_hears_heartbeats(site, stuck):
    node = site.node(cards=[gpu()])
    site.bus.flood("report", ROUTINE, stuck)
    node.plug(gpu(OTHER_GPU))
    site.bus.take()
    site.pass_time(3600)
    assert site.bus.take() == [("heartbeat", ROUTINE)]
    assert len(site.admin.devices()) == 1
    states = {one["binary"]: one["state"] for one in site.admin.get("/services")["services"]}
    assert states["cyborg-agent"] == "up"
    stuck.set()
    eventually(lambda: node.report() or len(site.admin.devices()) == 2)


def test_a_conductor_asks_for_no_reports_until_it_has_caught_up_with_the_heartbeats(site, stuck):
    node = site.node(cards=[gpu()])
    outdated = site.bus.sent[:]
    node.plug(gpu(OTHER_GPU))
    node.report()
    site.bus.sent, answers = outdated, queue.SimpleQueue()
    replies = SimpleNamespace(put=lambda reply: stuck.put(reply) or answers.put(reply[0]))
    site.bus.flood("heartbeat", MAIN, replies)
    # This call follows them in the queue, so by its end they are all waiting.
    site.admin.profile("another", {"resources:CUSTOM_PCI": "1"})
    stuck.set()
    asked = Counter(
        json.loads(answers.get(timeout=PATIENCE))[DATA]["report_sequence"] is not None
        for _ in range(3 * MAX_WAITING_REPORTS)
    )
    assert asked[False] > asked[True] >= MAX_WAITING_REPORTS


def test_a_conductor_that_stops_answers_the_heartbeats_that_wait(site):
    site.node(cards=[gpu()])
    replies = queue.SimpleQueue()
    site.bus.flood("heartbeat", ROUTINE, replies)
    site.restart_conductors()
    eventually(lambda: replies.qsize() == 3 * MAX_WAITING_REPORTS, "every answer")


def test_a_release_is_published_while_a_first_report_is_stuck_in_placement(site):
    node = site.node(cards=[gpu()])
    request = hold(site, node)
    site.run()
    is_stuck, may_go_on = threading.Event(), threading.Event()
    site.placement_proxy.before_next_write = lambda: is_stuck.set() or may_go_on.wait(2 * PATIENCE)
    newcomer = site.node("cn2", cards=[gpu()])
    assert is_stuck.wait(PATIENCE)
    site.nova.delete(request)
    eventually(lambda: site.placement.capacity(node.provider()) == (1, 0))
    assert f"cn2_{GPU}" not in site.placement.providers()
    may_go_on.set()
    eventually(lambda: f"cn2_{GPU}" in site.placement.providers())
    eventually(lambda: site.placement.inventories(newcomer.provider()))


def test_restores_after_a_reboot_are_routine_and_a_release_is_not(site):
    node = site.node(cards=[gpu()])
    request = hold(site, node)
    node.stop()
    node.reboot()
    site.bus.take()
    site.run()
    node.start()
    eventually(lambda: site.admin.get("/operations", action="restore", state="succeeded")["operations"])
    assert {topic for _, topic in site.bus.take()} == {ROUTINE}
    site.nova.delete(request)
    eventually(lambda: device_state(site) == "available")
    assert {("claim_task", MAIN), ("finish_task", MAIN)} <= {*site.bus.take()}


def test_an_agent_falls_back_to_the_main_queue_of_conductors_that_have_no_other(site):
    node = site.node(cards=[gpu()])
    site.bus.take()
    site.bus.routine_queue_raises = oslo_messaging.MessageDeliveryFailure
    node.report()
    assert site.bus.take() == [("heartbeat", ROUTINE), ("heartbeat", MAIN)]


@pytest.mark.parametrize(("answers_as_18", "then"), [(True, MAIN), (False, ROUTINE)])
def test_after_a_timeout_an_agent_stays_on_the_main_queue_only_if_conductors_were_downgraded(
    site, answers_as_18, then
):
    node = site.node(cards=[gpu()])
    site.bus.take()
    site.bus.routine_queue_raises, site.bus.answers_as_18 = oslo_messaging.MessagingTimeout, answers_as_18
    with pytest.raises(Unavailable):
        node.report()
    site.bus.routine_queue_raises = None
    node.report()
    node.report()
    assert site.bus.take()[:3] == [("heartbeat", ROUTINE), ("heartbeat", MAIN), ("heartbeat", then)]


def test_a_restore_does_not_wait_behind_reports_since_its_handle_may_be_released(site, stuck):
    node = site.node(cards=[gpu()])
    hold(site, node)
    node.stop()
    node.reboot()
    node.start()
    (target,) = node.report()
    site.bus.flood("report", ROUTINE, stuck)
    node.agent.worker(target).step(routine=True)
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
        steps.get(timeout=PATIENCE)
        loop.wake()
    with pytest.raises(queue.Empty):
        steps.get(timeout=0.2)
    loop.stop()


def test_messages_and_statements_of_a_first_report_a_heartbeat_and_an_allocation(site):
    with recording(site) as first_report:
        node = site.node(cards=[gpu(f"0000:0{number}:00.0") for number in range(7)] + [gpu()])
    assert [call for call in site.bus.take() if call[0] == "report"] == [("report", ROUTINE)]
    node.report()
    assert site.bus.take() == [("heartbeat", ROUTINE)]
    with recording(site) as allocation:
        request = start_bind(site, node)
        (target,) = node.agent.heartbeat()
        node.agent.worker(target).step()
        site.nova.delete(request)
        node.agent.worker(target).step()
    assert Counter(method for method, topic in site.bus.take() if topic != ROUTINE) == {
        "create_requests": 1,
        "patch_requests": 1,
        "delete_requests": 1,
        "nudge": 2,
        "claim_task": 2,
        "finish_task": 2,
    }
    # With the publishing and a few rounds of the idle loops; and with one heartbeat.
    assert len(first_report) <= 180
    assert len(allocation) <= 66
