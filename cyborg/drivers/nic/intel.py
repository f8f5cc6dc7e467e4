"""Intel's Ethernet controllers, and its accelerators of forward error correction (FEC)."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from cyborg.drivers.base import Delegation, DelegationTerms
from cyborg.drivers.dpdk import offers_vfs
from cyborg.drivers.nic.ddp import DdpDriver
from cyborg.drivers.nic.ddp_package import I40E, ICE
from cyborg.drivers.vendor import model_traits
from cyborg.host import pci

_NICS = {
    **dict.fromkeys(("8086:1572", "8086:1581", "8086:1589", "8086:15ff", "8086:0cf8"), "X710"),
    **dict.fromkeys(("8086:1583", "8086:1584"), "XL710"),
    **dict.fromkeys(("8086:158a", "8086:158b", "8086:0d58"), "XXV710"),
    **dict.fromkeys(("8086:1591", "8086:1592", "8086:1593", "8086:1599", "8086:159b"), "E810"),
}
_DDP_FAMILIES = {"X710": I40E, "XL710": I40E, "XXV710": I40E, "E810": ICE}
_FEC = {
    "8086:0d5c": "ACC100",
    "8086:57c0": "VRB1",
    "8086:57c2": "VRB2",
    "8086:0d8f": "N3000_5G",
    "1172:5052": "N3000_LTE",
}


class IntelNicDriver(DdpDriver):
    name = "intel_nic_driver"
    is_generic = False
    vendor = "intel"
    models: ClassVar[Mapping[str, str]] = {**_NICS, **_FEC}
    delegated_by_name = ("8086:1572", "8086:158a", "8086:158b")

    def family_of(self, port: pci.Function) -> str | None:
        return _DDP_FAMILIES.get(self.models.get(port.ids, ""))

    def delegation_terms(self, function: pci.Function) -> DelegationTerms | None:
        terms = super().delegation_terms(function)
        if terms is None or self.card_of(function).ids not in _FEC:
            return terms
        if terms.spec.num_vfs is not None:
            return replace(terms, refusal="An FEC device's VFs are set up with pf_bb_config, not by num_vfs.")
        return replace(
            terms, specs=(replace(terms.spec, resource_class=terms.spec.resource_class or "CUSTOM_FEC"),)
        )

    def traits(self, delegation: Delegation) -> list[str]:
        if model := _FEC.get(self.card_of(delegation.function).ids):
            kind = "CUSTOM_VF" if offers_vfs(delegation) else "CUSTOM_PF"
            return [*model_traits("FEC", self.vendor, model), "CUSTOM_DPDK", kind]
        return super().traits(delegation)
