"""All 21 `openstack accelerator` commands from both clients, with no extra flags, and ours beside them."""

import json
import shlex
import sys

import pytest

from cyborg.objects.names import new_uuid
from cyborg.sim.hardware.fpga.bitstreams import gbs
from cyborg.tests.cloud import images
from cyborg.tests.cloud.books import check_books, provider_books
from cyborg.tests.cloud.cli import logged_in
from cyborg.tests.cloud.hardware import FPGA, GPUS, RICH_HOST
from cyborg.tests.cloud.processes import foreign_program, wait_until
from cyborg.tests.drivers.fpga_cards import running

HOST = "compute1"
GROUPS = [{"resources:FPGA": "1"}]


def column(rows, name="uuid"):
    return [row[name] for row in rows]


def use_devices(cloud, openstack, deployable):
    uuid = deployable["device_uuid"]
    assert uuid in column(openstack.json("accelerator device list"))
    assert openstack.json(f"accelerator device show {uuid}")["hostname"] == HOST
    for command, reserved in (("disable", 16), ("enable", 0)):
        openstack.run(f"accelerator device {command} {uuid}")
        expected = {"allocations": {}, "total": 16, "reserved": reserved}
        wait_until(
            lambda books=expected: provider_books(cloud.admin, deployable["rp_uuid"]) == books, command
        )


def use_deployables(cloud, openstack, deployable):
    uuid = deployable["uuid"]
    assert deployable["name"] in column(openstack.json("accelerator deployable list"), "name")
    assert openstack.json(f"accelerator deployable show {uuid}")["name"] == deployable["name"]
    refusal = openstack.refusal(f"accelerator deployable program {uuid} {cloud.openstack.image}")
    assert "cannot be programmed" in refusal

    fpga, function = cloud.deployable(f"{RICH_HOST}_{FPGA}"), new_uuid()
    image = images.upload(cloud.admin, gbs(function))
    assert openstack.json(f"accelerator deployable program {fpga['uuid']} {image}")["name"] == fpga["name"]
    assert running(cloud.cyborg.machines[RICH_HOST], FPGA) == function


def use_attributes(openstack, deployable):
    uuid = openstack.json(f"accelerator device attribute create {deployable['uuid']} rack r7")["uuid"]
    assert uuid in column(openstack.json("accelerator device attribute list"))
    shown = openstack.json(f"accelerator device attribute show {uuid}")
    assert (shown["key"], shown["value"]) == ("rack", "r7")
    openstack.run(f"accelerator device attribute delete {uuid}")
    assert uuid not in column(openstack.json("accelerator device attribute list"))


def use_requests(openstack, profile, bind_arguments, server):
    uuid = openstack.json(f"accelerator arq create {profile}")["uuid"]
    assert column(openstack.json("accelerator arq list")) == [uuid]
    assert openstack.json(f"accelerator arq show {uuid}")["state"] == "Initial"
    bound = openstack.json(f"accelerator arq bind {uuid} {bind_arguments}")
    assert (bound["state"], bound["instance_uuid"]) == ("Bound", server.uuid)
    assert openstack.json(f"accelerator arq unbind {uuid}")["state"] == "Unbound"
    openstack.run(f"accelerator arq delete {uuid}")
    assert openstack.json("accelerator arq list") == []


def use_our_commands(openstack):
    assert HOST in column(openstack.json("accelerator service list --state up"), "host")
    assert openstack.json("accelerator device profile explain gpu")["answer"].startswith("It fits now")
    claim = openstack.json(f"accelerator claim create gpu --host {HOST}")
    device = f"{HOST}:{claim['addresses'][0]}"
    assert "vfio-pci" in openstack.run(f"accelerator claim show {device} --attach qemu")
    assert f"claim {claim['uuid']}" in openstack.run(f"accelerator device tree --host {HOST}")
    assert column(openstack.json(f"accelerator device drain {device}"), "instance_uuid") == [claim["uuid"]]

    openstack.run(f"accelerator arq delete {claim['attachments'][0]['request_uuid']}")
    assert column(openstack.json("accelerator claim list"), "state") == ["Unbound"]
    openstack.run(f"accelerator claim delete {claim['uuid']}")
    assert openstack.json(f"accelerator device drain {device} --timeout 300") == []
    reset = openstack.json(f"accelerator device reset {device} --timeout 300")
    assert column(openstack.json("accelerator operation list --limit 1")) == [reset["uuid"]]
    openstack.run(f"accelerator device enable {reset['device_uuid']}")
    explain = f"accelerator device profile explain two-gpus --host {HOST}"
    wait_until(lambda: openstack.json(explain)["fits"], "both cards to be on offer again")


@pytest.mark.parametrize("package", ["openstackclient", "cyborgclient"])
def test_every_accelerator_command_works(cloud, package):
    deployable = cloud.deployable(f"{HOST}_FakeDevice")
    server, provider, profile = cloud.boot("plain"), deployable["rp_uuid"], f"from-{package}"
    if package == "openstackclient":
        python, groups = sys.executable, "--group resources:FPGA=1"
        bind_arguments = f"{HOST} {server.uuid} {provider}"
    else:
        python, groups = foreign_program("clients", "python"), shlex.quote(json.dumps(GROUPS))
        bind_arguments = f"{HOST} {server.uuid} {provider} {cloud.admin.login.get_project_id()}"

    with logged_in(cloud.settings, "admin", python) as openstack:
        use_devices(cloud, openstack, deployable)
        use_deployables(cloud, openstack, deployable)
        use_attributes(openstack, deployable)

        uuid = openstack.json(f"accelerator device profile create {profile} {groups}")["uuid"]
        assert uuid in column(openstack.json("accelerator device profile list"))
        assert openstack.json(f"accelerator device profile show {profile}")["groups"] == GROUPS
        use_requests(openstack, profile, bind_arguments, server)
        openstack.run(f"accelerator device profile delete {profile}")
        assert uuid not in column(openstack.json("accelerator device profile list"))

        assert len({name for name in openstack.commands_run if name.startswith(f"{package}.")}) == 21
        use_our_commands(openstack)
        # Nova knows another project's server by its name.
        assert openstack.json("accelerator bind failure list --instance plain") == []


def test_a_claim_and_a_server_share_a_hosts_cards(cloud):
    with logged_in(cloud.settings, "admin") as openstack:
        claim = openstack.json(f"accelerator claim create gpu --host {HOST}")
        assert (claim["state"], claim["hostname"]) == ("Bound", HOST)
        assert openstack.json(f"accelerator claim show {claim['uuid']}") == claim

        server = cloud.boot(availability_zone=HOST)
        assert sorted(claim["addresses"] + server.guest_devices(HOST)) == sorted(GPUS)
        check_books(cloud.admin, cloud.admin.accelerator.get("/accelerator_requests")["arqs"])
        assert column(openstack.json("accelerator claim list")) == [claim["uuid"]]
        assert "no claim" in openstack.refusal(f"accelerator claim delete {server.uuid}")
        assert "free devices" in openstack.refusal(f"accelerator claim create gpu --host {HOST}")

        openstack.run(f"accelerator claim delete {claim['uuid']}")
    cloud.only_holders_are(server)


def test_a_member_cannot_claim_and_the_attempt_leaves_nothing(cloud):
    with logged_in(cloud.settings, "alice") as openstack:
        assert "Policy does not allow" in openstack.refusal("accelerator claim create gpu")
        assert "no server or claim" in openstack.refusal("accelerator bind failure list --instance 'web(1'")
    cloud.only_holders_are()
