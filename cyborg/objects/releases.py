"""What each release speaks. doc/contributor/compatibility.md says how to change a message."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final


@dataclass(frozen=True, slots=True, order=True)
class Release:
    number: int
    api: str = field(compare=False)
    conductor_rpc: str = field(compare=False)
    agent_rpc: str = field(compare=False)
    # The messages that are past 1.0.
    objects: Mapping[str, str] = field(compare=False)


# This release, and those before it that it can run beside.
RELEASES: Final = (
    Release(
        19,
        api="2.7",
        conductor_rpc="2.1",
        agent_rpc="2.0",
        objects={"DeviceReport": "1.1", "HeartbeatReply": "1.1", "Nudge": "1.1"},
    ),
    Release(
        20,
        api="2.8",
        conductor_rpc="2.2",
        agent_rpc="2.0",
        objects={
            "Bind": "1.1",
            "CleanDevice": "1.1",
            "CreateOperation": "1.1",
            "CreateRequests": "1.1",
            "DeployableReport": "1.1",
            "DeviceReport": "1.2",
            "HandleReport": "1.1",
            "Heartbeat": "1.1",
            "HeartbeatReply": "1.2",
            "Nudge": "1.1",
            "Outcome": "1.1",
            "Report": "1.1",
            "RequestPayload": "1.1",
            "Task": "1.1",
        },
    ),
)
OLDEST: Final = RELEASES[0]
CURRENT: Final = RELEASES[-1]
MOST_APART: Final = 2


def at_most(number: int) -> Release:
    """What to speak to a service of that release."""
    return next((one for one in reversed(RELEASES) if one.number <= number), OLDEST)


def number_of(package_version: str) -> int:
    major = package_version.partition(".")[0]
    return int(major) if major.isdecimal() else 0


def can_run_beside(number: int) -> bool:
    return OLDEST.number <= number <= CURRENT.number + MOST_APART


def is_past(version: str, other: str) -> bool:
    """For versions like 2.10."""
    return [int(part) for part in version.split(".")] > [int(part) for part in other.split(".")]
