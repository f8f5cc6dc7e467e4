"""Mediated devices of any parent: made at bind, and removed at release."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import count, islice

from oslo_config import cfg

from cyborg.common.locks import DeviceLocks, acquired_within
from cyborg.drivers.base import (
    Delegation,
    DelegationTerms,
    FunctionDriver,
    PreparedHandle,
    TaskContext,
    TaskHandle,
)
from cyborg.drivers.pci.pci_facts import address_info, board_fields
from cyborg.drivers.support import device_spec
from cyborg.drivers.support.device_spec import DeviceSpec
from cyborg.host import mdev
from cyborg.host.errors import DeviceUnavailable, HostError
from cyborg.host.machine import Machine
from cyborg.host.pci import Function, function_named
from cyborg.objects import names
from cyborg.objects.errors import ConfigError
from cyborg.objects.maturity import TestedOn
from cyborg.objects.reports import Capability, DeployableReport, DeviceIdentity, DeviceReport, HandleReport

_OPTION = "[mdev] device_spec"
# Some parents claim to have room for millions.
_MAX_INSTANCES = 1024
_LOCK_TIMEOUT = 2


class MdevDriver(FunctionDriver):
    """Each type is a deployable. A handle's key is TYPE/NUMBER, and its UUID is the mdev's."""

    name = "mdev_driver"
    capabilities = frozenset({Capability.CLEAN})
    tested_on = TestedOn.KERNEL

    def __init__(self, conf: cfg.ConfigOpts, machine: Machine) -> None:
        super().__init__(conf, machine)
        self.specs = device_spec.parse(conf.mdev.device_spec, _OPTION, ("mdev_type", "max_instances"))
        self._locks = DeviceLocks()
        if not all(spec.mdev_type for spec in self.specs):
            raise ConfigError.about(_OPTION, "each entry needs an 'mdev_type'.")

    def delegation_terms(self, function: Function) -> DelegationTerms | None:
        by_type: dict[str | None, DeviceSpec] = {}
        for spec in self.entries_naming(function):
            by_type.setdefault(spec.mdev_type, spec)
        if not by_type:
            return None
        types = mdev.types_of(function)
        terms = DelegationTerms(tuple(by_type.values()), f"{_OPTION} names it.", stays_on_host=True)
        if not (lacking := [str(one) for one in by_type if one not in types]):
            return terms
        offered = ", ".join(types) or "none"
        reason = f"{_OPTION} names it with {', '.join(lacking)}, but its mdev types are: {offered}."
        if len(lacking) == len(by_type):
            return replace(terms, refusal=reason)
        return replace(terms, reason=reason, shortfall=reason)

    def describe(
        self, delegation: Delegation, identity: DeviceIdentity, prepared: Mapping[str, PreparedHandle]
    ) -> DeviceReport:
        parent = delegation.function
        specs = [spec for spec in delegation.terms.specs if spec.mdev_type in mdev.types_of(parent)]
        return DeviceReport(
            identity=identity,
            driver=self.name,
            type="MDEV",
            capabilities=list(self.capabilities),
            deployables=[self._deployable(parent, spec, prepared) for spec in specs],
            problem=delegation.problem,
            **board_fields(parent),
        )

    def may_make_mdev(self, terms: DelegationTerms, mdev_type: str) -> bool:
        return any(spec.mdev_type == mdev_type for spec in terms.specs)

    def why_busy(self, device: DeviceReport, handle: TaskHandle) -> str | None:
        return self.machine.control.why_mdev_busy(device.identity.address, _type_of(handle.key), handle.uuid)

    def prepare(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> None:
        address, mdev_type = device.identity.address, _type_of(handle.key)
        with self._alone(address):
            try:
                self.machine.control.create_mdev(address, mdev_type, handle.uuid)
            except HostError:
                # Types share a pool, so a bind can lose a race. Drivers differ in their error for that.
                if mdev.is_full(function_named(self.machine.kernel, address), mdev_type):
                    raise DeviceUnavailable(f"{address} has no room for another {mdev_type}.") from None
                raise

    def reclaim(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> None:
        with self._alone(device.identity.address):
            self.machine.control.remove_mdev(device.identity.address, _type_of(handle.key), handle.uuid)

    def _alone(self, address: str) -> AbstractContextManager[bool]:
        """A half-made mdev would be miscounted. After the timeout, the caller goes on without the lock."""
        return acquired_within(self._locks[address], _LOCK_TIMEOUT)

    def _deployable(
        self, parent: Function, spec: DeviceSpec, prepared: Mapping[str, PreparedHandle]
    ) -> DeployableReport:
        """Its handles are ours that exist, and as many more as still fit beside everybody's."""
        mdev_type = str(spec.mdev_type)
        ours = {key for key in prepared if _type_of(key) == mdev_type}
        # Those of a stopped server may be gone for now, and need their room again.
        with self._alone(str(parent.address)):
            absent = [key for key, one in prepared.items() if not mdev.exists(self.machine.kernel, one.uuid)]
            available = mdev.available(parent, mdev_type)
        spare = min(
            available - sum(key in ours for key in absent),
            (spec.max_instances or _MAX_INSTANCES) - len(ours),
        )
        # How much of the pool another type needs is not known.
        if any(prepared[key].is_settled and key not in ours for key in absent):
            spare = 0
        unused = (key for number in count() if (key := f"{mdev_type}/{number}") not in ours)
        keys = sorted([*ours, *islice(unused, max(spare, 0))], key=lambda key: (len(key), key))
        return DeployableReport(
            key=mdev_type,
            name=f"{self.conf.host}_{parent.address}_{mdev_type}",
            driver_name="mdev",
            resource_class=spec.resource_class or names.custom("mdev", mdev_type),
            traits=list(spec.traits),
            handles=_handles(parent, keys),
            pool_name=spec.pool,
        )


def _type_of(key: str) -> str:
    return key.partition("/")[0]


def _handles(parent: Function, keys: Iterable[str]) -> list[HandleReport]:
    address, numa_node = address_info(parent), parent.numa_node()
    return [
        HandleReport(
            key=key,
            type="MDEV",
            info={**address, "asked_type": _type_of(key), "vgpu_mark": key.replace("/", "_")},
            numa_node=numa_node,
        )
        for key in keys
    ]
