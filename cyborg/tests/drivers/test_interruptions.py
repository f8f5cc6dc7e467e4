"""Work on a whole device ends well, though a reboot has taken away the VFs or slices that it covers."""

import pytest

from cyborg.objects.errors import Unavailable
from cyborg.sim.cards import Card
from cyborg.tests.drivers.nvidia_cards import GPU, card, elastic_node
from cyborg.tests.support.faulty_bus import FaultyBus
from cyborg.tests.support.stories import device_at


def nic_node(site):
    nic = Card(GPU, "8086:158b", "0200", driver="i40e", total_vfs=8, vf_product_id="154c")
    return site.node(cards=[nic], spec={"address": GPU, "num_vfs": 2})


def sliced_node(site):
    return elastic_node(site, cards=[card(vgpu="vfio")], elastic="mig_vgpu")


@pytest.mark.parametrize("make_node", [nic_node, sliced_node])
def test_a_reset_and_a_clean_that_a_reboot_interrupts_need_no_operator(make_site, make_node):
    site = make_site(bus=FaultyBus())
    node = make_node(site)
    on_offer = site.placement.inventories(node.provider())
    for action in ("reset", "clean"):
        body = {"action": action, "device_uuid": device_at(site)["uuid"]}
        operation = site.admin.call("POST", "/operations", body, expect=202).json()["uuid"]
        site.bus.faults["claim_task"] = "reply lost"
        with pytest.raises(Unavailable):
            node.work()
        node.reboot()
        node.start()
        site.settle()
        ended = site.admin.get(f"/operations/{operation}")
        assert (ended["state"], device_at(site)["device_state"]) == ("succeeded", "available"), ended
        assert site.placement.inventories(node.provider()) == on_offer
