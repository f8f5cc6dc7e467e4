"""Work on a whole device, which no request may hold any part of."""

from cyborg.agent.state.overlap import separate_vf_in_the_way
from cyborg.agent.tasks import checks, cleaning
from cyborg.agent.tasks.execution import Execution
from cyborg.drivers.base import Partitions, Powers, Resets
from cyborg.host.errors import DeviceUnavailable, InUse
from cyborg.objects.bitstreams import Bitstream
from cyborg.objects.states import Action


def reset(execution: Execution, driver: Resets) -> None:
    execution = _with_its_handles(execution)
    device = execution.device
    _check_idle(execution)
    if device.reset_cleans:
        checks.check_no_server_wants(execution, execution.handles)
    driver.reset(device, execution.context)
    execution.host.fatal_errors.forgive(execution.address)
    if device.reset_cleans:
        cleaning.leave_no_image(execution)
        cleaning.record_as_clean(execution, execution.handles)


def set_power(execution: Execution, driver: Powers) -> None:
    _check_idle(execution)
    driver.set_power(execution.device, awake=execution.task.arguments["state"] == "on")


def partition(execution: Execution, driver: Partitions) -> None:
    holders, where = execution.host.holders, execution.task.device
    if held := separate_vf_in_the_way(holders, where):
        raise InUse(held.objection)
    driver.partition(execution.device, [record.handle_key for record in holders.on(where)])


def program(execution: Execution, bitstream: Bitstream) -> None:
    _check_idle(execution)
    if not execution.device.image:
        # A card that was first found on VFIO shows what it can run only once it has been taken back.
        cleaning.clean(execution, execution.handles)
        execution = execution.after_another_look()
    if (programming := execution.programming()) is None:
        raise DeviceUnavailable(f"{execution.address} cannot be programmed.")
    quarantined = execution.task.forced
    unclean = [one for one in execution.handles if execution.record_of(one) or one.key in quarantined]
    programming.for_operator(bitstream, lambda: cleaning.clean(execution, unclean))
    cleaning.record_as_clean(execution, unclean)


def _with_its_handles(execution: Execution) -> Execution:
    """A reboot, or a crash in the middle of an earlier attempt, may have taken the VFs away."""
    lacks_one = any(execution.device.handle(key) is None for key in execution.task.handles)
    if not (lacks_one and execution.device.pending_layout and isinstance(execution.driver, Partitions)):
        return execution
    partition(execution, execution.driver)
    return execution.after_another_look()


def _check_idle(execution: Execution) -> None:
    task, handles = execution.task, execution.handles
    own = [*filter(None, map(execution.record_of, handles))]
    ended = [record for record in own if checks.has_ended(task, record)]
    records = (*execution.host.holders.on(task.device), *own)
    if held := next((record for record in records if record.holder and record not in ended), None):
        raise DeviceUnavailable(held.objection)
    checks.revoke_leases(execution, ended)
    # An interrupted programming may have left the card without VFs. Repeating it makes them again.
    if not (task.action is Action.PROGRAM and execution.device.pending_layout):
        checks.check_on_offer(execution)
    checks.check_closed(execution, handles)
    checks.check_set_has_ended(execution, handles)
