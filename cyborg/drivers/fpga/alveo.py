"""An Alveo's two functions in sysfs, under XRT's drivers."""

from dataclasses import dataclass
from typing import Final, Self

from cyborg.drivers.fpga import sysfs
from cyborg.drivers.fpga.base import Ids
from cyborg.host import pci
from cyborg.host.kernel import Kernel, read

# By the ids of the management function. The user function's product id is the next number.
MODELS: Final = {
    "10ee:5000": "U200",
    "10ee:5004": "U250",
    "10ee:500c": "U280",
    "10ee:5020": "U50",
    "10ee:505c": "U55C",
}
_XRT_DRIVERS = ("xclmgmt", "xocl")
FACTORY_IMAGES: Final = ("10ee:d000", "10ee:d004", "10ee:d00c", "10ee:d020")


@dataclass(frozen=True, slots=True)
class Alveo:
    management: pci.Function
    user: pci.Function

    @classmethod
    def at(cls, kernel: Kernel, function: pci.Function) -> Self | None:
        """The card that the function is one of."""
        addresses = [function.address._replace(function=number) for number in (0, 1)]
        if function.vendor_id != "10ee" or function.address not in addresses:
            return None
        found = list(pci.scan(kernel, addresses).functions.values())
        if len(found) == 2 and found[0].ids in MODELS:
            management, user = found
            if int(user.product_id, 16) == int(management.product_id, 16) + 1:
                return cls(management, user)
        return None

    @property
    def model(self) -> str:
        return MODELS[self.management.ids]

    def has_xrt(self) -> bool:
        return self.management.driver() == "xclmgmt"

    def ids(self) -> Ids:
        """They are read from the user function, which shows them only once all of the card is ready."""
        interfaces = sysfs.uuids(self.user.path / "interface_uuids")
        # It has a line for each slot that was ever loaded, and so none at first.
        slots = self.user.path / "xclbinuuid"
        function = None if read(slots) is None else next(filter(None, sysfs.uuids(slots)), "")
        return Ids(tuple(filter(None, interfaces)), function)

    def fault(self) -> str | None:
        if sysfs.number(self.management.path / "mfg"):
            return "it runs its factory image, and needs a shell"
        for function in (one for one in (self.management, self.user) if one.driver() in _XRT_DRIVERS):
            if sysfs.number(function.path / "dev_offline") != 0 or not sysfs.number(function.path / "ready"):
                return f"XRT says that {function.address} is not ready"
        # Its detected_status is of the last trip, and no reset clears that.
        firewall = sysfs.first(self.management.path, "firewall.*/status")
        if unread := sysfs.unreadable(firewall, bad_state := self.user.path / "device_bad_state"):
            return f"its {unread} cannot be read"
        if sysfs.number(firewall):
            return "its AXI firewall has tripped"
        if sysfs.number(bad_state):
            return "XRT says that it is in a bad state"
        return None

    def retains_memory(self) -> bool:
        """XRT fails this read on a shell that has no such feature, and then cannot turn it on either."""
        return bool(sysfs.number(sysfs.first(self.management.path, "icap.*/data_retention")))
