"""Keeps privileged actions to what the operator delegated, whatever the agent asks for."""

from collections.abc import Sequence
from functools import cached_property

from oslo_config import cfg

from cyborg.drivers.delegation import Owner, Rules, Survey
from cyborg.drivers.loading import load_drivers
from cyborg.host.control import DirectControl
from cyborg.host.errors import OutOfReach
from cyborg.host.kernel import Kernel
from cyborg.host.machine import Machine
from cyborg.host.pci import Function
from cyborg.objects.errors import shown


class _Permits:
    def __init__(self, conf: cfg.ConfigOpts, kernel: Kernel) -> None:
        self._conf = conf
        self.machine = Machine(kernel, DirectControl(kernel, self))

    @cached_property
    def _rules(self) -> Rules:
        return Rules(self._conf, self.machine.kernel, load_drivers(self._conf, self.machine))

    def check_functions(self, functions: Sequence[Function], *, to_change: bool) -> None:
        survey = Survey(self._rules)
        for function in functions:
            verdict = survey.verdicts.get(function.address)
            if verdict is None or not (verdict.owner or verdict.goes_with):
                raise OutOfReach(
                    f"{function.address} is not delegated, by the privileged helper's configuration."
                )
            if to_change and not survey.can_pass_through(function):
                raise OutOfReach(f"{function.address} is not delegated whole, with all of its IOMMU group.")

    def check_vf_count(self, function: Function) -> None:
        owner = self._rules.owner(function)
        if not isinstance(owner, Owner) or owner.claim.spec.num_vfs is None:
            raise OutOfReach(f"The number of VFs of {function.address} is not delegated.")
        if excluded := self._rules.excluded.intersection(function.vf_addresses().values()):
            raise OutOfReach(f"Changing the number of VFs would remove {min(excluded)}, which is excluded.")

    def check_mdev_type(self, function: Function, mdev_type: str) -> None:
        owner = self._rules.owner(function)
        if (
            not isinstance(owner, Owner)
            or not mdev_type
            or all(one.mdev_type != mdev_type for one in owner.claim.specs)
        ):
            raise OutOfReach(f"The mdev type {shown(mdev_type)} is not delegated on {function.address}.")


def direct_machine(conf: cfg.ConfigOpts, kernel: Kernel) -> Machine:
    """For a process that may write to this kernel itself."""
    return _Permits(conf, kernel).machine
