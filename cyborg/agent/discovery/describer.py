"""The report of one device: what its driver says, and what the agent's own records and checks add."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from cyborg.agent.activity import Activity
from cyborg.agent.discovery import nova_owned
from cyborg.agent.state.fatal_errors import FatalErrors
from cyborg.agent.state.holder_record import HolderRecord
from cyborg.agent.state.holders import Holders
from cyborg.agent.state.known_images import KnownImages
from cyborg.agent.state.loaded_images import LoadedImages, conceal_image
from cyborg.agent.state.overlap import overlap
from cyborg.agent.state.serials import SharedSerials
from cyborg.drivers.base import Driver, PreparedHandle, Programs
from cyborg.drivers.framework.delegation import BusSurvey, Owner
from cyborg.host import health, pci
from cyborg.host.errors import InUse
from cyborg.host.machine import Machine
from cyborg.host.pci import Address, Function
from cyborg.objects.reports import DeviceIdentity, DeviceReport

_MAX_LOOKS = 20

T = TypeVar("T")


class Describer:
    """Its methods block if the device does."""

    def __init__(
        self,
        machine: Machine,
        *,
        holders: Holders,
        shared_serials: SharedSerials,
        fatal_errors: FatalErrors,
        loaded_images: LoadedImages,
        known_images: KnownImages,
        activity: Activity,
    ) -> None:
        self._kernel = machine.kernel
        self._control = machine.control
        self._holders = holders
        self._shared_serials = shared_serials
        self._fatal_errors = fatal_errors
        self._loaded_images = loaded_images
        self._known_images = known_images
        self._activity = activity
        self._serials: dict[Address, tuple[pci.Plugging, str | None]] = {}

    def discover(self, driver: Driver, address: str) -> DeviceReport | None:
        """A device that is no PCI function."""

        def records() -> list[HolderRecord]:
            return [one for one in self._holders.records if one.address == address]

        return self._while_records_stay(address, records, partial(driver.discover, address))

    def describe(
        self,
        survey: BusSurvey,
        function: Function,
        owner: Owner,
        only_vfs: Mapping[int, Address] | None,
        for_a_task: bool,
    ) -> DeviceReport:
        identity = DeviceIdentity(
            address=str(function.address), ids=function.ids, serial=self._serial(function)
        )
        self._shared_serials.drop_if_shared(identity)
        identity.key = self._holders.card_key(identity)

        def ask_driver(prepared: dict[str, PreparedHandle]) -> DeviceReport:
            delegation = survey.examine(function, owner, only_vfs)
            described = owner.driver.describe(delegation, identity, prepared)
            if owner.terms.is_novas:
                nova_owned.add_to_report(described, delegation)
            return described

        report = self._while_records_stay(identity.address, partial(self._holders.on, identity), ask_driver)
        report.numa_node, report.pcie_path = function.numa_node(), function.pcie_path()
        report.model_name = report.model_name or owner.driver.product_name(function)
        if len(owner.terms.specs) == 1:
            for deployable in report.deployables:
                deployable.pool_name = owner.terms.spec.pool
        # That is how a card looks while its driver, or that of one of its VFs, does not let go.
        may_be_stuck = not function.driver() or report.pending_layout
        if may_be_stuck and (reason := self._control.why_stuck(identity.address)):
            raise InUse(reason)
        group = [function] if owner.terms.stays_on_host else survey.group_of(function)
        if isinstance(owner.driver, Programs):
            self._loaded_images.add_to_report(owner.driver, report)
        # One of our tasks may have it open. That task makes this check for itself.
        is_worked_on = not for_a_task and self._activity.is_busy(identity.address, [None])
        if not (report.problem or owner.terms.stays_on_host or is_worked_on):
            judged = function.address if owner.terms.judges_open_nodes else None
            report.problem = self._use_that_only_root_sees([one for one in group if one.address != judged])
        for handle in (one for deployable in report.deployables for one in deployable.handles):
            handle.withheld = handle.withheld or overlap(self._kernel, self._holders, report, handle)
        if fault := self._loaded_images.neighbours_fault(function, survey.bus.functions):
            report.fault = fault
            conceal_image(report)
        elif any(map(health.is_off_the_bus, group)):
            report.fault = "it has fallen off the bus"
        elif self._fatal_errors.count_new(identity.address, health.fatal_errors(function)):
            report.fault = "it has had fatal PCIe errors since an operator's last reset or clean"
        self._known_images.add_to_report(owner.driver, report)
        return report

    def _while_records_stay(
        self,
        address: str,
        records: Callable[[], list[HolderRecord]],
        look: Callable[[dict[str, PreparedHandle]], T],
    ) -> T:
        """Look again if a task prepared or reclaimed a handle meanwhile, which would be miscounted."""
        for _ in range(_MAX_LOOKS):
            prepared = self._prepared_handles(address, records())
            seen = look(prepared)
            if prepared.keys() == {record.handle_key for record in records()}:
                break
        return seen

    def _prepared_handles(self, address: str, records: Iterable[HolderRecord]) -> dict[str, PreparedHandle]:
        return {
            record.handle_key: PreparedHandle(
                record.handle_uuid,
                not self._activity.is_busy(address, [record.handle_key]),
                record.holder is not None,
                record.amount,
            )
            for record in records
        }

    def _use_that_only_root_sees(self, group: Sequence[Function]) -> str | None:
        uses = (self._control.host_use(str(one.address)) for one in group if not one.is_on_vfio())
        return next((f"the host is using it: {use}" for use in uses if use), None)

    def _serial(self, function: Function) -> str | None:
        """Read once for each time it is plugged in, since reading wakes a sleeping device."""
        plugging = pci.plugging(self._kernel, function)
        if (known := self._serials.get(function.address)) is None or known[0] != plugging:
            serial = None if function.parent_address() else self._control.serial_number(str(function.address))
            # A card's functions share one number.
            known = (plugging, serial and f"{serial}.{function.address.function}")
            if not health.is_off_the_bus(function):
                self._serials[function.address] = known
        return known[1]
