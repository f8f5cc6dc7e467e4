"""The signs of a broken card, as the kernel really gives them."""

from cyborg.tests.kernel.inside import aer, pci_sim, server
from cyborg.tests.kernel.lab.equipment import SLOTS


def cause_a_scan(host, card):
    """Neither fault has an event of its own, and the agent's timer is set to a day."""
    host.guest.call(server.write, pci_sim.DEVICES / card / "uevent", "change")


def test_a_fatal_pcie_error_withdraws_a_card_until_an_operator_resets_it(host):
    card = SLOTS["slot4"]
    host.guest.qmp("device_add", driver="virtio-rng-pci", bus="slot4", aer=True)
    host.wait_for_offer(card)
    host.guest.call(aer.inject_fatal_error, card)
    host.wait(lambda: "AER: device recovery" in host.guest.shell("dmesg"), "the kernel's recovery")
    cause_a_scan(host, card)
    host.wait_for_trouble(card, "fatal PCIe errors")

    operation = {"action": "reset", "device_uuid": host.device(card)["uuid"]}
    host.site.admin.call("POST", "/operations", operation, expect=202)
    host.wait(lambda: host.device(card)["health"]["status"] == "healthy", "it to be healthy")
    host.wait_for_offer(card)


def test_a_card_that_falls_off_the_bus_is_withdrawn_until_it_answers_again(host):
    card = "0100:40:00.0"
    host.plug(card)
    host.wait_for_offer(card)
    host.guest.call(pci_sim.change, card, off_bus=True)
    cause_a_scan(host, card)
    host.wait_for_trouble(card, "fallen off the bus")
    host.guest.call(pci_sim.change, card, off_bus=False)
    cause_a_scan(host, card)
    host.wait_for_offer(card)
