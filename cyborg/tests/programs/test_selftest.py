"""cyborg-manage selftest"""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from dataclasses import replace
from functools import partial

import pytest

from cyborg.manage.selftest import command
from cyborg.sim import disks
from cyborg.sim.cards import Card
from cyborg.sim.extents import StoreDescription
from cyborg.sim.hardware.lvm import Lvm
from cyborg.sim.hardware.spdk import SpdkTarget
from cyborg.tests.conformance.bench import Bench
from cyborg.tests.conformance.samples import SAMPLES, Sample
from cyborg.tests.conformance.simulated_rig import SimulatedRig
from cyborg.tests.drivers import nvme_rig
from cyborg.tests.programs.forked import run
from cyborg.tests.support.programs import BIN
from cyborg.tests.support.site import GPU, config_text, gpu
from cyborg.tests.support.waiting import TIMEOUT

CYCLE = ["prepare", "open", "release", "clean", "offer"]
DIRTY = "The device is not clean"
NVMEOF = {"lvstore": "store", "exports": ["nvmeof"], "listen_address": "127.0.0.1"}
KINDS = {
    **SAMPLES,
    "spdk_nvmeof": replace(SAMPLES["spdk"], spec=NVMEOF),
    "intel_fpga_vf": replace(SAMPLES["intel_fpga_vf"], spec={"num_vfs": 1, "allow_unknown_image": True}),
    # The device is its second function.
    "xilinx_fpga": replace(SAMPLES["xilinx_fpga"], cards=SAMPLES["xilinx_fpga"].cards[::-1]),
}


class Operator:
    """At a host that has one sample delegated, and no agent running."""

    def __init__(self, directory):
        self.directory = directory
        self.rig = SimulatedRig(directory / "host")
        self.host = self.rig.host
        self.bench = Bench(self.rig.kernel, directory / "agent")

    def delegate(self, sample):
        self.address, *_ = [*map(self.rig.plug, sample.cards), None]
        if sample.software:
            self.rig.install(sample.software)
        name = sample.driver.removesuffix("_driver")
        self.specs = {name: {**sample.spec, **({"address": self.address} if self.address else {})}}
        section = name if name in ("pci", "mdev", "nvme", "lvm", "spdk") else sample.driver
        self.address = self.address or f"{name}:store"
        self.options = {
            "DEFAULT": {"host": "private-name"},
            "agent": {
                "enabled_drivers": sample.driver,
                "simulated_host": self.host.root,
                "state_dir": self.directory / "agent",
            },
            section: {"device_spec": self.specs[name]},
        }
        return self

    def selftest(self, *arguments, prepare=None):
        return selftest(
            self.directory, self.options, *(arguments or (self.address, "--yes")), prepare=prepare
        )

    def records(self):
        return json.loads((self.directory / "agent/state.json").read_text())["notes"]

    def agents_view(self):
        self.bench.start(**self.specs)
        device = self.bench.device()
        self.bench.stop()
        return device


def selftest(directory, options, *arguments, prepare=None):
    (directory / "cyborg.conf").write_text(config_text(options))
    return run(
        directory, "cyborg-manage", "--config-file=cyborg.conf", "selftest", *arguments, prepare=prepare
    )


def steps(result):
    return dict(re.findall(r"^([a-z ]+?) +(ok|FAILED|NOT RUN) +\d+\.\d\d s", result.stdout, re.MULTILINE))


def not_passed(result):
    assert (result.returncode, "Did not pass." in result.stdout) == (3, True), result
    return {name: outcome for name, outcome in steps(result).items() if outcome != "ok"}


def typing(answer):
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    sys.stdin = os.fdopen(theirs)


def at(step, action):
    """Do it as the program announces that step."""
    say = command._say

    def say_and_act(text, end="\n"):
        say(text, end)
        if text == f"{step}...":
            action()

    command._say = say_and_act


def signalled_at(step, *numbers):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    at(step, lambda: [*map(signal.raise_signal, numbers)])


def start_an_agent():
    subprocess.run([BIN / "cyborg-agent", "--config-file=cyborg.conf"], timeout=TIMEOUT, check=False)


