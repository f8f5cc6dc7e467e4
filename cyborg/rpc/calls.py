"""Every RPC method, with the types of its one argument and its reply.

Clients and servers both go through this table, so they cannot disagree on a name or a version.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final, Generic, TypeVar

import oslo_messaging

from cyborg.objects import commands, reports, tasks
from cyborg.objects.base import Message
from cyborg.objects.errors import CyborgError, Unavailable
from cyborg.rpc.transport import BROKER_ERRORS, Serializer, Server, Transport

A = TypeVar("A", bound=Message)
R = TypeVar("R", bound=Message)


@dataclass(frozen=True, slots=True)
class Topic:
    name: str
    version: str


# Cyborg 17 speaks 1.0 on these topics, so a stray message of its own is refused, not misread.
CONDUCTOR: Final = Topic("cyborg-conductor", "2.0")
AGENT: Final = Topic("cyborg-agent", "2.0")


@dataclass(frozen=True, slots=True)
class Method(Generic[A, R]):
    name: str
    argument: type[A]
    reply: type[R]
    since: str = "2.0"


CREATE_PROFILE: Final = Method("create_profile", commands.CreateProfile, commands.Created)
DELETE_PROFILES: Final = Method("delete_profiles", commands.DeleteProfiles, commands.Done)
CREATE_REQUESTS: Final = Method("create_requests", commands.CreateRequests, commands.CreatedRequests)
PATCH_REQUESTS: Final = Method("patch_requests", commands.PatchRequests, commands.Patched)
RECORD_REFUSAL: Final = Method("record_refusal", commands.RefusedBinds, commands.Done)
DELETE_REQUESTS: Final = Method("delete_requests", commands.DeleteRequests, commands.Deleted)
SET_DEVICE_STATUS: Final = Method("set_device_status", commands.SetDeviceStatus, commands.Done)
CLEAN_DEVICE: Final = Method("clean_device", commands.CleanDevice, commands.Done)
CREATE_OPERATION: Final = Method("create_operation", commands.CreateOperation, commands.Created)
CREATE_ATTRIBUTE: Final = Method("create_attribute", commands.CreateAttribute, commands.Created)
DELETE_ATTRIBUTE: Final = Method("delete_attribute", commands.DeleteAttribute, commands.Done)
HEARTBEAT: Final = Method("heartbeat", reports.Heartbeat, reports.HeartbeatReply)
REPORT: Final = Method("report", reports.Report, reports.HeartbeatReply)
CLAIM_TASK: Final = Method("claim_task", tasks.ClaimTask, tasks.ClaimedTask)
REPORT_PROGRESS: Final = Method("report_progress", tasks.Progress, commands.Done)
FINISH_TASK: Final = Method("finish_task", tasks.Outcome, tasks.Acknowledged)
# The agent's only method.
NUDGE: Final = Method("nudge", tasks.Nudge, commands.Done)


class Endpoint:
    """The serving side of a topic."""

    def __init__(self, topic: Topic) -> None:
        self._topic = topic
        self.target = oslo_messaging.Target(version=topic.version)

    def serve(self, method: Method[A, R], handler: Callable[[A], R]) -> None:
        @oslo_messaging.expose
        @oslo_messaging.expected_exceptions(CyborgError)
        def dispatch(context: object, message: A) -> R:
            return handler(message)

        setattr(self, method.name, dispatch)

    def server(self, transport: Transport, name: str) -> Server:
        return Server(transport, self._topic.name, name, [self])


def _client(transport: Transport, topic: Topic, **options: Any) -> Any:
    target = oslo_messaging.Target(topic=topic.name, version=topic.version)
    return oslo_messaging.get_rpc_client(transport, target, serializer=Serializer(), **options)


class ConductorClient:
    def __init__(self, transport: Transport) -> None:
        # Fail at once, rather than after the timeout, when no conductor has ever listened.
        mandatory = oslo_messaging.TransportOptions(at_least_once=True)
        self._client = _client(transport, CONDUCTOR, retry=1, transport_options=mandatory)

    def call(self, method: Method[A, R], message: A) -> R:
        try:
            reply: R = self._client.prepare(version=method.since).call({}, method.name, message=message)
        except oslo_messaging.RemoteError:
            raise
        except oslo_messaging.MessagingTimeout as error:
            raise Unavailable("No conductor answered in time; the change may still take effect.") from error
        except BROKER_ERRORS as error:
            raise Unavailable("No conductor can be reached.") from error
        return reply


class AgentClient:
    def __init__(self, transport: Transport) -> None:
        self._client = _client(transport, AGENT, retry=0)

    def nudge(self, agent_name: str, nudge: tasks.Nudge) -> None:
        """Send and forget: the reply to the agent's next heartbeat says the same."""
        try:
            self._client.prepare(server=agent_name, version=NUDGE.since).cast({}, NUDGE.name, message=nudge)
        except BROKER_ERRORS as error:
            raise Unavailable(f"The agent {agent_name} cannot be nudged.") from error
