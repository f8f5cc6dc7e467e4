"""Pins, and what is refused meanwhile. Here the other releases are records; the services tier runs them."""

from datetime import timedelta

import oslo_messaging
import pytest

from cyborg.objects import errors
from cyborg.objects.base import Since
from cyborg.objects.commands import Done, RescanHost
from cyborg.objects.releases import CURRENT, OLDEST
from cyborg.objects.reports import DeviceReport, Heartbeat, HeartbeatReply
from cyborg.objects.tasks import Nudge
from cyborg.rpc import calls
from cyborg.rpc.client import ConductorClient
from cyborg.rpc.local import Bus
from cyborg.rpc.serializer import PIN, SENDER
from cyborg.rpc.server import Server
from cyborg.rpc.transport import client_for
from cyborg.tests.support.clients import fault, new_uuid
from cyborg.tests.support.site import GPU, gpu
from cyborg.tests.support.stories import device_at
from cyborg.tests.support.waiting import eventually

DATA, VERSION = "cyborg_object.data", "cyborg_object.version"


@pytest.fixture(autouse=True)
def oldest_release_knows_less(monkeypatch):
    """The releases may well speak alike, so it is made to lack three fields, a method and an error."""
    for message, name, droppable in (
        (DeviceReport, "tested_on", True),
        (HeartbeatReply, "holdings", False),
        (Nudge, "rescan", False),
    ):
        monkeypatch.setitem(message.additions, name, Since("1.1", droppable))
        monkeypatch.delitem(OLDEST.objects, message.obj_name())
    monkeypatch.setattr(errors.TooOld, "since", CURRENT.number)
    changes = [(OLDEST, "conductor_rpc", "2.0"), (calls.RESCAN_HOST, "since", CURRENT.conductor_rpc)]
    originals = [(frozen, name, getattr(frozen, name)) for frozen, name, _ in changes]
    for change in changes:
        object.__setattr__(*change)
    yield
    for original in originals:
        object.__setattr__(*original)


def record_an_old_conductor(site, seconds):
    site.sql(
        "INSERT INTO conductor (uuid, name, version, created_at, heard_at, alive_until) "
        "VALUES (:uuid, 'old', :version, :now, :now, :until)",
        uuid=new_uuid(),
        version=f"{OLDEST.number}.0.0",
        now=site.now(),
        until=site.now() + timedelta(seconds=seconds),
    )
    site.conduct()


def rescan(site, api=None):
    (agent,) = site.admin.get("/services", binary="cyborg-agent")["services"]
    return (api or site.admin).call("POST", f"/services/{agent['uuid']}/rescan")


def refusal(response):
    assert response.status_code == 409
    return fault(response)


def test_pins_follow_the_oldest_live_conductor_by_themselves(site):
    record_an_old_conductor(site, 1000)
    node = site.node(cards=[gpu()], drivers="pci_driver,fake_driver")
    assert [one["experimental"] for one in site.admin.devices()] == [None, None]
    assert "does not know 'rescan_host'. Upgrade every conductor" in refusal(rescan(site))

    site.pass_time(1001)
    site.conduct()
    # One heartbeat learns of the new pin, and the next one speaks it.
    node.report()
    node.report()
    assert {one["type"]: one["experimental"] for one in site.admin.devices()} == {"PCI": False, "FPGA": True}
    assert "experimental" not in site.api(version="2.6").devices()[0]
    # The API last heard of the old pin, and is not held to it.
    site.run()
    assert rescan(site).status_code == 202


def test_a_rescan_finds_what_no_event_announces_unless_the_agent_cannot(make_site):
    site = make_site(agent={"rescan_interval": 3600})
    node = site.node(cards=[gpu()])
    site.run()
    assert rescan(site).status_code == 202
    node.fall_off_the_bus(GPU)
    assert rescan(site).status_code == 202
    eventually(lambda: device_at(site)["health"]["reason"] == "it has fallen off the bus")

    node.stop()
    site.sql(f"UPDATE host SET version = '{OLDEST.number}.0.0'")
    assert refusal(rescan(site)) == f"Release {OLDEST.number} does not know 'rescan'."
    site.sql("UPDATE host SET alive_until = created_at")
    assert refusal(rescan(site)) == "The agent on cn1 is down."
    for unknown in (new_uuid(), "cn1"):
        site.admin.call("POST", f"/services/{unknown}/rescan", expect=404)
    assert rescan(site, site.api(version="2.6")).status_code == 404


