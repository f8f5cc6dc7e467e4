"""Which driver, if any, gets each PCI function, and whether it can be offered."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from cyborg.drivers.base import Claim, Delegation, Driver
from cyborg.host.kernel import Kernel
from cyborg.host.pci import Address, Bus, Function
from cyborg.host.usage import host_use


@dataclass(frozen=True, slots=True)
class Verdict:
    function: Function
    reason: str
    # Both are set only if the function is reported as a device.
    driver: Driver | None = None
    delegation: Delegation | None = None


@dataclass(frozen=True, slots=True)
class _Owner:
    driver: Driver
    claim: Claim


def decide(
    kernel: Kernel, bus: Bus, drivers: Sequence[Driver], excluded: Collection[Address]
) -> list[Verdict]:
    owners = {address: _owner(function, drivers, excluded) for address, function in bus.functions.items()}
    return [_verdict(kernel, bus, function, owners) for function in bus.functions.values()]


def _owner(function: Function, drivers: Sequence[Driver], excluded: Collection[Address]) -> _Owner | str:
    """Its one driver, or the reason that it has none."""
    if function.address in excluded:
        return "[pci] exclude_list names it."
    if function.is_bridge:
        return "It is a bridge."
    claims = [_Owner(driver, claim) for driver in drivers if (claim := driver.claim(function))]
    claims = [one for one in claims if not one.driver.is_generic] or claims
    if not claims:
        return (
            "No device_spec of an enabled driver names it."
            if drivers
            else "[agent] enabled_drivers is empty."
        )
    if len(claims) > 1:
        return f"{' and '.join(one.driver.name for one in claims)} each claim it; a device has one driver."
    return claims[0].claim.refusal or claims[0]


def _verdict(kernel: Kernel, bus: Bus, function: Function, owners: Mapping[Address, _Owner | str]) -> Verdict:
    owner = owners[function.address]
    if isinstance(owner, str):
        return Verdict(function, owner)
    members = group_of(bus, function)
    strangers = [one for one in members if not _has_driver(owners.get(one), owner.driver)]
    if not strangers and members[0] != function.address:
        return Verdict(function, f"It shares an IOMMU group with {members[0]}, and goes with that device.")
    problem = _problem(kernel, function, [bus.functions[one] for one in members if one in bus.functions])
    if problem is None and strangers:
        problem = f"{strangers[0]} shares its IOMMU group and is not delegated to {owner.driver.name}"
    if problem is None and not (function.can_reset() or owner.claim.spec.allow_no_reset):
        problem = "it has no way to reset, and its device_spec does not say allow_no_reset"
    reason = f"Withheld: {problem}." if problem else owner.claim.reason
    return Verdict(function, reason, owner.driver, Delegation(function, owner.claim.spec, problem))


def group_of(bus: Bus, function: Function) -> list[Address]:
    """The functions that can only be assigned together with it, itself included, lowest first."""
    bridges = {address for address, one in bus.functions.items() if one.is_bridge}
    return sorted({function.address, *function.group_members()} - bridges)


def _has_driver(owner: _Owner | str | None, driver: Driver) -> bool:
    return isinstance(owner, _Owner) and owner.driver is driver


def _problem(kernel: Kernel, function: Function, group: Sequence[Function]) -> str | None:
    for member in group:
        who = "it" if member is function else f"{member.address}, in its IOMMU group"
        if use := host_use(kernel, member):
            return f"the host is using {who}: {use}"
        if member.has_vfs():
            return f"{member.address} has virtual functions, which cannot be offered together with it"
    if function.iommu_group() is None:
        return "it has no IOMMU group; turn the IOMMU on in the firmware and on the kernel's command line"
    return None
