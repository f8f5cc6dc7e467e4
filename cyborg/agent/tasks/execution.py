"""One attempt at a task: what it works on, and what the agent knows of that."""

from dataclasses import dataclass, field, replace
from typing import Final, Self

from cyborg.agent.discovery.scanner import Scanner
from cyborg.agent.images.programmer import Programmer
from cyborg.agent.images.programming import Programming
from cyborg.agent.state.cleaned import CleanedFunctions
from cyborg.agent.state.fatal_errors import FatalErrors
from cyborg.agent.state.holder_record import HolderRecord
from cyborg.agent.state.holders import Holders
from cyborg.agent.state.leases import Leases
from cyborg.agent.state.overlap import function_of
from cyborg.common.locks import DeviceLocks
from cyborg.drivers.base import Driver, TaskContext, TaskHandle
from cyborg.host.kernel import Kernel
from cyborg.objects.reports import DeviceReport
from cyborg.objects.states import Action
from cyborg.objects.tasks import Task

ON_ALL_HANDLES: Final = (Action.RESET, Action.POWER, Action.PARTITION, Action.PROGRAM)


def keys_of(task: Task) -> frozenset[str]:
    """The only handles that it needs to see. Empty if it works on the whole device."""
    return frozenset(() if task.action in ON_ALL_HANDLES else task.handles)


@dataclass(frozen=True, slots=True)
class HostState:
    """What the agent knows of its host, beside what the drivers do."""

    scanner: Scanner
    programmer: Programmer
    holders: Holders
    fatal_errors: FatalErrors
    cleaned: CleanedFunctions
    leases: Leases
    set_locks: DeviceLocks = field(default_factory=DeviceLocks)
    rival_locks: DeviceLocks = field(default_factory=DeviceLocks)


@dataclass(frozen=True, slots=True)
class Execution:
    task: Task
    driver: Driver
    # As it was when the attempt began. It may lack the handles that `keys_of` leaves out.
    device: DeviceReport
    context: TaskContext
    host: HostState

    @property
    def kernel(self) -> Kernel:
        return self.driver.machine.kernel

    @property
    def address(self) -> str:
        return self.device.identity.address

    @property
    def handles(self) -> list[TaskHandle]:
        return [TaskHandle(key, uuid) for key, uuid in self.task.handles.items()]

    def after_another_look(self) -> Self:
        now = self.host.scanner.look_at(self.device.driver, self.address, keys_of(self.task))
        return replace(self, device=now or self.device)

    def programming(self) -> Programming | None:
        return self.host.programmer.for_task(self.driver, self.device, list(self.task.handles), self.context)

    def function_of(self, handle: TaskHandle) -> str | None:
        return function_of(self.device.handle(handle.key))

    def record_of(self, handle: TaskHandle) -> HolderRecord | None:
        return self.host.holders.find(self.task.device, handle.key, self.function_of(handle))

    def has_records(self) -> bool:
        return any(map(self.record_of, self.handles))
