"""The previous release's database and agent state open whole, with every kind of device held."""

from cyborg.objects.names import provider_uuid
from cyborg.tests.services.deployment import FAKE, HOST
from cyborg.tests.services.other_releases import previous_release
from cyborg.tests.support.clients import Api
from cyborg.tests.support.local import Local
from cyborg.tests.support.ports import free_port
from cyborg.tests.support.site import GPU, OTHER_GPU, gpu
from cyborg.tests.support.waiting import eventually

LISTS = ("devices", "deployables", "attributes", "device_profiles", "accelerator_requests")
AMOUNTS = {"CUSTOM_ACCELERATOR_MEMORY_GB": 20, "CUSTOM_ACCELERATOR_STORAGE_GB": 10}
IMAGE = {"accel:bitstream_id": "b1750000-0000-4000-8000-000000000011"}


def is_idle(api):
    return not any(api.get("/operations", state=state)["operations"] for state in ("queued", "running"))


def hold_one_of_each(api):
    in_error = {one["uuid"] for one in api.devices(device_state="error")}
    for number, deployable in enumerate(api.deployables()):
        if deployable["device_uuid"] in in_error:
            continue
        (kind,) = deployable["resource_classes"]
        image = IMAGE if "CUSTOM_FPGA_INTEL_PAC_ARRIA10" in deployable["traits"] else {}
        api.profile(f"p{number}", {f"resources:{kind}": str(AMOUNTS.get(kind, 1)), **image})
        # Some share their card with one that is held already.
        api.bind(api.create(f"p{number}"), deployable["hostname"], deployable["rp_uuid"], expect=None)


def lists(api):
    found = {name: api.get(f"/{name}") for name in LISTS}
    for item in (one for answer in found.values() for items in answer.values() for one in items):
        item.pop("updated_at")
    return found


def offers(placement):
    uuids = [one["uuid"] for one in placement.providers().values()]
    return {uuid: (placement.inventories(uuid), placement.traits(uuid)) for uuid in uuids}


def test_a_whole_rack_keeps_its_holders_and_is_cleaned_by_this_release(tmp_path):
    previous, _ = previous_release(tmp_path / "previous")
    arguments = ["--simulate", "--state-dir", "state", "--port", free_port(), "--placement-port", free_port()]
    with previous.in_use(), Local(tmp_path, *arguments) as local:
        local.read_greeting()
        newest = local.api.call("GET", "/").json()["max_version"]
        api = Api(local.api.url, version=newest)
        eventually(lambda: is_idle(api))
        states = [one["device_state"] for one in api.devices()]
        hold_one_of_each(api)
        eventually(lambda: is_idle(api))
        held = [one["uuid"] for one in api.requests() if one["state"] == "Bound"]
        assert len(held) > 20
        before, agents = lists(api), [one["uuid"] for one in api.get("/services")["services"]]
        history, offered = api.get("/operations")["operations"], offers(local.placement)
        local.stop()

    with Local(tmp_path, *arguments) as local:
        local.read_greeting()
        assert local.api.call("GET", "/").json()["max_version"] != newest
        assert lists(api) == before
        assert (api.get("/operations")["operations"], offers(local.placement)) == (history, offered)
        assert [one["uuid"] for one in api.get("/services")["services"]] == agents
        api.delete(*held)
        eventually(lambda: is_idle(api) and [one["device_state"] for one in api.devices()] == states)
        assert api.get("/operations", state="failed")["operations"] == []
    assert "Traceback" not in (tmp_path / "state/cyborg.log").read_text()


def test_a_stopped_cloud_on_mariadb_keeps_its_holders_and_finishes_its_work(deploy, tmp_path):
    previous, _ = previous_release(tmp_path / "previous")
    site = deploy()
    site.hardware.plug(gpu(OTHER_GPU))
    with previous.in_use():
        site.start_all()
    api = Api(site.url, version=site.admin.call("GET", "/").json()["max_version"])
    held, (fake,), (released,) = site.bind_gpu(), site.nova.create("fpga"), site.nova.create("gpu")
    site.nova.bind([fake], HOST, FAKE)
    site.nova.bind([released], HOST, provider_uuid(f"{HOST}_{OTHER_GPU}"))
    site.nova.create("fpga")
    site.agent.stop()
    # Its clean is left for this release's agent.
    site.nova.delete(released)
    before, history = lists(api), api.get("/operations")["operations"]
    assert [one["state"] for one in history].count("queued") == 1
    site.api.stop()
    site.conductor.stop()

    site.dbsync("upgrade")
    site.dbsync("online_data_migrations")
    api_server = site.start("api")
    assert (lists(api), api.get("/operations")["operations"]) == (before, history)

    # With no conductor, only the agent's own record of the holder can bring the card back to VFIO.
    site.hardware.reboot()
    agent = site.start("agent")
    assert site.hardware.driver(GPU) == "vfio-pci"
    conductor = site.start("conductor")
    eventually(lambda: is_idle(api), "the clean")
    (left,) = (one["uuid"] for one in history if one["state"] == "queued")
    assert api.get(f"/operations/{left}")["state"] == "succeeded"
    assert [one["device_state"] for one in api.devices() if OTHER_GPU in one["std_board_info"]] == [
        "available"
    ]
    assert [api.request(one)["state"] for one in (held, fake)] == ["Bound", "Bound"]
    site.release_after_use(held)
    site.wait_until_clean()
    assert api.get("/operations", state="failed")["operations"] == []
    assert [one.name for one in (api_server, agent, conductor) if "Traceback" in one.log()] == []
