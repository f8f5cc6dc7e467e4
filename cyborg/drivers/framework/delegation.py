"""Which driver, if any, gets each PCI function, and whether it can be offered."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Final

from oslo_config import cfg

from cyborg.drivers.base import NO_RESET, Delegation, DelegationTerms, Driver, FunctionDriver, VirtualFunction
from cyborg.drivers.framework.nova_owned import why_not_for_nova
from cyborg.drivers.support import device_spec
from cyborg.host import pci
from cyborg.host.errors import HostError
from cyborg.host.health import is_off_the_bus
from cyborg.host.kernel import Kernel
from cyborg.host.pci import Address, Function
from cyborg.host.usage import host_use, use_that_new_vfs_interrupt

EXCLUDED: Final = "[pci] exclude_list names it."
BRIDGE: Final = "It is a bridge."
NOT_NAMED: Final = "No device_spec of an enabled driver names it."
NO_DRIVERS: Final = "[agent] enabled_drivers is empty."


@dataclass(frozen=True, slots=True)
class Owner:
    driver: FunctionDriver
    terms: DelegationTerms

    @property
    def rank(self) -> tuple[bool, bool, bool]:
        """Of several, the lowest gets the function. A generic driver with no section knows the least."""
        is_generic = self.driver.is_generic
        return self.terms.is_unknown_model, is_generic, is_generic and not self.driver.options()


@dataclass(frozen=True, slots=True)
class Decision:
    function: Function
    reason: str
    owner: Owner | None = None
    # The delegated function that it is part of, when it is no device of its own.
    goes_with: Address | None = None


class Rules:
    """The operator's delegation."""

    def __init__(self, conf: cfg.ConfigOpts, kernel: Kernel, drivers: Iterable[Driver]) -> None:
        self.kernel = kernel
        self.drivers = list(drivers)
        self.function_drivers = [driver for driver in self.drivers if isinstance(driver, FunctionDriver)]
        self.excluded = device_spec.excluded_addresses(conf)

    def owner(self, function: Function) -> Owner | str:
        """Its one driver, or the reason that it has none."""
        if function.address in self.excluded:
            return EXCLUDED
        if function.is_bridge:
            return BRIDGE
        try:
            owners = [
                Owner(driver, terms)
                for driver in self.function_drivers
                if (terms := driver.delegation_terms(function))
            ]
            if not owners:
                return self._why_none(function)
        except (HostError, OSError) as error:
            # A VF whose PF is just leaving, for one.
            return str(error)
        owners = self.preferred(owners)
        if len(owners) > 1:
            names = " and ".join(one.driver.name for one in owners)
            return f"It is delegated to {names}; a device has one driver."
        return owners[0].terms.refusal or owners[0]

    def preferred(self, owners: Sequence[Owner]) -> list[Owner]:
        best = min(one.rank for one in owners)
        return [one for one in owners if one.rank == best]

    def _why_none(self, function: Function) -> str:
        reasons = [
            f"{spec.option} names it, but {driver.why_not_taken(function)}."
            for driver in self.function_drivers
            if (spec := driver.spec_for(function))
        ]
        return " ".join(reasons) or (NOT_NAMED if self.drivers else NO_DRIVERS)