def with_disks_that_hide_their_data():
    """They read as zeroes to whoever checks an erase, and erase nothing."""
    disks.SimulatedBlockDevice.zero = lambda *_: None
    disks.SimulatedBlockDevice.is_zero = lambda *_: True


@pytest.fixture
def operator(tmp_path):
    operator = Operator(tmp_path)
    yield operator
    operator.bench.stop()
    operator.rig.close()


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_device_passes_and_is_left_clean(operator, kind):
    result = operator.delegate(KINDS[kind]).selftest()
    assert (result.returncode, result.stdout.splitlines()[-1:]) == (0, ["Passed."]), result
    done = steps(result)
    assert [name for name in done if name in CYCLE] == CYCLE
    assert set(done.values()) == {"ok"}
    # Both of its deployables are tried.
    assert kind != "nvidia_whole_or_sliced" or all(one in result.stdout for one in ("10gb/0", "PCI, whole"))
    assert ("a CUDA process wrote" in result.stdout) == (kind == "nvidia_mig")
    assert ("nvidia-smi: " in result.stdout) == kind.startswith("nvidia")
    assert ("SPDK v25.09" in result.stdout) == kind.startswith("spdk")
    assert ("mark" in done) == ("find no mark" in done) == any(one in kind for one in ("nvme", "lvm", "spdk"))
    assert operator.records() == []
    device = operator.agents_view()
    assert (device.problem, device.fault, device.pending_layout) == (None, None, None)
    assert not any(handle.unclean for part in device.deployables for handle in part.handles)


def test_the_report_has_versions_and_ids_and_nothing_that_names_the_host_or_the_disk(operator):
    disk = nvme_rig.disk(serial="SECRET-1")
    report = operator.delegate(Sample("nvme_driver", [disk])).selftest().stdout
    for fact in (
        r"Cyborg: +\d+\.",
        r"nvme: +nvme version 2\.16",
        f"Ids: +{disk.ids}",
        "Kernel driver: +nvme",
    ):
        assert re.search(fact, report), report
    (controller,) = (operator.host.tree.path(disk.address) / "nvme").iterdir()
    with operator.host.process("tenants-tool", f"/dev/{controller.name}"):
        result = operator.selftest()
    assert not_passed(result) == {"check": "NOT RUN"}
    assert "the host is using it" in result.stdout
    assert not re.search("SECRET|private-name|tenants-tool", report + result.stdout)


@pytest.mark.parametrize(
    ("kind", "prepare", "reason"),
    [
        *((kind, None, "needs --yes") for kind in ("pci", "nvme", "lvm")),
        ("sriov", None, "after giving it its delegated layout"),
        ("intel_fpga", None, "its image may then be overwritten"),
        *(("nvme", partial(typing, answer), "not yes") for answer in (b"y\n", b"\x04")),
    ],
)
def test_without_a_yes_nothing_is_changed(operator, kind, prepare, reason):
    operator.delegate(KINDS[kind])
    result = operator.selftest(operator.address, prepare=prepare)
    assert (result.returncode, result.stdout, reason in result.stderr) == (1, "", True), result
    (deployable,) = operator.agents_view().deployables
    assert operator.host.writes(operator.address) == operator.records() == []
    assert [bool(one.unclean) for one in deployable.handles] == ([] if kind == "lvm" else [kind == "nvme"])


def test_it_names_the_disk_that_it_will_erase_and_goes_on_after_a_yes(operator):
    operator.delegate(Sample("nvme_driver", [nvme_rig.disk(serial="S1")]))
    result = operator.selftest(f"private-name_{operator.address}", prepare=partial(typing, b"Yes\n"))
    assert re.search(f"ERASES ALL DATA on {operator.address} .* 'S1'", result.stderr)
    assert (result.returncode, steps(result)["first clean"]) == (0, "ok")


