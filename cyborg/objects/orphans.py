"""An orphan is an allocation in Placement that no request has. Only an operator removes one. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final

from cyborg.objects.holders import how_to_discard

# In Placement, of a claim.
CONSUMER_TYPE: Final = "CYBORG_CLAIM"
LOST_ALLOCATION: Final = (
    "'nova-manage placement audit --delete' removes the allocation of a claim that has a VGPU."
)


@dataclass(frozen=True, slots=True)
class Orphan:
    """What a consumer is allocated on one provider beyond what its requests hold or wait for there."""

    consumer: str
    provider_uuid: str
    allocated: int
    held: int
    # The provider's holders that only its host has a record of: each request's consumer, if it is recorded.
    unknown_holders: Mapping[str, str | None]
    # Nova has it on that host, or could not say.
    may_be_server: bool
    # A claim with no request anywhere, which the reader may delete.
    is_unbound_claim: bool

    @property
    def amount(self) -> int:
        return self.allocated - self.held

    @property
    def is_unknown_holder(self) -> bool:
        return self.consumer in self.unknown_holders.values()

    @property
    def advice(self) -> str:
        """After a restore the allocation may be a real holder's, and the last that guards its device."""
        if self.is_unknown_holder:
            return f"Its host has a record that it holds the device. {how_to_discard([self.consumer])}"
        if nameless := [request for request, consumer in self.unknown_holders.items() if consumer is None]:
            discard = how_to_discard([*nameless, self.consumer])
            return f"It may be the holder that its host has a record of. {discard}"
        if self.may_be_server:
            return "It may be a server that has the device, so keep the allocation until the server has left."
        condition = "If it is not being bound now, and not even a stopped VM has the device"
        return f"{condition}, run '{self._command}'{'' if self.is_unbound_claim else ', from osc-placement'}."

    @property
    def _command(self) -> str:
        """One that leaves alone what the consumer's requests hold, and a server's CPUs and memory."""
        if self.is_unbound_claim:
            return f"openstack accelerator claim delete {self.consumer}"
        allocation = "openstack resource provider allocation"
        if self.held:
            return f"{allocation} set {self.consumer} ..., with {self.held} of it and all the rest"
        return f"{allocation} unset --provider {self.provider_uuid} {self.consumer}"
