"""Every RPC method, with the types of its one argument and its reply.

Clients and servers both go through this table, so they cannot disagree on a name or a version. Each call
names its sender's release, and is answered as that release expects. Each reply names the release to speak
from then on, which is how services without a database follow the oldest conductor.
"""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Final, Generic, TypeVar

import oslo_messaging

from cyborg.conf import upgrade_levels
from cyborg.objects import commands, maintenance, releases, reports, tasks
from cyborg.objects.base import Message
from cyborg.objects.errors import ConfigError, CyborgError, TooOld, Unavailable
from cyborg.objects.releases import CURRENT, OLDEST, Release
from cyborg.rpc.lanes import URGENT
from cyborg.rpc.transport import BROKER_ERRORS, Serializer, Server, Transport

LOG = logging.getLogger(__name__)
A = TypeVar("A", bound=Message)
R = TypeVar("R", bound=Message)
# Beside a message's own keys, where the first release ignores them.
SENDER: Final = "cyborg_object.sender"
PIN: Final = "cyborg_object.pin"
# How an earlier release says that it did not understand a call, and so did nothing.
_NOT_UNDERSTOOD = ("IncompatibleObjectVersion", "UnsupportedObjectError", "UnsupportedVersion")
_GREETING_PATIENCE = 5
_AVOID_ROUTINE_QUEUE_FOR = 600


@dataclass(frozen=True, slots=True)
class Topic:
    name: str
    version_in: Callable[[Release], str]
    # A second queue at the broker, for calls that nobody is waiting for.
    routine_name: str | None = None


# Cyborg 17 speaks 1.0 on these topics, so a stray message of its own is refused, not misread.
CONDUCTOR: Final = Topic("cyborg-conductor", lambda release: release.conductor_rpc, "cyborg-reports")
AGENT: Final = Topic("cyborg-agent", lambda release: release.agent_rpc)


@dataclass(frozen=True, slots=True)
class Method(Generic[A, R]):
    name: str
    argument: type[A]
    reply: type[R]
    since: str = "2.0"
    topic: Topic = CONDUCTOR

    def is_in(self, release: Release) -> bool:
        return release is CURRENT or not releases.is_past(self.since, self.topic.version_in(release))

    def encode(self, message: A, release: Release) -> dict[str, Any]:
        """Raise TooOld if that release lacks the method, or a field that matters."""
        if not self.is_in(release):
            raise TooOld(f"Release {release.number} does not know '{self.name}'.")
        return {**message.encode(release), SENDER: CURRENT.number}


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
RESCAN_HOST: Final = Method("rescan_host", commands.RescanHost, commands.Done, since="2.1")
RETIRE: Final = Method("retire", maintenance.Retire, maintenance.Retired, since="2.1")
AUDIT_NOW: Final = Method("audit_now", maintenance.AuditNow, commands.Done, since="2.1")
HEARTBEAT: Final = Method("heartbeat", reports.Heartbeat, reports.HeartbeatReply)
REPORT: Final = Method("report", reports.Report, reports.HeartbeatReply)
CLAIM_TASK: Final = Method("claim_task", tasks.ClaimTask, tasks.ClaimedTask)
REPORT_PROGRESS: Final = Method("report_progress", tasks.Progress, commands.Done)
FINISH_TASK: Final = Method("finish_task", tasks.Outcome, tasks.Acknowledged)
# The agent's only method.
NUDGE: Final = Method("nudge", tasks.Nudge, commands.Done, topic=AGENT)


class Endpoint:
    """The serving side of a topic. `pin` gives the oldest release among those that serve it."""

    def __init__(self, topic: Topic, pin: Callable[[], Release] = lambda: CURRENT) -> None:
        self._topic = topic
        self._pin = pin
        self.target = oslo_messaging.Target(version=topic.version_in(CURRENT))

    def serve(self, method: Method[A, R], handler: Callable[[A], R]) -> None:
        @oslo_messaging.expose
        @oslo_messaging.expected_exceptions(CyborgError)
        def dispatch(context: object, message: dict[str, Any]) -> dict[str, Any]:
            sender, pin = message.get(SENDER, releases.FIRST_NUMBER), self._pin()
            theirs = releases.at_most(sender)
            try:
                self._admit(sender)
                argument = method.argument.decode(message)
                if pin is not CURRENT:
                    # What it would store, the older conductors would have to carry on with.
                    _for_conductors(method, argument, pin)
                return {**handler(argument).encode(theirs), PIN: pin.number}
            except CyborgError as error:
                if error.since <= theirs.number:
                    raise
                known = (one for one in type(error).__mro__ if issubclass(one, CyborgError))
                raise next(one for one in known if one.since <= theirs.number)(error.message) from None

        setattr(self, method.name, dispatch)

    def server(self, transport: Transport, name: str) -> Server:
        return Server(transport, [*filter(None, (self._topic.name, self._topic.routine_name))], name, self)

    def _admit(self, sender: int) -> None:
        if not releases.can_run_beside(sender):
            raise ConfigError(
                f"Release {sender} is too {'old' if sender < CURRENT.number else 'new'} for a "
                f"{self._topic.name} of release {CURRENT.number}, "
                f"which takes releases {OLDEST.number} to {CURRENT.number + releases.MOST_APART}."
            )