@pytest.mark.parametrize("kind", ["pci", "sriov", "mdev", "nvidia_mig"])
def test_a_device_that_is_held_even_in_part_or_whose_agent_runs_is_left_alone(operator, kind):
    operator.delegate(KINDS[kind])
    bench = operator.bench
    bench.start(**operator.specs)
    if bench.device().pending_layout:
        bench.do("partition")
    bench.do("prepare", bench.offered()[-1])
    writes = operator.host.writes(operator.address)
    assert "Stop the agent first" in operator.selftest().stderr
    bench.stop()
    assert "is not idle: request blue holds it" in operator.selftest().stderr
    operator.options["agent"]["state_dir"] = operator.directory / "elsewhere"
    assert "its holders are not known" in operator.selftest().stderr
    assert operator.host.writes(operator.address) == writes
    assert len(operator.records()) == 1


def test_what_is_not_delegated_or_is_the_hosts_is_left_alone(operator):
    nic = Card("0000:18:00.0", "8086:1572", "0200", driver="i40e", interface="eno1", used_by_host=True)
    operator.delegate(Sample("pci_driver", [nic], {"allow_physical_function": True}))
    operator.host.plug(gpu())
    for name in (GPU, "lvm:root", "../x"):
        result = operator.selftest(name, "--yes")
        assert (result.returncode, "is not a delegated device" in result.stderr) == (1, True)
    result = operator.selftest("18:00.0", "--yes")
    assert (not_passed(result), "eno1 is up" in result.stdout) == ({"check": "NOT RUN"}, True)
    assert operator.host.writes(GPU) == operator.host.writes(nic.address) == []
    operator.options["agent"]["enabled_drivers"] = "fake_driver"
    assert "no hardware to test" in operator.selftest("fake", "--yes").stderr


def test_a_card_that_a_process_has_open_is_not_reset(operator):
    assert operator.delegate(KINDS["pci"]).selftest().returncode == 0
    with operator.host.tenant(operator.address, "secret"):
        assert not_passed(operator.selftest()) == {"prepare": "NOT RUN"}
    assert operator.host.memory(operator.address) == "secret"


def test_a_disk_with_a_filesystem_is_not_erased(operator):
    result = operator.delegate(Sample("nvme_driver", [nvme_rig.disk(signature="ext4")])).selftest()
    assert (not_passed(result), "may hold the host's data" in result.stdout) == (
        {"first clean": "FAILED"},
        True,
    )


def test_a_disk_whose_holder_is_in_no_record_is_not_erased(operator):
    operator.delegate(KINDS["nvme"]).bench.start(**operator.specs)
    operator.bench.control.bind_to_vfio([operator.address], False)
    operator.bench.stop()
    writes = operator.host.writes(operator.address)
    assert "may have somebody's data" in operator.selftest().stderr
    assert operator.host.writes(operator.address) == writes


@pytest.mark.parametrize(
    ("kind", "fault", "step", "is_dirty"),
    [
        *(
            (kind, "open_fails", "open", False)
            for kind in ("pci", "mdev", "nvme", "nvidia_mig", "intel_fpga")
        ),
        ("nvidia_vgpu", "open_fails", "open", False),
        ("mdev", "bind_fails", "prepare", False),
        ("pci", "bind_fails", "prepare", False),
        ("mdev", "reset_fails", "clean", True),
        ("pci", "reset_fails", "prepare", False),
    ],
)
def test_a_fault_fails_its_step_and_the_clean_still_runs(operator, kind, fault, step, is_dirty):
    operator.delegate(KINDS[kind]).host.change(operator.address, **{fault: True})
    result = operator.selftest()
    assert not_passed(result) == {step: "FAILED"}
    assert bool(operator.records()) == (DIRTY in result.stdout) == is_dirty
    operator.host.change(operator.address, **{fault: False})
    result = operator.selftest()
    assert (result.returncode, "clean up" in steps(result), operator.records()) == (0, is_dirty, [])


@pytest.mark.parametrize("kind", ["lvm", "spdk"])
def test_a_store_that_cannot_zero_fails(operator, kind):
    stores = [StoreDescription(name="store", size_gib=4, zeroing="fails")]
    software = Lvm(volume_groups=stores) if kind == "lvm" else SpdkTarget(lvstores=stores)
    result = operator.delegate(replace(KINDS[kind], software=software)).selftest()
    assert (not_passed(result), DIRTY in result.stdout) == ({"prepare": "FAILED", "clean": "FAILED"}, True)


