"""Making handles fit for their next tenant."""

from collections.abc import Sequence
from dataclasses import replace

from cyborg.agent.state.holder_record import HolderRecord
from cyborg.agent.state.overlap import overlap, rival_in_the_way, slice_in_the_way
from cyborg.agent.tasks import checks, nova_owned
from cyborg.agent.tasks.execution import Execution
from cyborg.drivers.base import TaskHandle
from cyborg.host.errors import DeviceUnavailable, HostError
from cyborg.objects.reports import HandleReport
from cyborg.objects.states import OPERATORS_ACTIONS, Action
from cyborg.objects.tasks import PRIVATE_IMAGE_ON, VOUCHES


def reclaim(execution: Execution) -> None:
    clean(execution, execution.handles)
    leave_no_image(execution)
    record_as_clean(execution, execution.handles)


def clean(execution: Execution, handles: Sequence[TaskHandle]) -> None:
    holders, records = execution.host.holders, {handle: execution.record_of(handle) for handle in handles}
    for recorded in records.values():
        if recorded and not checks.has_ended(execution.task, recorded):
            raise HostError(recorded.objection)
    checks.revoke_leases(execution, records.values())
    for handle, recorded in records.items():
        if reported := execution.device.handle(handle.key):
            _check_may_erase(execution, reported, recorded)
    with checks.set_lock(execution, handles):
        checks.check_closed(execution, handles)
        checks.check_no_server_wants(execution, handles)
        checks.check_set_has_ended(execution, handles)
        for handle, recorded in records.items():
            # From here on the rest of its set no longer looks at it.
            if recorded and recorded.set_uuid:
                records[handle] = replace(recorded, holder=None)
                holders.replace(recorded, records[handle])
    for handle, recorded in records.items():
        if recorded or not _has_another_in_its_place(execution, handle):
            _have_driver_reclaim(execution, handle, recorded)


def leave_no_image(execution: Execution) -> None:
    task, device = execution.task, execution.device
    if task.action is Action.PREPARE and device.image and not device.image.running:
        # The first clean has unloaded nothing, and this holder was promised no image.
        return
    execution.host.programmer.leave_clean(
        execution.driver,
        device,
        list(task.handles),
        execution.context,
        is_vouched_for=task.action is Action.CLEAN and VOUCHES in task.arguments,
        private_image_on=task.arguments.get(PRIVATE_IMAGE_ON),
    )


def record_as_clean(execution: Execution, handles: Sequence[TaskHandle]) -> None:
    host = execution.host
    for handle in handles:
        if recorded := execution.record_of(handle):
            host.leases.forget(recorded.handle_uuid)
            host.holders.replace(recorded, None)
        if function := execution.function_of(handle):
            host.cleaned.add(function)


def _check_may_erase(execution: Execution, reported: HandleReport, recorded: HolderRecord | None) -> None:
    task, device = execution.task, execution.device
    # An unknown image is nobody's data, so any reclaim may overwrite it.
    needs_a_command = reported.unclean and (reported.keeps_data or not reported.clean_unasked)
    # No tenant of ours wrote what is on it, so only an operator's clean may erase it.
    if needs_a_command and not recorded and task.action not in OPERATORS_ACTIONS:
        raise HostError(nova_owned.why_kept(task, device) or reported.unclean)
    if shared := overlap(execution.kernel, execution.host.holders, device, reported):
        raise DeviceUnavailable(f"{shared}.")


def _has_another_in_its_place(execution: Execution, handle: TaskHandle) -> bool:
    """A slice that was never made may have lost its place to another request's."""
    where = execution.host.holders, execution.device, handle.key
    return bool(slice_in_the_way(*where) or rival_in_the_way(*where))


def _have_driver_reclaim(execution: Execution, handle: TaskHandle, recorded: HolderRecord | None) -> None:
    task = execution.task
    if recorded:
        execution.host.holders.replace(recorded, replace(recorded, holder=None))
    own = TaskHandle(
        handle.key,
        recorded.handle_uuid if recorded else handle.uuid,
        is_asked_for=task.action in OPERATORS_ACTIONS,
        is_first_clean=task.action is Action.PREPARE,
        after_nova=nova_owned.after_nova(task, execution.device),
    )
    execution.driver.reclaim(execution.device, own, execution.context)
