"""Which steps each action of a task takes."""

from cyborg.agent.tasks import cleaning, nova_owned, preparing, whole_device
from cyborg.agent.tasks.execution import Execution
from cyborg.drivers.base import Partitions, Powers, Programs, Resets
from cyborg.host.errors import DeviceUnavailable
from cyborg.objects.states import Action
from cyborg.objects.tasks import Attachment


def perform(execution: Execution) -> Attachment | None:
    task, driver = execution.task, execution.driver
    nova_owned.check_owner(task, execution.device)
    match task.action, driver:
        case Action.PREPARE, _:
            return preparing.prepare(execution)
        case Action.RESTORE, _:
            return preparing.restore(execution)
        case Action.RECLAIM, _:
            cleaning.reclaim(execution)
        case Action.CLEAN, _:
            cleaning.reclaim(execution)
            execution.host.fatal_errors.forgive(execution.address)
        case Action.RESET, Resets() as resets:
            whole_device.reset(execution, resets)
        case Action.POWER, Powers() as powers:
            whole_device.set_power(execution, powers)
        case Action.PARTITION, Partitions() as partitions:
            whole_device.partition(execution, partitions)
        case Action.PROGRAM, Programs() if task.bitstream:
            whole_device.program(execution, task.bitstream)
        case _:
            raise DeviceUnavailable(f"{driver.name} cannot {task.action}.")
    if execution.device.owned_by_nova and task.action in (Action.RECLAIM, Action.CLEAN, Action.RESET):
        cleaned = execution.after_another_look().device
        nova_owned.prepare_in_advance(driver, cleaned, execution.handles, execution.context)
    return None