def _for_conductors(method: Method[A, R], message: A, release: Release) -> dict[str, Any]:
    try:
        return method.encode(message, release)
    except TooOld as error:
        raise TooOld(
            f"{error.message} Upgrade every conductor first, and unset [upgrade_levels] conductor."
        ) from None


def _client(transport: Transport, topic: Topic, **options: Any) -> Any:
    target = oslo_messaging.Target(topic=topic.name, version=topic.version_in(CURRENT))
    return oslo_messaging.get_rpc_client(transport, target, serializer=Serializer(), **options)


class ConductorClient:
    def __init__(self, transport: Transport) -> None:
        # Fail at once, rather than after the timeout, when no conductor has ever listened.
        mandatory = oslo_messaging.TransportOptions(at_least_once=True)
        self._client = _client(transport, CONDUCTOR, retry=1, transport_options=mandatory)
        self._newest = upgrade_levels.level(transport.conf, "conductor") or CURRENT
        self._pin = self._newest
        self._avoids_routine_queue_until = 0.0

    def greet(self) -> None:
        """Raise ConfigError if a conductor answers soon, and its release is too far from ours."""
        # No host has this id, so nothing is written.
        stranger = HEARTBEAT.encode(reports.Heartbeat(agent_uuid="", name="", digest=""), OLDEST)
        with suppress(Unavailable, *BROKER_ERRORS):
            self._call_routinely(HEARTBEAT, stranger, timeout=_GREETING_PATIENCE)

    def call(self, method: Method[A, R], message: A, *, routine: bool = False) -> R:
        return self.call_with(method, lambda release: message, routine=routine)

    def call_with(self, method: Method[A, R], compose: Callable[[Release], A], *, routine: bool = False) -> R:
        """For a message that depends on the release that it is sent as."""
        release = self._pin
        try:
            primitive = method.encode(compose(release), release)
        except TooOld:
            # The pin is as old as the last reply, so let a conductor decide.
            release = self._newest
            primitive = _for_conductors(method, compose(release), release)
        while (reply := self._send(method, primitive, release, routine)) is None:
            release = releases.at_most(release.number - 1)
            self._follow(release)
            primitive = _for_conductors(method, compose(release), release)
        self._follow(releases.at_most(reply.get(PIN, releases.FIRST_NUMBER)))
        return method.reply.decode(reply)

    def _send(
        self, method: Method[A, R], primitive: dict[str, Any], release: Release, routine: bool
    ) -> dict[str, Any] | None:
        """None if an earlier release must be tried."""
        try:
            if routine:
                return self._call_routinely(method, primitive)
            return self._call(method, {**primitive, URGENT: True})
        except oslo_messaging.RemoteError as error:
            if error.exc_type in _NOT_UNDERSTOOD and release > OLDEST:
                return None
            raise
        except oslo_messaging.MessagingTimeout as error:
            raise Unavailable("No conductor answered in time; the change may still take effect.") from error
        except BROKER_ERRORS as error:
            raise Unavailable("No conductor can be reached.") from error

    def _call_routinely(
        self, method: Method[A, R], primitive: dict[str, Any], **options: Any
    ) -> dict[str, Any]:
        """Conductors of release 18 do not listen on the routine queue, so the main one is the fallback."""
        primitive = {**primitive, URGENT: False}
        if time.monotonic() >= self._avoids_routine_queue_until:
            try:
                with suppress(oslo_messaging.MessageUndeliverable, oslo_messaging.MessageDeliveryFailure):
                    return self._call(method, primitive, topic=CONDUCTOR.routine_name, **options)
            except oslo_messaging.MessagingTimeout:
                # The queue may have been left behind by conductors that were then downgraded.
                self._avoids_routine_queue_until = time.monotonic() + _AVOID_ROUTINE_QUEUE_FOR
                raise
        try:
            reply = self._call(method, primitive, **options)
        except BROKER_ERRORS:
            self._avoids_routine_queue_until = 0.0
            raise
        if PIN in reply:
            # This conductor reads the routine queue, so that was only slow.
            self._avoids_routine_queue_until = 0.0
        return reply

    def _call(self, method: Method[A, R], primitive: dict[str, Any], **options: Any) -> dict[str, Any]:
        context = self._client.prepare(version=method.since, **options)
        reply: dict[str, Any] = context.call({}, method.name, message=primitive)
        return reply

    def _follow(self, release: Release) -> None:
        if (pin := min(release, self._newest)) is not self._pin:
            self._pin = pin
            LOG.debug("Speaking to the conductors as release %d.", pin.number)


class AgentClient:
    def __init__(self, transport: Transport) -> None:
        self._client = _client(transport, AGENT, retry=0)

    def nudge(self, agent_name: str, nudge: tasks.Nudge, release: Release = OLDEST) -> None:
        """Send and forget: the reply to the agent's next heartbeat says the same."""
        primitive = NUDGE.encode(nudge, release)
        try:
            self._client.prepare(server=agent_name, version=NUDGE.since).cast(
                {}, NUDGE.name, message=primitive
            )
        except BROKER_ERRORS as error:
            raise Unavailable(f"The agent {agent_name} cannot be nudged.") from error
