"""cyborg-local, as its greeting says to use it."""

import json
import os
import re
import socket
import sqlite3
import time
from contextlib import closing

import pytest
import requests

from cyborg.local import clouds_file
from cyborg.sim.host import SimulatedHost
from cyborg.tests.programs.forked import refusal
from cyborg.tests.support.clients import Api, address_of, new_uuid
from cyborg.tests.support.damage import DAMAGES, damage
from cyborg.tests.support.local import ANY_PORTS, Local
from cyborg.tests.support.ports import LOOPBACK, free_port
from cyborg.tests.support.programs import has_ended
from cyborg.tests.support.site import GPU, NVIDIA, config_text, gpu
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
        assert request["device_rp_uuid"] in local.paste(
            f"openstack resource provider allocation show {claim}"
        )
        assert (listed["uuid"], shown["state"], shown["addresses"]) == (claim, "Bound", [address])

        local.paste(f"openstack accelerator claim delete {claim}")
        eventually(lambda: local.placement.capacity(request["device_rp_uuid"]) == (1, 0))
        assert (local.placement.consumers(request["device_rp_uuid"]), host.memory(address)) == ([], None)
        local.stop()
        assert local.log().endswith("Stopped.\n")
    assert "Traceback" not in (state / "cyborg.log").read_text()


@pytest.mark.slow
def test_it_ends_though_a_second_signal_interrupts_its_stop(tmp_path):
    """`timeout` sends two, and so does an impatient operator."""
    (tmp_path / "fake.conf").write_text("[agent]\nenabled_drivers = fake_driver\n")
    with Local(tmp_path, "--config-file", "fake.conf", *ANY_PORTS) as local:
        local.read_greeting()
        for _ in range(2):
            local.process.terminate()
            time.sleep(0.05)
        local.process.wait(60)
        assert "Stopped.\n" in local.log()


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


def real_host(directory, settings=""):
    """The arguments for the code that manages this machine, pointed at a simulated one with a GPU."""
    host = SimulatedHost(directory / "machine")
    host.plug(gpu())
    options = {
        "DEFAULT": {"host": "bench"},
        "agent": {"enabled_drivers": "pci_driver", "simulated_host": host.root},
        "pci": {"device_spec": NVIDIA},
    }
    (directory / "cyborg.conf").write_text(settings + config_text(options))
    return host, ("--config-file", "cyborg.conf", "--state-dir", "state", *ANY_PORTS)


def assert_refuses_strangers(local):
    for token in (None, "admin", local.token[:-1], "\xe9"):
        Api(local.api.url, token, service_token="any").call("GET", "/accelerator_requests", expect=401)
        Api(local.api.url, token).call("DELETE", f"/accelerator_requests/{new_uuid()}", expect=401)
        for method in ("GET", "POST"):
            url, headers = f"{local.placement_url}/resource_providers", {"X-Auth-Token": token}
            assert (
                requests.request(method, url, json={"name": "x"}, headers=headers, timeout=60).status_code
                == 401
            )


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_on_real_hardware_both_ports_need_the_token_that_only_its_private_file_has(tmp_path):
    host, arguments = real_host(tmp_path, "[DEFAULT]\ndebug = true\n")
    with Local(tmp_path, *arguments) as local:
        local.read_greeting()
        assert GPU in local.paste(*local.commands)
        assert_refuses_strangers(local)
        assert requests.get(f"{local.api.url}/healthcheck", timeout=60).status_code == 200
        token, (placement,) = local.token, local.children()
        assert token not in f"{placement.cmdline()}{placement.environ()}{local.log()}"
        local.stop()
    files = [path for path in (tmp_path / "state").rglob("*") if path.is_file()]
    assert [path for path in files if token.encode() in path.read_bytes()] == [local.clouds_file]
    assert local.clouds_file.stat().st_mode & 0o777 == 0o600

    # A simulation has the same database, in which a stranger could release the real card.
    (tmp_path / "rack.yaml").write_text("hosts: {sim: {options: {agent: {enabled_drivers: fake_driver}}}}")
    with Local(tmp_path, "--simulate", "rack.yaml", "--state-dir", "state", *ANY_PORTS) as local:
        local.read_greeting()
        assert_refuses_strangers(local)
        assert (local.token, [one["state"] for one in local.api.requests()]) == (token, ["Bound"])
    assert host.driver(GPU) == "vfio-pci"


@pytest.mark.parametrize("flaw", [*DAMAGES, "readable", "from a simulation"])
def test_a_clouds_file_that_is_damaged_or_open_to_others_gets_a_new_token(tmp_path, capsys, flaw):
    path, urls = tmp_path / "clouds.yaml", ("http://127.0.0.1:1", "http://127.0.0.1:2")
    token = clouds_file.token(path)
    clouds_file.write(path, *urls, token)
    assert (clouds_file.token(path), capsys.readouterr().err) == (token, "")
    if flaw == "readable":
        path.chmod(0o644)
    elif flaw == "from a simulation":
        clouds_file.write(path, *urls, None)
    else:
        damage(path, flaw)
    new = clouds_file.token(path)
    assert (new != token, len(new), "gets a new token" in capsys.readouterr().err) == (True, 64, True)


@pytest.mark.parametrize(
    ("section", "line"),
    [
        ("DEFAULT", "auth_strategy = keystone"),
        ("DEFAULT", "auth_strategy ="),
        ("api", "enable_ssl_api = true"),
    ],
)
def test_a_protection_that_it_cannot_give_is_refused(tmp_path, section, line):
    _, arguments = real_host(tmp_path, f"[{section}]\n{line}\n")
    said = refusal(tmp_path, "cyborg-local", *arguments)
    assert said.startswith(f"error: [{section}] {line.split()[0]}: cyborg-local")
    assert "cyborg.conf, line 2" in said


