"""What one look at Nova's provider means for the device. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass

from cyborg.conductor.placement.loading import ProviderRecords
from cyborg.conductor.placement.nova_owned.provider import NovaProvider
from cyborg.db.models import Handle, Operation
from cyborg.objects.nova_owned import LastUse
from cyborg.objects.rules.availability import why_unbindable
from cyborg.objects.states import HandleState, OperationState


@dataclass(frozen=True, slots=True)
class Look:
    """The records are read first, so the provider is at least as new as they are."""

    records: ProviderRecords
    handle: Handle
    # The device's unfinished operations.
    operations: Sequence[Operation]
    provider: NovaProvider

    @property
    def changes(self) -> int | None:
        """How often the provider has changed since the last look. None if it is another provider."""
        deployable = self.records.deployable
        if deployable.nova_provider_uuid != self.provider.uuid or deployable.nova_generation is None:
            return None
        return self.provider.generation - deployable.nova_generation

    @property
    def may_have_missed_a_holder(self) -> bool:
        """A holder needs an unreserved provider. So one change that left it reserved has brought none."""
        return not (self.changes == 0 or (self.changes == 1 and self.provider.is_reserved))

    @property
    def new_holder(self) -> str | None:
        """During a move, a migration has the allocation in its server's place."""
        consumer, handle = self.provider.consumer, self.handle
        is_as_before = consumer == handle.nova_server or not self.may_have_missed_a_holder
        return None if handle.state is HandleState.HELD and is_as_before else consumer

    @property
    def possible_server(self) -> str | None:
        """What took the allocation over is a migration, or the server of a migration that was seen first."""
        consumer = self.provider.consumer
        return consumer if self.new_holder is None and consumer != self.handle.nova_server else None

    @property
    def is_clean(self) -> bool:
        return (
            self.handle.state is HandleState.FREE
            and is_known_clean(self.handle)
            and self.changes == 0
            and self.provider.consumer is None
        )

    @property
    def may_write(self) -> bool:
        is_delegated = not (self.records.device.is_left_to_nova or self.handle.missing)
        return is_delegated and self.provider.why_unprotected is None

    @property
    def waiting_work(self) -> list[Operation]:
        """The operations that may start once the provider is held back for them."""
        if not self.may_write or self.provider.consumer or self.handle.state is HandleState.HELD:
            return []
        queued = (one for one in self.operations if one.state is OperationState.QUEUED)
        return [one for one in queued if self.changes != 0 or one.nova_generation != self.provider.generation]

    @property
    def reservation_to_write(self) -> bool | None:
        """None if the provider is to stay as it is."""
        host, device = self.records.host, self.records.device
        if not self.may_write:
            return None
        is_fit = self.handle.is_usable and why_unbindable(device, is_silent=host.silent) is None
        reserved = not (self.is_clean and is_fit and not self.operations)
        # Raising the generation also defeats a conductor that is just about to lift the reservation.
        return reserved if reserved != self.provider.is_reserved or self.waiting_work else None


def is_known_clean(handle: Handle) -> bool:
    return handle.nova_last_use is LastUse.HOST and not handle.is_in_doubt


def handle_of(records: ProviderRecords) -> Handle | None:
    """One that the agent has refused since Nova gave it out is followed until its release."""
    return next((one for one in records.handles if not one.missing or one.state is HandleState.HELD), None)
