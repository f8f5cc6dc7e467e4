"""Giving a handle to its holder: for the first time, or again after a reboot."""

import time
from dataclasses import replace
from functools import partial

from cyborg.agent.state.holder_record import HolderRecord
from cyborg.agent.state.overlap import function_of, parent_of, rival_in_the_way, slice_in_the_way
from cyborg.agent.tasks import checks, cleaning
from cyborg.agent.tasks.execution import Execution
from cyborg.agent.tasks.handle_details import details_of
from cyborg.drivers.base import FunctionDriver, LinkedSet, TaskHandle
from cyborg.host.errors import DeviceUnavailable, HostError, ImageUnusable, InUse
from cyborg.objects.tasks import Attachment, Task


class PrepareFailed(HostError):
    """The hardware failed a prepare that was in order."""


def prepare(execution: Execution) -> Attachment | None:
    handle = _handle_of(execution)
    _check_own(execution, handle)
    programming, recorded = execution.programming(), execution.record_of(handle)
    # An interrupted programming may have left the card without VFs. Repeating it makes them again.
    if not (programming and programming.was_interrupted(execution.task.bitstream) and recorded):
        checks.check_on_offer(execution)
    execution.host.programmer.check_fit_for_a_holder(execution.driver, execution.device)
    if (reported := execution.device.handle(handle.key)) and reported.unclean and not recorded:
        raise DeviceUnavailable(reported.unclean)
    checks.check_closed(execution, execution.handles)
    latest = execution
    if _needs_first_clean(execution, handle):
        cleaning.reclaim(execution)
        latest = execution.after_another_look()
    return _with_details(execution, handle, _hand_over(latest, handle))


def restore(execution: Execution) -> Attachment | None:
    handle = _handle_of(execution)
    _check_own(execution, handle)
    # Only a conductor's task has a token. The agent makes its own from the holder records.
    is_from_a_conductor = bool(execution.task.token)
    if not is_from_a_conductor and not execution.record_of(handle):
        raise DeviceUnavailable("It was reclaimed meanwhile.")
    _write_record(execution, handle)
    # After a reboot, the holder may be running already.
    if programming := execution.programming():
        programming.restore(is_bound=is_from_a_conductor, is_open=partial(_is_any_of_it_open, execution))
    execution.host.programmer.hand_over(execution.device)
    attachment = execution.driver.restore(execution.device, handle, execution.context)
    return _with_details(execution, handle, attachment)


def _handle_of(execution: Execution) -> TaskHandle:
    task, (handle,) = execution.task, execution.handles
    linked_set = LinkedSet(task.set_uuid, tuple(task.set_addresses or ())) if task.set_uuid else None
    return replace(
        handle, amount=task.amount, settings=dict(task.arguments), linked_set=linked_set, tenancy=task.tenancy
    )


def _needs_first_clean(execution: Execution, handle: TaskHandle) -> bool:
    """Nobody knows who had a function before. What keeps data is quarantined for that, not erased."""
    reported = execution.device.handle(handle.key)
    if reported is None or reported.keeps_data or reported.cells or execution.record_of(handle):
        return False
    if execution.device.has_rival_parts:
        # Until it has a holder record, a rival may take the device. So its prepare does the cleaning.
        return False
    return (function := function_of(reported)) is not None and function not in execution.host.cleaned


def _hand_over(execution: Execution, handle: TaskHandle) -> Attachment | None:
    device, bitstream = execution.device, execution.task.bitstream
    write_record = partial(_write_record, execution, handle)
    if programming := execution.programming():
        programming.for_holder(bitstream, handle.settings.get("function_id"), write_record)
        device = execution.after_another_look().device
    elif bitstream:
        raise ImageUnusable(f"{execution.address} cannot be programmed.")
    else:
        write_record()
    execution.host.programmer.hand_over(device)
    try:
        return execution.driver.prepare(device, handle, execution.context)
    except (InUse, DeviceUnavailable):
        raise
    except HostError as error:
        raise PrepareFailed(str(error)) from None


def _with_details(
    execution: Execution, handle: TaskHandle, attachment: Attachment | None
) -> Attachment | None:
    task = execution.task
    info = dict(details_of(execution.kernel, execution.device.handle(handle.key), handle.uuid))
    info |= attachment.info if attachment else {}
    if (nodes := info.get("device_nodes")) and (tenancy := task.tenancy or task.holder):
        info |= execution.host.leases.grant(handle.uuid, tenancy, nodes)
    return Attachment(info=info, type=attachment.type if attachment else None) if info else attachment


def _is_any_of_it_open(execution: Execution) -> bool:
    host = execution.host
    whole = host.scanner.look_at(execution.device.driver, execution.address) or execution.device
    held = (TaskHandle(one.handle_key, one.handle_uuid) for one in host.holders.on(execution.task.device))
    return any(execution.driver.why_busy(whole, handle) for handle in held)


def _check_own(execution: Execution, handle: TaskHandle) -> None:
    recorded = execution.record_of(handle)
    if recorded and not _is_of_this_bind(execution.task, recorded):
        raise HostError(recorded.objection)
    if other := slice_in_the_way(execution.host.holders, execution.device, handle.key):
        raise HostError(other.objection)
    _check_no_rival(execution, handle)


def _check_no_rival(execution: Execution, handle: TaskHandle) -> None:
    if rival := rival_in_the_way(execution.host.holders, execution.device, handle.key):
        raise DeviceUnavailable(
            f"{execution.address} is in use in another way: its handle {rival.handle_key} is "
            "held, or not clean yet."
        )


def _is_of_this_bind(task: Task, record: HolderRecord) -> bool:
    tenancies = {record.tenancy, task.tenancy} - {None}
    return record.holder == task.holder and len(tenancies) < 2


def _write_record(execution: Execution, handle: TaskHandle) -> None:
    task, host, where = execution.task, execution.host, execution.task.device
    recorded, function = execution.record_of(handle), execution.function_of(handle)
    is_pci = isinstance(execution.driver, FunctionDriver)
    record = HolderRecord(
        address=where.address,
        ids=where.ids,
        serial=where.serial or (recorded.serial if recorded else None),
        handle_key=handle.key,
        handle_uuid=handle.uuid,
        function=function,
        parent=parent_of(execution.kernel, function or where.address) if is_pci else None,
        holder=task.holder,
        since=recorded.since if recorded else time.time(),
        is_bound=bool(recorded and recorded.is_bound),
        card_key=execution.device.identity.key,
        amount=handle.amount,
        settings=dict(handle.settings),
        consumer=task.consumer or (recorded.consumer if recorded else None),
        tenancy=task.tenancy or (recorded.tenancy if recorded else None),
        set_uuid=task.set_uuid or (recorded.set_uuid if recorded else None),
        set_addresses=task.set_addresses or (recorded.set_addresses if recorded else None),
    )
    if function:
        host.cleaned.discard(function)
    # A VF that is gone for now is still the same one.
    if recorded and execution.device.handle(handle.key) is None:
        record = recorded
    # Of two rivals that have both come this far, the first to be recorded wins.
    with host.rival_locks[where.address]:
        _check_no_rival(execution, handle)
        host.holders.replace(recorded, record)
