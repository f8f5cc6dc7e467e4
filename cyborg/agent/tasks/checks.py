"""What a task finds out on the host itself before it changes anything. A failed check raises HostError."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext

from cyborg.agent.state.holder_record import HolderRecord
from cyborg.agent.tasks.execution import Execution
from cyborg.drivers.base import TaskHandle
from cyborg.host.errors import DeviceUnavailable, HostError, InUse
from cyborg.objects.states import Action
from cyborg.objects.tasks import NEVER_BOUND, Task


def has_ended(task: Task, record: HolderRecord) -> bool:
    """Whether its holder has released it, or the operator has discarded that holder by name.

    A restored database may repeat the release of an earlier bind of the same request, or take a bind for
    failed that went on to succeed.
    """
    if record.holder is None or _is_discarded(task, record):
        return True
    if task.action is Action.RECLAIM and NEVER_BOUND in task.arguments and record.is_bound:
        return False
    # A conductor of release 19 knows no tenancies.
    if task.released is None:
        return task.action is Action.RECLAIM and record.holder == task.holder
    return (record.tenancy or record.holder) in task.released


def is_busy(execution: Execution) -> bool:
    """Whether a task that found its device in use would do so again."""
    handles = execution.handles
    try:
        with set_lock(execution, handles):
            is_open = any(_why_open(execution, one) or _why_server_wants(execution, one) for one in handles)
            linked = _linked_holders(execution, handles)
            return is_open or any(_why_linked_is_open(execution, record) for record in linked)
    except (HostError, LookupError):
        return False


def check_on_offer(execution: Execution) -> None:
    task, device = execution.task, execution.device
    makes_handles = any(one.pool and one.pool.template for one in device.deployables)
    # Programming is how a quarantined handle is repaired.
    repaired = task.forced if task.action is Action.PROGRAM else ()
    for key in (one for one in task.handles if one not in repaired):
        reported = device.handle(key)
        if reported is None and not makes_handles:
            raise DeviceUnavailable(f"{task.device.address} has no room for {key or 'it'} now.")
        if reported and reported.withheld:
            raise DeviceUnavailable(f"{reported.withheld}.")


def check_closed(execution: Execution, handles: Sequence[TaskHandle]) -> None:
    for handle in handles:
        if reason := _why_open(execution, handle):
            raise InUse(reason)


def check_no_server_wants(execution: Execution, handles: Sequence[TaskHandle]) -> None:
    for handle in handles:
        if reason := _why_server_wants(execution, handle):
            raise InUse(reason)


def check_set_has_ended(execution: Execution, handles: Sequence[TaskHandle]) -> None:
    """A clean cuts the links of all the set's devices."""
    for record in _linked_holders(execution, handles):
        if not has_ended(execution.task, record):
            raise DeviceUnavailable(f"It is linked with {record.address}, which is still held.")
        if reason := _why_linked_is_open(execution, record):
            raise InUse(reason)


def revoke_leases(execution: Execution, records: Iterable[HolderRecord | None]) -> None:
    """Call it before `check_closed`, so that no container starts after that has looked for them."""
    for record in filter(None, records):
        execution.host.leases.revoke(record.handle_uuid)


def set_lock(execution: Execution, handles: Sequence[TaskHandle]) -> AbstractContextManager[object]:
    """Asking whether a device is open opens it for a moment, which others of its linked set would see."""
    linked = (record.set_addresses for record in map(execution.record_of, handles) if record)
    addresses = next(filter(None, linked), None)
    return execution.host.set_locks[min(addresses)] if addresses else nullcontext()


def _is_discarded(task: Task, record: HolderRecord) -> bool:
    return not {record.holder, record.consumer}.isdisjoint(task.discard_holders or ())


def _why_open(execution: Execution, handle: TaskHandle) -> str | None:
    recorded = execution.record_of(handle)
    in_container = recorded and execution.host.leases.why_busy(recorded.handle_uuid)
    return in_container or execution.driver.why_busy(execution.device, handle)


def _why_server_wants(execution: Execution, handle: TaskHandle) -> str | None:
    """Nova reports a hard reboot as done if it failed with the old guest still running."""
    task, recorded = execution.task, execution.record_of(handle)
    if task.action is Action.PREPARE or (recorded and _is_discarded(task, recorded)):
        return None
    function = execution.function_of(handle)
    return function and execution.driver.machine.control.why_server_wants_function(function)


def _linked_holders(execution: Execution, handles: Sequence[TaskHandle]) -> list[HolderRecord]:
    """Those that were bound in one set with these handles, and whose clean has not begun."""
    records = filter(None, map(execution.record_of, handles))
    return [one for record in records for one in execution.host.holders.linked_with(record) if one.holder]


def _why_linked_is_open(execution: Execution, record: HolderRecord) -> str | None:
    if in_container := execution.host.leases.why_busy(record.handle_uuid):
        return in_container
    device = execution.host.scanner.look_at(execution.device.driver, record.address)
    handle = TaskHandle(record.handle_key, record.handle_uuid)
    return execution.driver.why_busy(device, handle) if device else None
