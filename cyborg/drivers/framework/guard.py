"""Keeps privileged actions to what the operator delegated, whatever the agent asks for."""

from collections.abc import Sequence
from functools import cached_property

from oslo_config import cfg

from cyborg.drivers.framework.delegation import BusSurvey, Owner, Rules
from cyborg.drivers.framework.loading import load_drivers
from cyborg.host import pci
from cyborg.host.errors import DeviceUnavailable
from cyborg.host.kernel import Kernel
from cyborg.host.machine import Machine
from cyborg.host.pci import Function
from cyborg.host.privileged.channel import Channel, Registry
from cyborg.objects.errors import quoted


class _Permits:
    def __init__(self, conf: cfg.ConfigOpts, kernel: Kernel, channel: Channel | None) -> None:
        self._conf = conf
        self.machine = Machine(kernel, self, channel)

    @cached_property
    def rules(self) -> Rules:
        return Rules(self._conf, self.machine.kernel, load_drivers(self._conf, self.machine))

    def check_functions(self, functions: Sequence[Function], *, to_change: bool) -> None:
        survey = BusSurvey(self.rules, around=functions)
        for function in functions:
            if survey.owner_of(function.address) is None:
                raise DeviceUnavailable(
                    f"{function.address} is not delegated, by the privileged helper's configuration."
                )
            if to_change and not survey.can_pass_through(function):
                raise DeviceUnavailable(
                    f"{function.address} is not delegated whole, with all of its IOMMU group."
                )

    def function_of(self, driver_name: str, address: str) -> Function:
        function = pci.function_named(self.machine.kernel, address)
        owner = BusSurvey(self.rules, around=[function]).owner_of(function.address)
        if owner is None or owner.driver.name != driver_name:
            raise DeviceUnavailable(
                f"{function.address} is not delegated to {driver_name}, "
                "by the privileged helper's configuration."
            )
        return function

    def check_vf_count(self, function: Function) -> None:
        owner = self.rules.owner(function)
        if not isinstance(owner, Owner) or owner.terms.spec.num_vfs is None:
            raise DeviceUnavailable(f"The number of VFs of {function.address} is not delegated.")
        if excluded := self.rules.excluded.intersection(function.vf_addresses().values()):
            raise DeviceUnavailable(
                f"Changing the number of VFs would remove {min(excluded)}, which is excluded."
            )

    def check_mdev_type(self, function: Function, mdev_type: str) -> None:
        owner = BusSurvey(self.rules, around=[function]).owner_of(function.address)
        if not (owner and mdev_type and owner.driver.may_make_mdev(owner.terms, mdev_type)):
            raise DeviceUnavailable(
                f"The mdev type {quoted(mdev_type)} is not delegated on {function.address}."
            )


def direct_machine(conf: cfg.ConfigOpts, kernel: Kernel) -> Machine:
    """For a process that may write to this kernel itself."""
    return _Permits(conf, kernel, None).machine


def machine_with_helper(conf: cfg.ConfigOpts, kernel: Kernel, channel: Channel) -> Machine:
    return _Permits(conf, kernel, channel).machine


def helpers_registry(conf: cfg.ConfigOpts, kernel: Kernel) -> Registry:
    machine = direct_machine(conf, kernel)
    # Drivers add their actions as they are made.
    load_drivers(conf, machine)
    return machine.registry
