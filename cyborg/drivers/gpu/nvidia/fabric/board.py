"""What the key "fabric" makes of a GPU on an NVSwitch board, and of the board's switches."""

import json
from collections.abc import Callable, Mapping
from typing import Final

from oslo_config import cfg

from cyborg.drivers.base import DelegationTerms, PreparedHandle, SpecAdvice, TaskHandle
from cyborg.drivers.gpu.nvidia import models
from cyborg.drivers.gpu.nvidia.fabric import baseboard
from cyborg.drivers.gpu.nvidia.fabric.actions import FabricActions
from cyborg.drivers.gpu.nvidia.fabric.address import USUAL_SOCKET
from cyborg.drivers.gpu.nvidia.fabric.shared import SharedFabric
from cyborg.drivers.gpu.nvidia.options import Fabric, SlicingPlan, fabric_of, plan_of
from cyborg.drivers.support.device_spec import DeviceSpec
from cyborg.host import pci
from cyborg.host.errors import DeviceUnavailable, HostError
from cyborg.host.machine import Machine
from cyborg.host.pci import Function
from cyborg.objects.reports import DeviceReport

ON_A_BOARD: Final = "on an NVSwitch board"
_SUGGESTED_POOL = "gpus"
_SWITCH_CLASS = "CUSTOM_NVSWITCH"


class Board:
    def __init__(
        self,
        conf: cfg.ConfigOpts,
        machine: Machine,
        actions: FabricActions,
        spec_of: Callable[[Function], DeviceSpec | None],
    ) -> None:
        """`spec_of` gives None for a GPU that is not delegated to nvidia_gpu_driver."""
        self.shared = SharedFabric(conf, machine, actions, self._shared_gpus)
        self._kernel = machine.kernel
        self._actions = actions
        self._spec_of = spec_of
        self._manages_switches: dict[pci.Address, tuple[pci.Plugging, bool]] = {}

    def fabric(self, function: Function) -> Fabric | None:
        """The key "fabric" of its device_spec. None for a PCIe card, even if the same entry matches it."""
        if not models.is_gpu(function):
            return None
        is_module = models.is_board_module(pci.physical_function(self._kernel, function))
        spec = self._spec_of(function) if is_module else None
        return fabric_of(spec) if spec else None

    def is_shared(self, gpu: Function) -> bool:
        """Whether we activate its partitions."""
        spec = self._spec_of(gpu) if models.is_board_module(gpu) else None
        return spec is not None and _is_shared(gpu, spec)

    def switch_terms(self, switch: Function) -> DelegationTerms | None:
        for gpu in baseboard.look(self._kernel).gpus:
            if (spec := self._spec_of(gpu)) and fabric_of(spec) is Fabric.WHOLE:
                own = DeviceSpec(
                    pool=spec.pool, resource_class=_SWITCH_CLASS, allow_no_reset=spec.allow_no_reset
                )
                return DelegationTerms((own,), f"It goes with the whole board of {gpu.address}.")
        return None

    def why_kept(self, function: Function) -> str | None:
        """Why no other driver may hand out a switch, or a function that manages the switches."""
        card = pci.physical_function(self._kernel, function)
        may_be_bridge = card.ids == baseboard.BRIDGE_IDS and baseboard.look(self._kernel).has_hidden_switches
        if not (models.is_switch(card) or may_be_bridge):
            return None
        specs = self._delegated().values()
        if not any(plan_of(one) or fabric_of(one) in (Fabric.SHARED, Fabric.WHOLE) for one in specs):
            return None
        whose = "a board whose GPUs nvidia_gpu_driver has"
        if models.is_switch(card):
            return f"it is an NVSwitch of {whose}"
        try:
            return f"it manages the NVSwitches of {whose}" if self._is_bridge(function) else None
        except HostError as error:
            return f"it may manage the NVSwitches of {whose}: {error}".removesuffix(".")

    def why_unusable(self, function: Function, spec: DeviceSpec) -> str | None:
        """Why a switch, or a GPU that is not in MIG mode, cannot be offered, as far as the bus tells."""
        if models.is_switch(function) or (fabric := self.fabric(function)) is Fabric.WHOLE:
            return self._why_not_whole()
        if fabric is Fabric.SHARED:
            return _why_not_shared(function, spec)
        if fabric is None and baseboard.is_behind_switches(self._kernel, function):
            return (
                "it is on an NVSwitch board, where CUDA fails without an active partition. Say who manages "
                f"the fabric, first in [nvidia_gpu_driver]: {_lines_to_paste(function, spec)}"
            )
        return None

    def add_to_report(
        self, report: DeviceReport, function: Function, prepared: Mapping[str, PreparedHandle]
    ) -> None:
        """Add the linked sets of a switch, or of a GPU that is not in MIG mode."""
        report.is_fabric_switch = models.is_switch(function)
        if report.is_fabric_switch or self.fabric(function) is Fabric.WHOLE:
            report.linked_sets = [] if self._why_not_whole() else [self._whole_set()]
        elif self.is_shared(function):
            _keep_one_unit(report, prepared)
            self.shared.add_to_report(report, function, prepared)

    def check_set(self, function: Function, handle: TaskHandle) -> None:
        """Refuse a prepare, before it changes anything, unless its cards are one of the linked sets."""
        if models.is_switch(function) or self.fabric(function) is Fabric.WHOLE:
            if handle.linked_set is None or sorted(handle.linked_set.addresses) != self._whole_set():
                raise DeviceUnavailable(
                    f"{function.address} is given out only with its whole board: all its GPUs and switches."
                )
        elif self.is_shared(function):
            self.shared.member_for(function, handle)

    def release(self, function: Function) -> None:
        """Take a GPU out of its partition, whatever its device_spec says by now. A clean follows."""
        if not function.parent_address() and models.is_board_module(function):
            self.shared.release(function)

    def _delegated(self) -> dict[Function, DeviceSpec]:
        return {gpu: spec for gpu in baseboard.look(self._kernel).gpus if (spec := self._spec_of(gpu))}

    def _shared_gpus(self) -> dict[Function, SlicingPlan | None]:
        return {gpu: plan_of(spec) for gpu, spec in self._delegated().items() if _is_shared(gpu, spec)}

    def _whole_set(self) -> list[str]:
        board = baseboard.look(self._kernel)
        return sorted(str(one.address) for one in (*board.gpus, *board.switches))

    def _why_not_whole(self) -> str | None:
        if (board := baseboard.look(self._kernel)).has_hidden_switches:
            return (
                "its board cannot be given out whole: the tenant would get the ConnectX-7 that manages its "
                'switches, and could rewrite that card\'s flash. With "fabric": "shared", a tenant can have '
                "all eight GPUs"
            )
        if not board.is_complete:
            return (
                f"its board cannot be given out whole, since the host shows {len(board.gpus)} GPUs and "
                f"{len(board.switches)} NVSwitches"
            )
        specs = {one: self._spec_of(one) for one in (*board.gpus, *board.switches)}
        pool = next((spec.pool for spec in specs.values() if spec and fabric_of(spec) is Fabric.WHOLE), None)
        for one, spec in specs.items():
            if not (
                spec and spec.pool == pool and (one in board.switches or fabric_of(spec) is Fabric.WHOLE)
            ):
                return f"its board is given out only whole, and {one.address} is not delegated so in its pool"
        return None

    def _is_bridge(self, function: Function) -> bool:
        """Whether it manages the switches. That is slow to read, so it is read once for each plugging."""
        plugging = pci.plugging(self._kernel, function)
        if (known := self._manages_switches.get(function.address)) is None or known[0] != plugging:
            known = (plugging, self._actions.manages_switches(str(function.address)))
            self._manages_switches[function.address] = known
        return known[1]


