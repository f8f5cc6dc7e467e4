"""ENABLE_PCI_SIM, with stand-ins for the build and the kernel."""

import json
import os

import pytest

from cyborg.tests.devstack.machine import CONFIGURE, CYBORG_CONF, NOVA_CONF, PROJECT, UNSAFE_INTERRUPTS

PCI_SIM = str(PROJECT / "tools/pci-sim")
UNLOAD = ("sudo", f"{PCI_SIM}/unload")
VF_IDS = {"vendor_id": "1b36", "product_id": "00f1"}


@pytest.fixture(autouse=True)
def enabled(machine):
    machine.settings["ENABLE_PCI_SIM"] = "True"


def cyborgs_cards(machine):
    return json.loads(machine.ini(CYBORG_CONF)["pci"]["device_spec"])


def test_nova_gets_the_first_card_and_cyborg_the_rest(machine):
    machine.settings |= {"PCI_SIM_NUM_PFS": 3, "PCI_SIM_NUM_VFS": 7}
    machine.run(*CONFIGURE)
    assert ["gcc", "make", f"linux-headers-{os.uname().release}"] in machine.calls("install_package")
    assert machine.calls("make") == [["-C", PCI_SIM]]
    assert machine.calls("sudo", "insmod") == [[f"{PCI_SIM}/pci_sim.ko", "num_pfs=3", "max_vfs=7"]]

    assert cyborgs_cards(machine) == [{"address": f"0001:0{bus}:00.0", "num_vfs": 7} for bus in (1, 2)]
    assert machine.ini(CYBORG_CONF)["agent"]["enabled_drivers"] == "fake_driver,pci_driver"

    nova = machine.ini(NOVA_CONF)
    assert json.loads(nova["pci"]["device_spec"]) == {"address": "0001:00:00.0", **VF_IDS}
    assert json.loads(nova["pci"]["alias"]) == {"name": "pci-sim", "device_type": "type-VF", **VF_IDS}
    assert nova["pci"]["report_in_placement"] == nova["filter_scheduler"]["pci_in_placement"] == "True"
    assert nova["filter_scheduler"]["enabled_filters"] == "ComputeFilter,PciPassthroughFilter"
    counts = {path.parent.name: path.read_text() for path in machine.root.rglob("sriov_numvfs")}
    assert counts == {"0001:00:00.0": "7\n"}


def test_cyborg_can_have_the_only_card(machine):
    machine.settings |= {
        "PCI_SIM_NUM_PFS": 1,
        "PCI_SIM_CONFIGURE_NOVA_PCI": "False",
        "CYBORG_ENABLED_DRIVERS": "pci_driver",
        "DISTRIBUTION": "fedora",
    }
    machine.run(*CONFIGURE)
    assert ["gcc", "make", f"kernel-devel-{os.uname().release}"] in machine.calls("install_package")
    assert cyborgs_cards(machine) == [{"address": "0001:00:00.0", "num_vfs": 4}]
    assert machine.ini(CYBORG_CONF)["agent"]["enabled_drivers"] == "pci_driver"
    assert "pci" not in machine.ini(NOVA_CONF)


def test_nova_can_have_a_card_without_cyborg_or_placement(machine):
    machine.settings |= {"PCI_SIM_CONFIGURE_CYBORG_PCI": "False", "PCI_SIM_NOVA_PCI_IN_PLACEMENT": "False"}
    machine.run(*CONFIGURE)
    assert "pci" not in machine.ini(CYBORG_CONF)
    assert machine.ini(NOVA_CONF)["pci"].keys() == {"alias", "device_spec"}


@pytest.mark.parametrize("before", ["N", "Y"])
def test_unstack_puts_the_kernel_back_even_after_stacking_twice(machine, before):
    (machine.root / UNSAFE_INTERRUPTS).write_text(before)
    machine.run(*CONFIGURE)
    machine.run(*CONFIGURE)
    assert machine.read(UNSAFE_INTERRUPTS) == "Y"
    assert machine.ini(NOVA_CONF)["filter_scheduler"]["enabled_filters"].count("PciPassthroughFilter") == 1
    machine.run("unstack", "unstack", "clean")
    assert machine.read(UNSAFE_INTERRUPTS) == before
    assert len(machine.calls(*UNLOAD)) == len(machine.calls("sudo", "insmod")) == 2
    assert machine.calls("make")[-1] == ["-C", PCI_SIM, "clean"]


def test_a_module_that_the_operator_loaded_is_used_and_left_alone(machine):
    steps = ("BUILD", "LOAD", "ALLOW_UNSAFE_INTERRUPTS", "CONFIGURE_NOVA_PCI")
    machine.settings |= {f"PCI_SIM_{step}": "False" for step in steps}
    assert "Found 0 simulated PFs" in machine.refusal(*CONFIGURE)
    (machine.root / "pfs").write_text("0007:00:00.0 1200: 1b36:00f0\n")
    machine.run(*CONFIGURE)
    assert cyborgs_cards(machine) == [{"address": "0007:00:00.0", "num_vfs": 4}]
    machine.run("unstack", "clean")
    assert machine.calls("make") == []
    assert {call[0] for call in machine.calls("sudo")} == {"install", "rm"}


def test_no_step_runs_unless_the_simulator_is_enabled(machine):
    steps = ("BUILD", "LOAD", "CONFIGURE_NOVA_PCI")
    machine.settings |= {"ENABLE_PCI_SIM": "False", **{f"PCI_SIM_{step}": "True" for step in steps}}
    machine.run(*CONFIGURE)
    assert machine.calls("make") == machine.calls("sudo", "insmod") == []
    assert "pci" not in machine.ini(NOVA_CONF)