def test_upgrade_levels_override_the_pins(make_site):
    site = make_site(upgrade_levels={"conductor": CURRENT.number, "agent": OLDEST.number})
    record_an_old_conductor(site, 1000)
    site.fake_node()
    assert site.admin.devices()[0]["experimental"] is True
    assert "does not know 'rescan'." in refusal(rescan(site))

    url = site.start_api(upgrade_levels={"conductor": OLDEST.number})
    assert "unset [upgrade_levels] conductor" in refusal(rescan(site, site.api(url=url, version="latest")))

    url = site.start_api(upgrade_levels={"api": OLDEST.number})
    latest = site.api(url=url, version="latest").call("GET", "/")
    assert latest.json()["max_version"] == latest.headers["OpenStack-API-Maximum-Version"] == OLDEST.api
    assert latest.headers["OpenStack-API-Version"] == f"accelerator {OLDEST.api}"
    site.api(url=url, version=CURRENT.api).call("GET", "/devices", expect=406)


def test_each_caller_is_answered_as_its_own_release_expects(make_site):
    site = make_site(upgrade_levels={"conductor": OLDEST.number})
    target = oslo_messaging.Target(topic=calls.CONDUCTOR.name, version="2.0")
    client = client_for(site.transport(site.conf(with_api=False)), target)

    def call(method, message, sender):
        return client.call({}, method.name, message={**message.obj_to_primitive(), SENDER: sender})

    beat = Heartbeat(agent_uuid=new_uuid(), name="cn1", digest="")
    to_the_oldest = call(calls.HEARTBEAT, beat, OLDEST.number)
    assert (to_the_oldest[VERSION], to_the_oldest[DATA]) == ("1.0", {"report_sequence": 0, "targets": []})
    for sender in (CURRENT.number, CURRENT.number + 2):
        reply = call(calls.HEARTBEAT, beat, sender)
        assert (reply[VERSION], reply[PIN]) == (calls.HEARTBEAT.reply.VERSION, OLDEST.number)
    for sender, verdict in ((OLDEST.number - 1, "too old"), (CURRENT.number + 3, "too new")):
        with pytest.raises(errors.CyborgError, match=f"Release {sender} is {verdict}"):
            call(calls.HEARTBEAT, beat, sender)
    for sender, knows_the_class in ((OLDEST.number, False), (CURRENT.number, True)):
        with pytest.raises(errors.Conflict) as caught:
            call(calls.RESCAN_HOST, RescanHost(agent_uuid=new_uuid()), sender)
        assert isinstance(caught.value, errors.TooOld) is knows_the_class
    for sender, message, cause in (
        (None, beat, "sender's release"),
        (CURRENT.number, Done(), "takes Heartbeat"),
    ):
        with pytest.raises(ValueError, match=cause):
            call(calls.HEARTBEAT, message, sender)


def test_a_caller_that_meets_only_an_older_conductor_steps_down_to_its_release(make_site):
    conf = make_site().conf(with_api=False)
    transport = Bus().transport(conf)
    older = calls.Topic(calls.CONDUCTOR.name, "conductor", lambda release: OLDEST.conductor_rpc)
    server, client = Server(transport, older, "old", pin=lambda: OLDEST), ConductorClient(transport)
    server.start()
    spoken = []
    with pytest.raises(errors.TooOld, match="does not know 'rescan_host'"):
        client.call_with(
            calls.RESCAN_HOST, lambda release: spoken.append(release) or RescanHost(agent_uuid="")
        )
    server.stop()
    assert spoken == [CURRENT, OLDEST]
