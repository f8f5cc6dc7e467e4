"""The hardware that the conformance tests use. Another kernel needs a class with these methods."""

from dataclasses import replace

from cyborg.sim.host import SimulatedHost


class SimulatedRig:
    # Also cards with an inside, and software. Only such a rig needs `host` and `install`.
    has_every_kind = True

    def __init__(self, directory):
        self.host = SimulatedHost(directory)
        self.kernel = self.host.kernel
        self._plugged = 0
        self._stops = []

    def plug(self, card):
        """Plug it in on its host driver, at an address of the rig's choice if it has none; return that."""
        if card.address:
            self.host.plug(card)
            return card.address
        self._plugged += 1
        address = f"0000:{self._plugged:02x}:00.0"
        self.host.plug(replace(card, address=address, driver="sim"))
        return address

    def install(self, software):
        self.host.install(software)
        self._stops.append(software.start(self.host.tree))

    def mdev_type(self, name):
        """What the kernel calls a card's mdev type."""
        return name

    def tenant(self, address_or_uuid):
        """A context in which a tenant has it open through VFIO."""
        return self.host.tenant(address_or_uuid, "secret")

    def resets(self, address):
        return self.host.writes(address).count("reset")

    def break_reset(self, address):
        self.host.change(address, reset_fails=True)

    def fall_off_the_bus(self, address):
        self.host.fall_off_the_bus(address)

    def close(self):
        """Take out all that was plugged in."""
        for stop in filter(None, self._stops):
            stop()
        self.host.set_cards([])
