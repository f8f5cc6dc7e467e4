"""The host loses power, and comes back with some of its cards in other places."""

from cyborg.tests.kernel.inside import pci_sim, vfio
from cyborg.tests.kernel.lab.compute_host import SIM_IDS
from cyborg.tests.support.clients import address_of

STAYS, IDLE, LEFT, RIGHT, REPLACED, MOVED_FROM, MOVED_TO = (f"0100:{bus}:00.0" for bus in range(20, 27))
BEFORE = {
    STAYS: "serial=20",
    IDLE: "serial=21",
    LEFT: "serial=22",
    RIGHT: "serial=23",
    REPLACED: "serial=24",
    MOVED_FROM: "serial=25",
}
AFTER = {
    STAYS: BEFORE[STAYS],
    IDLE: BEFORE[IDLE],
    LEFT: BEFORE[RIGHT],
    RIGHT: BEFORE[LEFT],
    REPLACED: "serial=2f",
    MOVED_TO: BEFORE[MOVED_FROM],
}


def test_a_reboot_restores_held_cards_and_never_hands_out_one_for_another(host):
    for address, settings in BEFORE.items():
        host.guest.call(pci_sim.plug, address, settings)
    held = {address: host.bind(address)["uuid"] for address in (STAYS, LEFT, REPLACED, MOVED_FROM)}
    host.wait_for_offer(RIGHT)

    host.power_off()
    host.power_on()
    host.start_agent(AFTER)
    guest, admin = host.guest, host.site.admin
    restored = [STAYS, RIGHT, MOVED_TO]
    host.wait(lambda: all(guest.call(pci_sim.driver, one) == "vfio-pci" for one in restored), "the restores")
    assert [guest.call(pci_sim.resets, one) for one in restored] == [0, 0, 0]
    assert [guest.call(pci_sim.driver, one) for one in (IDLE, LEFT, REPLACED)] == ["pci_sim"] * 3
    with guest.tenant(STAYS):
        assert guest.call(vfio.ids_seen, STAYS) == SIM_IDS

    # Requests and providers follow their cards, so the provider named after RIGHT now gives the card at LEFT.
    assert [address_of(admin.request(held[one])) for one in (STAYS, LEFT, MOVED_FROM)] == restored
    assert [host.on_offer(one) for one in held] == [0, 0, 0, 0]
    assert address_of(host.bind(RIGHT)) == LEFT

    # The newcomer at REPLACED is a device of its own, and is not reset on the lost card's account.
    host.wait_for_offer(f"{REPLACED}_2")
    guest.call(pci_sim.change, RIGHT, memory=42)
    host.site.nova.delete(held[REPLACED], held[LEFT])
    host.wait_for_offer(LEFT)
    assert guest.call(pci_sim.memory, RIGHT) == 0
    assert [guest.call(pci_sim.resets, one) for one in (LEFT, REPLACED)] == [0, 0]
    assert host.on_offer(REPLACED) == 0
