"""How an agent pulls operations and hands in their results."""

from cyborg.objects.base import Message
from cyborg.objects.reports import DeviceIdentity
from cyborg.objects.states import Action, OperationEvent


class Nudge(Message):
    """Only wakes workers; what they do is whatever they then claim."""

    VERSION = "1.0"
    targets: list[str]


class ClaimTask(Message):
    VERSION = "1.0"
    agent_uuid: str
    target: str


class Task(Message):
    """One attempt at an operation."""

    VERSION = "1.0"
    operation_uuid: str
    token: str
    action: Action
    # The request that the work is for; an operator's clean has none.
    holder: str | None
    driver: str
    device: DeviceIdentity
    # The UUID of each handle that the work is on, by key.
    handles: dict[str, str]
    arguments: dict[str, str]


class ClaimedTask(Message):
    VERSION = "1.0"
    task: Task | None


class Outcome(Message):
    VERSION = "1.0"
    operation_uuid: str
    token: str
    # SUCCEED, FAIL, or DEFER if nothing was touched.
    event: OperationEvent
    reason: str | None = None


class Acknowledged(Message):
    VERSION = "1.0"
    target_has_more: bool
    # The operation was deferred, and is still the target's next.
    waits: bool
