"""cyborg-local, as its greeting says to use it."""

import json
import socket

import pytest

from cyborg.sim.host import SimulatedHost
from cyborg.tests.programs.forked import refusal
from cyborg.tests.support.clients import address_of
from cyborg.tests.support.local import ANY_PORTS, Local
from cyborg.tests.support.ports import LOOPBACK, free_port
from cyborg.tests.support.programs import has_ended
from cyborg.tests.support.waiting import eventually


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_a_claim_made_with_the_printed_commands_survives_a_kill_and_a_restart(tmp_path):
    state = tmp_path / "my $tate, 100%?"
    arguments = ["--simulate", "--state-dir", state, "--port", free_port(), "--placement-port", free_port()]
    with Local(tmp_path, *arguments) as local:
        local.read_greeting()
        printed = local.paste(*local.commands)
        (request,) = local.api.requests()
        claim, address, devices = request["instance_uuid"], address_of(request), local.api.devices()
        assert all(text in printed for text in ("sim1", "sim2", claim, address))
        host = SimulatedHost(state / "hosts" / request["hostname"])
        with host.tenant(address, "weights"):
            pass
        assert "another process is using" in refusal(tmp_path, "cyborg-local", *arguments)
        (placement,) = local.children()
        local.kill()
        eventually(lambda: has_ended(placement), "Placement to end with its parent")

    with Local(tmp_path, *arguments) as local:
        local.read_greeting()
        assert [one["uuid"] for one in local.api.devices()] == [one["uuid"] for one in devices]
        assert (host.driver(address), host.memory(address)) == ("vfio-pci", "weights")
        assert local.placement.consumers(request["device_rp_uuid"]) == [claim]
        (listed,) = json.loads(local.paste("openstack accelerator claim list -f json"))
        shown = json.loads(local.paste(f"openstack accelerator claim show {claim} -f json"))
        assert (listed["uuid"], shown["state"], shown["addresses"]) == (claim, "Bound", [address])

        local.paste(f"openstack accelerator claim delete {claim}")
        eventually(lambda: local.placement.capacity(request["device_rp_uuid"]) == (1, 0))
        assert (local.placement.consumers(request["device_rp_uuid"]), host.memory(address)) == ([], None)
        local.stop()
        assert local.log().endswith("Stopped.\n")
    assert "Traceback" not in (state / "cyborg.log").read_text()


@pytest.mark.slow
def test_without_simulate_it_runs_the_configured_drivers_and_ends_with_placement(tmp_path):
    (tmp_path / "fake.conf").write_text("[DEFAULT]\nhost = bench\n[agent]\nenabled_drivers = fake_driver\n")
    with Local(tmp_path, "--config-file", "fake.conf", *ANY_PORTS) as local:
        local.read_greeting()
        provider = local.placement.providers()["bench_FakeDevice"]["uuid"]
        local.api.profile("fpga", {"resources:FPGA": "1"})
        (request,) = local.api.create("fpga")
        local.api.bind([request], "bench", provider)
        assert local.api.request(request)["attach_handle_type"] == "TEST_PCI"
        assert (tmp_path / ".local/state/cyborg-local/cyborg.sqlite").exists()

        local.children()[0].kill()
        assert local.process.wait(60) == 1
        assert "error: Placement has ended" in local.log()


@pytest.mark.parametrize("option", ["--port", "--placement-port"])
def test_a_busy_port_is_named(tmp_path, option):
    with socket.create_server((LOOPBACK, 0)) as busy:
        port = busy.getsockname()[1]
        said = refusal(tmp_path, "cyborg-local", "--simulate", *ANY_PORTS, option, port)
    assert said.startswith(f"error: {option}: cannot listen on {LOOPBACK}:{port}: Address already in use")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "rack.yaml: it is empty"),
        ("hosts: [", "line 1"),
        ("hosts:\n  a:\n    devices:\n      - {address: 3b, ids: '10de:20b5'}", "line 4: address"),
        ("hosts: {a: {options: {agent: {enabled_driver: x}}}}", "host a: [agent] 'enabled_driver'"),
        (
            "hosts: {a: {options: {agent: {enabled_drivers: pci_driver}, pci: {device_spec: x}}}}",
            "host a: [pci] device_spec",
        ),
    ],
)
def test_a_bad_simulator_file_is_explained(tmp_path, text, cause):
    (tmp_path / "rack.yaml").write_text(text)
    assert cause in refusal(tmp_path, "cyborg-local", "--simulate", "rack.yaml", *ANY_PORTS)


def test_bad_paths_are_explained(tmp_path):
    (tmp_path / "file").touch()
    for arguments, cause in {
        ("--simulate", "missing.yaml"): "missing.yaml: No such file",
        ("--simulate", "--config-file", "missing.conf"): "missing.conf",
        ("--simulate", "--state-dir", "file"): "--state-dir: cannot use",
    }.items():
        assert cause in refusal(tmp_path, "cyborg-local", *arguments, *ANY_PORTS)
