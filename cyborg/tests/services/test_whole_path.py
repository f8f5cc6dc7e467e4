"""Discover, publish, bind and release through separate processes, on each database."""

import signal
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import requests

from cyborg.tests.services.deployment import CARD, FAKE, HOST
from cyborg.tests.support.clients import address_of
from cyborg.tests.support.site import GPU
from cyborg.tests.support.waiting import eventually

FAKE_HANDLES = 16


def test_a_card_goes_from_discovery_to_a_tenant_and_back_and_all_stop_cleanly(deploy, database_server):
    site = deploy(database_server)
    site.start_all()
    daemons = (site.api, site.agent, site.conductor)
    assert requests.get(f"{site.url}/healthcheck", timeout=60).status_code == 200
    text = "N\x00ul \x01 é \U0001f680 ' ; -- "
    body = [{"name": "text", "description": text, "groups": [{"resources:FPGA": "1"}]}]
    profile = site.admin.call("POST", "/device_profiles", body, expect=201).json()["uuid"]
    assert site.admin.get(f"/device_profiles/{profile}")["device_profile"]["description"] == text
    for daemon in daemons:
        daemon.process.send_signal(signal.SIGHUP)

    request = site.bind_gpu()
    assert address_of(site.admin.request(request)) == GPU
    assert site.hardware.driver(GPU) == "vfio-pci"
    eventually(lambda: site.placement.capacity(CARD) == (1, 1))
    (event,) = eventually(lambda: site.nova_service.events)
    assert (event["tag"], event["status"]) == (request, "completed")
    site.release_after_use(request)
    site.wait_until_clean()

    states = {one["binary"]: one["state"] for one in site.admin.get("/services")["services"]}
    assert states == {"cyborg-agent": "up", "cyborg-conductor": "up"}
    for daemon in daemons:
        daemon.stop()
        assert f"{daemon.name} has stopped." in daemon.log()
        assert "Traceback" not in daemon.log()
        assert " ERROR " not in daemon.log()


def test_racing_binds_and_deletes_through_two_conductors_give_each_handle_one_holder(deploy, database_server):
    site = deploy(database_server)
    site.start_all()
    conductors = [site.conductor, site.start("conductor", DEFAULT={"host": "controller2"})]

    def bind(request):
        return site.nova.bind([request], HOST, FAKE, expect=None).status_code

    with ThreadPoolExecutor(24) as pool:
        for _ in range(2):
            racers = [made[0] for made in pool.map(site.nova.create, ["fpga"] * 40)]
            assert Counter(pool.map(bind, racers)) == {202: FAKE_HANDLES, 404: 40 - FAKE_HANDLES}
            bound = [one for one in site.admin.requests() if one["state"] == "Bound"]
            assert len({address_of(one) for one in bound}) == len(bound) == FAKE_HANDLES

            twice = [request for request in racers for _ in range(2)]
            deletes = pool.map(lambda request: site.nova.delete(request, expect=None).status_code, twice)
            assert Counter(deletes) == {204: 40, 404: 40}
            assert site.admin.requests() == []

        (contested,) = site.nova.create("fpga")
        servers = [str(uuid.uuid4()) for _ in range(12)]
        answers = pool.map(lambda one: site.nova.bind([contested], HOST, FAKE, one, expect=None), servers)
        winners = [server for server, answer in zip(servers, answers, strict=True) if answer.ok]
        assert winners == [site.admin.request(contested)["instance_uuid"]]

    for conductor in conductors:
        assert "is bound to" in conductor.log()
        assert "Traceback" not in conductor.log()