def _keep_one_unit(report: DeviceReport, prepared: Mapping[str, PreparedHandle]) -> None:
    """A partition takes one VF of each GPU. Holders from before the fabric was shared keep theirs."""
    deployable = report.deployables[0]
    others = [one for one in deployable.handles[1:] if one.key in prepared]
    deployable.handles = [*deployable.handles[:1], *others]
    for handle in deployable.handles if others else ():
        handle.withheld = f"{handle.key} is withheld: on a shared fabric a GPU has one vGPU"


def advice(gpu: Function, spec: DeviceSpec) -> SpecAdvice:
    """The keys of a device_spec, and the other options, with which a GPU on an NVSwitch board works."""
    if gpu.parent_address() or ((plan := plan_of(spec)) and (plan.elastic or _why_not_shared(gpu, spec))):
        return SpecAdvice(ON_A_BOARD, {"fabric": Fabric.EXTERNAL}, {})
    pool = spec.pool or _SUGGESTED_POOL
    if _why_not_shared(gpu, spec):
        return SpecAdvice(ON_A_BOARD, {"fabric": Fabric.WHOLE, "pool": pool}, {})
    return SpecAdvice(ON_A_BOARD, {"fabric": Fabric.SHARED, "pool": pool}, {"fabric_manager": USUAL_SOCKET})


def _lines_to_paste(function: Function, spec: DeviceSpec) -> str:
    needed = advice(function, spec)
    entry = json.loads(spec.source) if spec.source else {"vendor_id": models.VENDOR_ID}
    # The entry may match PCIe cards too, which must not join the pool.
    own = {**entry, "product_id": function.product_id, **needed.keys}
    lines = {"device_spec": json.dumps(own if spec.source else [own, entry]), **needed.options}
    return " and ".join(f"{option} = {value}" for option, value in lines.items())


def _is_shared(gpu: Function, spec: DeviceSpec) -> bool:
    is_elastic = (plan_of(spec) or SlicingPlan()).elastic
    return fabric_of(spec) is Fabric.SHARED and not (is_elastic or _why_not_shared(gpu, spec))


def _why_not_shared(function: Function, spec: DeviceSpec) -> str | None:
    if function.parent_address():
        return 'a partition is made of GPUs, so delegate its GPU in its place, or set "fabric": "external"'
    if plan_of(spec) and not function.total_vfs():
        return 'a partition of vGPUs is made of VFs, and it can have none; set "fabric": "external"'
    if not plan_of(spec) and models.loses_links_at_a_reset(function):
        return (
            "a GPU from before the H100 loses its links at the reset that starts a guest, so its fabric "
            'cannot be shared. It works with "fabric": "whole", as vGPUs, or with MIG'
        )
    return None