@pytest.mark.parametrize("kind", ["lvm", "spdk", "nvme"])
def test_a_mark_that_outlasts_a_clean_that_seemed_to_work_is_found(operator, kind):
    sample = KINDS[kind]
    if kind == "nvme":
        # Its erase misses a block that has a mark and no canary.
        sample = Sample("nvme_driver", [nvme_rig.disk(erase="skips")])
    elif kind == "spdk":
        sample = replace(
            sample, software=SpdkTarget([StoreDescription(name="store", size_gib=4, zeroing="lies")])
        )
    prepare = None if kind == "nvme" else with_disks_that_hide_their_data
    result = operator.delegate(sample).selftest(prepare=prepare)
    assert not_passed(result) == {"find no mark": "FAILED"}
    if kind == "nvme":
        assert DIRTY in result.stdout
        assert operator.agents_view().handle("").unclean


def test_it_does_not_vouch_for_an_unknown_fpga_image(operator):
    result = operator.delegate(SAMPLES["intel_fpga_vf"]).selftest()
    assert (not_passed(result), DIRTY in result.stdout) == ({"first clean": "FAILED"}, True)
    assert operator.agents_view().handle("vf0").unclean


def test_no_agent_starts_meanwhile(operator):
    result = operator.delegate(KINDS["pci"]).selftest(prepare=partial(at, "open", start_an_agent))
    assert (result.returncode, "another process is using" in result.stderr) == (0, True)


def test_an_export_that_it_cannot_open_does_not_pass(operator):
    target = replace(KINDS["spdk"].software, transports=("rdma",))
    result = operator.delegate(Sample("spdk_driver", [], {**NVMEOF, "transport": "rdma"}, target)).selftest()
    assert (not_passed(result), operator.records()) == ({"open": "NOT RUN"}, [])


@pytest.mark.parametrize(
    ("kind", "step", "number"),
    [
        ("pci", "open", signal.SIGINT),
        ("nvidia_mig", "prepare", signal.SIGHUP),
        ("nvme", "mark", signal.SIGTERM),
        ("spdk", "clean", signal.SIGINT),
    ],
)
def test_a_signal_ends_it_after_the_clean(operator, kind, step, number):
    result = operator.delegate(KINDS[kind]).selftest(prepare=partial(signalled_at, step, number))
    assert (result.returncode, result.stdout.splitlines()[-1]) == (128 + number, "Interrupted.")
    assert (list(steps(result).items())[-1], operator.records()) == (("clean", "ok"), [])


@pytest.mark.parametrize("kind", ["pci", "sriov", "mdev", "nvidia_mig", "intel_fpga", "nvme", "lvm", "spdk"])
def test_after_a_kill_the_host_knows_that_it_is_dirty_and_the_next_run_cleans_up(operator, kind):
    numbers = [signal.SIGTERM, signal.SIGINT] if kind == "pci" else [signal.SIGKILL]
    result = operator.delegate(KINDS[kind]).selftest(prepare=partial(signalled_at, "clean", *numbers))
    assert result.returncode in (130, -signal.SIGKILL)
    (record,) = operator.records()
    operator.bench.start({None: operator.options["DEFAULT"]}, **operator.specs)
    assert operator.bench.run("prepare", record["handle_key"]) == "fail"
    assert "no clean has succeeded" in operator.bench.reason
    operator.bench.stop()
    result = operator.selftest()
    assert (result.returncode, steps(result)["clean up"], operator.records()) == (0, "ok", [])


def test_the_cloud_cleans_what_a_killed_self_test_left_before_a_tenant_gets_it(site, tmp_path):
    node = site.node(cards=[gpu()])
    site.settle()
    node.stop()
    options = {**node.options, "agent": {**node.options["agent"], "simulated_host": node.root}}
    selftest(tmp_path, options, GPU, "--yes", prepare=partial(signalled_at, "clean", signal.SIGKILL))
    with node.tenant(GPU, "left behind"):
        pass
    node.start()
    site.settle()
    (device,) = site.admin.devices()
    assert (device["device_state"], node.memory(GPU)) == ("available", None)
