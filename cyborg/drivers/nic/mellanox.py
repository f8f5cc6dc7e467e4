"""NVIDIA's ConnectX and BlueField. Their firmware, and so their mode, is the operator's business."""

from collections.abc import Mapping
from typing import ClassVar

from cyborg.drivers.base import DelegationTerms
from cyborg.drivers.nic.driver import NicDriver
from cyborg.drivers.support.device_spec import DeviceSpec
from cyborg.host import pci

_MANAGEMENT_FUNCTIONS = ("15b3:c2d3", "15b3:c2d5")


class MellanoxNicDriver(NicDriver):
    name = "mellanox_nic_driver"
    is_generic = False
    vendor = "mellanox"
    models: ClassVar[Mapping[str, str]] = {
        "15b3:1017": "CONNECTX_5",
        "15b3:1019": "CONNECTX_5_EX",
        "15b3:101b": "CONNECTX_6",
        "15b3:101d": "CONNECTX_6_DX",
        "15b3:101f": "CONNECTX_6_LX",
        "15b3:1021": "CONNECTX_7",
        "15b3:1023": "CONNECTX_8",
        "15b3:a2d6": "BLUEFIELD_2",
        "15b3:a2dc": "BLUEFIELD_3",
    }

    def delegation_terms(self, function: pci.Function) -> DelegationTerms | None:
        # Refusing it here keeps a generic driver's wide device_spec from taking it.
        if function.ids in _MANAGEMENT_FUNCTIONS:
            reason = "It is a BlueField's management function, which stays with the host."
            return DelegationTerms((DeviceSpec(),), reason, refusal=reason)
        return super().delegation_terms(function)