def test_the_dashboards_known_password_never_guards_real_hardware(tmp_path):
    arguments = ("--dashboard", "/bin/false", "--dashboard-port", 0, "--state-dir", "state", *ANY_PORTS)
    assert "--dashboard needs --simulate" in refusal(tmp_path, "cyborg-local", *arguments)
    assert "needs cyborg-dashboard[demo]" in refusal(tmp_path, "cyborg-local", "--simulate", *arguments)
    (tmp_path / "state/manages-real-hardware").touch()
    assert "has managed real hardware" in refusal(tmp_path, "cyborg-local", "--simulate", *arguments)


def test_each_setting_that_it_does_not_use_is_named(tmp_path):
    (tmp_path / "cyborg.conf").write_text(
        "[DEFAULT]\nauth_strategy = noauth\nstate_path = /var/lib/cyborg\nperiodic_interval = 5\n"
        "[database]\nconnection = mysql+pymysql://u:hunter2@127.0.0.1:1/x\n[api]\nport = 1\n"
        # The last line ends it before it starts.
        "[placement]\nregion_name = a\ntimeout = 5\n[agent]\nenabled_drivers = none_such\n"
    )
    said = refusal(tmp_path, "cyborg-local", "--config-file", "cyborg.conf", *ANY_PORTS)
    assert sorted(re.findall(r"warning: .*, line (\d+): cyborg-local does not use (.*?):", said)) == [
        ("10", "[placement]"),
        ("2", "[DEFAULT] auth_strategy"),
        ("3", "[DEFAULT] state_path"),
        ("6", "[database] connection"),
        ("8", "[api] port"),
    ]
    assert "hunter2" not in said


@pytest.mark.parametrize("how", DAMAGES)
@pytest.mark.parametrize("name", ["cyborg.sqlite", "placement/placement.sqlite"])
def test_a_damaged_database_is_kept_and_never_taken_for_a_new_one(tmp_path, name, how):
    path = tmp_path / "state" / name
    path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("CREATE TABLE t (x); INSERT INTO t VALUES (zeroblob(100000))")
    damage(path, how)
    damaged = path.read_bytes()
    said = refusal(tmp_path, "cyborg-local", "--state-dir", "state", *ANY_PORTS)
    assert said.startswith(f"error: {path} is damaged: ")
    assert ("Restore it from a backup. Or move it away" in said, path.read_bytes()) == (True, damaged)


@pytest.mark.parametrize("how", DAMAGES)
def test_damaged_simulated_hardware_is_named(tmp_path, how):
    host = SimulatedHost(tmp_path / "state/hosts/sim1")
    host.plug(gpu())
    damage(host.tree.private(GPU) / "card.json", how)
    said = refusal(tmp_path, "cyborg-local", "--simulate", "--state-dir", "state", *ANY_PORTS)
    assert said.startswith(f"error: The simulated hardware in {host.root} is damaged")


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_it_starts_at_once_after_damaged_files_are_moved_away_and_rotates_full_logs(tmp_path):
    _, arguments = real_host(tmp_path, "[DEFAULT]\nperiodic_interval = 600\n")
    state = tmp_path / "state"
    with Local(tmp_path, *arguments) as local:
        local.read_greeting()
        local.api.profile("gpu", {"resources:CUSTOM_PCI": "1"})
        provider, (request,) = local.placement.providers()[f"bench_{GPU}"]["uuid"], local.api.create("gpu")
        local.api.bind([request], "bench", provider)
        local.stop()
    damage(state / "agent/state.json", "half")
    assert "If it is damaged, move it away" in refusal(tmp_path, "cyborg-local", *arguments)
    (state / "agent/state.json").unlink()
    (state / "placement/placement.sqlite").unlink()
    logs = [state / "cyborg.log", state / "placement/placement.log"]
    for log in logs:
        os.truncate(log, 10 * 1024 * 1024)

    with Local(tmp_path, *arguments) as local:
        local.read_greeting()
        assert local.api.request(request)["state"] == "Bound"
        assert local.placement.capacity(provider) == (1, 1)
        local.api.delete(request)
        eventually(lambda: local.placement.capacity(provider) == (1, 0))
    for log in logs:
        assert log.stat().st_size < 1024 * 1024 < log.with_suffix(".log.1").stat().st_size


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_profiles_of_8_and_of_24_cards_bind_on_hosts_that_have_just_as_many(tmp_path):
    kinds = {"CUSTOM_GPU": "10de:2330", "CUSTOM_NIC": "15b3:1021", "CUSTOM_CRYPTO": "8086:4940"}
    host = {
        "options": {
            "agent": {"enabled_drivers": "pci_driver"},
            "pci": {
                "device_spec": [{"vendor_id": ids[:4], "resource_class": kind} for kind, ids in kinds.items()]
            },
        },
        "devices": [
            {"address": f"0000:{bus:02x}:00.0", "ids": ids, "pci_class": "1200"}
            for bus, ids in enumerate([*kinds.values()] * 8, 16)
        ],
    }
    (tmp_path / "rack.yaml").write_text(json.dumps({"hosts": {"hgx1": host, "hgx2": host}}))
    with Local(tmp_path, "--simulate", "rack.yaml", *ANY_PORTS) as local:
        local.read_greeting()
        for name, wanted in {"gpus": ["CUSTOM_GPU"] * 8, "all": [*kinds] * 8}.items():
            local.api.profile(name, *({f"resources:{kind}": "1"} for kind in wanted))
            claim = json.loads(local.paste(f"openstack accelerator claim create {name} -f json"))
            assert (claim["state"], len(set(claim["addresses"]))) == ("Bound", len(wanted))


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