class BusSurvey:
    """The rules, applied to the bus as it is now. Only `examine` reads what a broken card can block."""

    def __init__(self, rules: Rules, around: Sequence[Function] | None = None) -> None:
        """With `around`, only the verdicts on those functions hold, and the cost is not the whole bus's."""
        self._rules = rules
        self.bus = pci.scan(rules.kernel, None if around is None else _surroundings(around))
        self._owners = {address: rules.owner(function) for address, function in self.bus.functions.items()}
        self.decisions = {address: self._decide(function) for address, function in self.bus.functions.items()}

    def examine(
        self, function: Function, owner: Owner, only_vfs: Mapping[int, Address] | None = None
    ) -> Delegation:
        terms = owner.terms
        problem = (
            self._parent_problem(function, terms)
            if terms.stays_on_host
            else self._whole_problem(function, owner)
        )
        if terms.is_novas and (
            refusal := why_not_for_nova(function, owner.driver, terms, self.group_of(function))
        ):
            return Delegation(function, terms, refusal, nova_refusal=refusal)
        if not terms.takes_vfs:
            return Delegation(function, terms, problem)
        vfs = [
            VirtualFunction(
                index, self.bus.functions[address], self._vf_problem(self.bus.functions[address], terms)
            )
            for index, address in (only_vfs or function.vf_addresses()).items()
            if address in self.bus.functions
        ]
        whole_problem = self._why_it_cannot_go_whole(function, terms) if terms.may_go_whole else None
        unexamined = function.vf_count() - len(vfs) if only_vfs else 0
        return Delegation(function, terms, problem, vfs, whole_problem, unexamined_vfs=unexamined)

    def owner_of(self, address: Address) -> Owner | None:
        """Of the function, or of the device that it goes with."""
        decision = self.decisions.get(address)
        if decision and decision.goes_with:
            decision = self.decisions.get(decision.goes_with)
        return decision.owner if decision else None

    def group_of(self, function: Function) -> list[Function]:
        return [self.bus.functions[one] for one in self._group(function) if one in self.bus.functions]

    def can_pass_through(self, function: Function) -> bool:
        """Whether its driver may be changed, and it may be reset. What the host uses is checked apart."""
        decision = self.decisions[function.address]
        if decision.owner is None:
            return decision.goes_with is not None
        if (terms := decision.owner.terms).stays_on_host:
            # A PF that was held whole before it got num_vfs must still be reclaimed.
            return (terms.may_go_whole or terms.spec.num_vfs is not None) and len(self._group(function)) == 1
        return not self._undelegated_in_group(function, decision.owner)

    def _decide(self, function: Function) -> Decision:
        parent = function.parent_address()
        parents_owner = self._owners.get(parent) if parent else None
        is_managed_vf = isinstance(parents_owner, Owner) and parents_owner.terms.takes_vfs
        if is_managed_vf and function.address not in self._rules.excluded:
            return Decision(
                function, f"It is a virtual function of {parent}, and goes with it.", goes_with=parent
            )
        owner = self._owners[function.address]
        if isinstance(owner, str):
            return Decision(function, owner)
        first = self._group(function)[0]
        if (
            first != function.address
            and not owner.terms.stays_on_host
            and not self._undelegated_in_group(function, owner)
        ):
            return Decision(
                function, f"It shares an IOMMU group with {first}, and goes with it.", goes_with=first
            )
        return Decision(function, owner.terms.reason, owner)

    def _group(self, function: Function) -> list[Address]:
        """The functions that can only be assigned together with it, itself included, lowest first."""
        members = {function.address, *function.group_members()}
        return sorted(
            one for one in members if one not in self.bus.functions or not self.bus.functions[one].is_bridge
        )

    def _undelegated_in_group(self, function: Function, owner: Owner) -> list[Address]:
        def can_go_along(other: Owner | str | None) -> bool:
            return isinstance(other, Owner) and other.driver is owner.driver and not other.terms.stays_on_host

        return [one for one in self._group(function) if not can_go_along(self._owners.get(one))]

    def _parent_problem(self, function: Function, terms: DelegationTerms) -> str | None:
        needs_other_vfs = terms.spec.num_vfs not in (None, function.vf_count())
        if needs_other_vfs and (use := use_that_new_vfs_interrupt(self._rules.kernel, function)):
            return (
                f"the host is using it: {use}; changing its number of VFs could interrupt that, so give it "
                f"{terms.spec.num_vfs} yourself"
            )
        if (terms.spec.num_vfs or 0) > function.total_vfs():
            return (
                f"it can have {function.total_vfs()} virtual functions, and num_vfs is {terms.spec.num_vfs}"
            )
        return None

    def _whole_problem(self, function: Function, owner: Owner) -> str | None:
        for member in self.group_of(function):
            who = "it" if member is function else f"{member.address}, in its IOMMU group"
            open_nodes = not (member is function and owner.terms.judges_open_nodes)
            if use := host_use(self._rules.kernel, member, open_nodes=open_nodes):
                return f"the host is using {who}: {use}"
            if member.vf_count() and (member is not function or owner.terms.spec.num_vfs is None):
                return f"{member.address} has virtual functions, which cannot be offered together with it"
        if others := self._undelegated_in_group(function, owner):
            return (
                f"{others[0]} shares its IOMMU group, so {owner.driver.name} needs a device_spec for it too"
            )
        for member in self.group_of(function):
            needs_reset = member is not function and not member.is_companion
            if needs_reset and not (member.can_reset() or owner.terms.spec.allow_no_reset):
                return f"{member.address}, in its IOMMU group, has no way to reset"
        return _isolation_problem(function, owner.terms)

    def _why_it_cannot_go_whole(self, function: Function, terms: DelegationTerms) -> str | None:
        if use := host_use(self._rules.kernel, function, stays_on_host=True):
            return f"the host is using it: {use}"
        return self._why_not_alone(function, terms)

    def _vf_problem(self, function: Function, terms: DelegationTerms) -> str | None:
        if function.address in self._rules.excluded:
            return "[pci] exclude_list names it"
        if use := host_use(self._rules.kernel, function):
            return f"the host is using it: {use}"
        if is_off_the_bus(function):
            return "it has fallen off the bus"
        return self._why_not_alone(function, terms)

    def _why_not_alone(self, function: Function, terms: DelegationTerms) -> str | None:
        if others := [one for one in self._group(function) if one != function.address]:
            return f"it shares its IOMMU group with {others[0]}"
        return _isolation_problem(function, terms)


def _surroundings(functions: Iterable[Function]) -> set[Address]:
    related = ((one.address, one.parent_address(), *one.group_members()) for one in functions)
    return {address for addresses in related for address in addresses if address}


def _isolation_problem(function: Function, terms: DelegationTerms) -> str | None:
    if function.iommu_group() is None:
        return "it has no IOMMU group; turn the IOMMU on in the firmware and on the kernel's command line"
    if not (function.can_reset() or terms.spec.allow_no_reset):
        return NO_RESET
    return None
