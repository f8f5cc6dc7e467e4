"""The hardware that the conformance tests use. Another kernel needs a class with these methods."""

from dataclasses import replace

from cyborg.sim.host import SimulatedHost


class SimulatedRig:
    def __init__(self, directory):
        self._host = SimulatedHost(directory)
        self.kernel = self._host.kernel
        self._plugged = 0

    def plug(self, card):
        """Plug it in on its host driver, at an address of the rig's choice; return that."""
        self._plugged += 1
        address = f"0000:{self._plugged:02x}:00.0"
        self._host.plug(replace(card, address=address, driver="sim"))
        return address

    def mdev_type(self, name):
        """What the kernel calls a card's mdev type."""
        return name

    def tenant(self, address_or_uuid):
        """A context in which a tenant has it open through VFIO."""
        return self._host.tenant(address_or_uuid, "secret")

    def resets(self, address):
        return self._host.writes(address).count("reset")

    def break_reset(self, address):
        self._host.change(address, reset_fails=True)

    def fall_off_the_bus(self, address):
        self._host.fall_off_the_bus(address)

    def close(self):
        """Take out all that was plugged in."""
        self._host.set_cards([])
