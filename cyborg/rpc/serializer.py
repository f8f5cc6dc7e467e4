"""Messages to and from the wire, in the form that the other side's release knows.

Each call names its sender's release, and is answered as that release expects. Each reply names the pin, which
is the release to speak from then on. That is how services without a database follow the oldest conductor.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

import oslo_messaging
from oslo_context import context as oslo_context
from oslo_versionedobjects.base import VersionedObjectSerializer

from cyborg.objects import releases
from cyborg.objects.base import Message
from cyborg.objects.errors import ConfigError, CyborgError
from cyborg.objects.releases import CURRENT, OLDEST, Release

# They travel beside a message's own keys.
SENDER: Final = "cyborg_object.sender"
PIN: Final = "cyborg_object.pin"


@dataclass(slots=True)
class Peer:
    """The context of one call: the release to speak to its other side, which what arrives updates."""

    release: Release


class _Serializer(VersionedObjectSerializer):
    OBJ_BASE_CLASS: Any = Message


class ClientSerializer(_Serializer):
    def serialize_context(self, peer: Peer) -> dict[str, str | None]:
        current = oslo_context.get_current()
        return {"request_id": current.request_id if current else None}

    def serialize_entity(self, context: Peer, entity: Message) -> dict[str, Any]:
        return {**entity.primitive_for(context.release), SENDER: CURRENT.number}

    def deserialize_entity(self, context: Peer, entity: dict[str, Any]) -> Any:
        context.release = releases.at_most(entity[PIN])
        return super().deserialize_entity(None, entity)


class ServerSerializer(_Serializer):
    def __init__(self, service: str, pin: Callable[[], Release]) -> None:
        self._service = service
        self._pin = pin

    def deserialize_context(self, context: dict[str, Any]) -> Peer:
        # It becomes the thread's context, whose request id the log shows.
        oslo_context.RequestContext(request_id=context.get("request_id"))
        return Peer(OLDEST)

    @oslo_messaging.expected_exceptions(CyborgError)
    def deserialize_entity(self, context: Peer, entity: dict[str, Any]) -> Any:
        if not isinstance(sender := entity.get(SENDER), int):
            raise ValueError("The call does not name its sender's release.")
        if not releases.can_run_beside(sender):
            raise ConfigError(
                f"Release {sender} is too {'old' if sender < CURRENT.number else 'new'} for a "
                f"cyborg-{self._service} of release {CURRENT.number}, "
                f"which takes releases {OLDEST.number} to {CURRENT.number + releases.MOST_APART}."
            )
        context.release = releases.at_most(sender)
        return super().deserialize_entity(None, entity)

    @oslo_messaging.expected_exceptions(CyborgError)
    def serialize_entity(self, context: Peer, entity: Any) -> Any:
        if not isinstance(entity, Message):
            # The answer to oslo.messaging's own ping.
            return entity
        return {**entity.primitive_for(context.release), PIN: self._pin().number}
