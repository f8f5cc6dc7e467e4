"""Whether a provider can serve a request now, and if not, why. No I/O.

The bind, the publisher, the API's capacity and the `explain` command all take their answers from here.
"""

from collections.abc import Sequence, Set
from enum import StrEnum, auto
from typing import Final, NamedTuple, Protocol

from cyborg.objects import profiles
from cyborg.objects.bitstreams import Bitstream
from cyborg.objects.errors import quoted
from cyborg.objects.reports import NEVER_CLEANED, ImageReport
from cyborg.objects.rules.supply import Supply
from cyborg.objects.states import DeviceStatus, HandleState


class Reason(StrEnum):
    """Where several apply, the first is given."""

    WRONG_TRAITS = auto()
    WRONG_IMAGE = auto()
    WRONG_AMOUNT = auto()
    SECOND_FUNCTION = auto()
    DISABLED = auto()
    SILENT = auto()
    UNHEALTHY = auto()
    PRIVATE_IMAGE = auto()
    CLEANING = auto()
    QUARANTINED = auto()
    FULL = auto()
    TOO_FAR = auto()


# The reasons that keep all of a provider from everybody, whatever is free.
OBSTACLES: Final = (Reason.DISABLED, Reason.SILENT, Reason.UNHEALTHY, Reason.PRIVATE_IMAGE)
ONLY_WITH_SET: Final = "it is a switch of a fabric, and goes only with that fabric's cards"
NO_SET_OF_ONE: Final = "it is on a fabric and in no pool, and no linked set of it alone is known"
VGPU_CLASH: Final = "Nova offers VGPU too"
# The `disabled_reason` of a device that only its host's drain disables. Release 19 keeps such a device off
# offer like any disabled one, and its own `disable` replaces this reason, so no undrain lifts that.
HOST_DRAINED: Final = "its host is drained"


class Concern(StrEnum):
    """Why a device needs an operator's attention. Several can apply, and each has its own way back."""

    DRAINED = auto()
    DISABLED = auto()
    SILENT = auto()
    MISSING = auto()
    UNHEALTHY = auto()
    QUARANTINED = auto()
    AWAITS_FIRST_CLEAN = auto()


class Refusal(NamedTuple):
    reason: Reason
    # For people.
    detail: str


class Wanted(NamedTuple):
    """What a group asks of one provider, beside its class and traits."""

    amount: int
    # If it names an image: those that the name may stand for.
    images: Sequence[Bitstream] = ()
    # Each unit together with its card's second function.
    is_pair: bool = False
    # For a slice: which of its size's shapes.
    compute: int | None = None

    @property
    def image_uuids(self) -> frozenset[str]:
        return frozenset(one.uuid for one in self.images)


class DeviceCondition(Protocol):
    """All of a device's record, beside its handles, that decides whether it is available."""

    @property
    def status(self) -> DeviceStatus: ...
    @property
    def missing(self) -> bool: ...
    @property
    def problem(self) -> str | None: ...
    @property
    def prepare_error(self) -> str | None: ...
    @property
    def nova_problem(self) -> str | None: ...
    @property
    def class_advice(self) -> str | None: ...
    @property
    def nova_vgpu_provider(self) -> str | None: ...
    @property
    def image(self) -> ImageReport | None: ...
    @property
    def is_fabric_switch(self) -> bool: ...
    @property
    def linked_sets(self) -> Sequence[Sequence[str]] | None: ...


class OperatedDevice(DeviceCondition, Protocol):
    @property
    def disabled_reason(self) -> str | None: ...


def is_disabled_itself(device: OperatedDevice) -> bool:
    """And not only through its host's drain."""
    return device.status is not DeviceStatus.ENABLED and device.disabled_reason != HOST_DRAINED


def concerns_of(
    device: OperatedDevice,
    *,
    drain_reason: str | None,
    is_silent: bool,
    is_quarantined: bool,
    handle_error: str | None,
    why_unusable: str | None,
) -> dict[Concern, str | None]:
    """All that keeps a device, or a part of it, off offer. Each has its detail, if there is one."""
    found: dict[Concern, str | None] = {}
    if drain_reason is not None:
        found[Concern.DRAINED] = drain_reason or None
    if is_disabled_itself(device):
        found[Concern.DISABLED] = device.disabled_reason
    if is_silent:
        found[Concern.SILENT] = "its agent is down"
    is_new = handle_error == NEVER_CLEANED
    work_error = None if is_quarantined or is_new else handle_error
    if device.missing:
        found[Concern.MISSING] = None
    elif fault := fault_of(device) or vgpu_clash_of(device) or work_error or why_unusable:
        found[Concern.UNHEALTHY] = fault
    if is_new:
        found[Concern.AWAITS_FIRST_CLEAN] = None
    elif is_quarantined:
        found[Concern.QUARANTINED] = handle_error
    return found


def fault_of(device: DeviceCondition) -> str | None:
    if device.missing:
        return "it is missing from its host"
    return device.problem or device.prepare_error or device.nova_problem


def vgpu_clash_of(device: DeviceCondition) -> str | None:
    if not (device.class_advice and device.nova_vgpu_provider):
        return None
    return (
        f"{VGPU_CLASH}, on {device.nova_vgpu_provider}, and would confuse the two. "
        f"To offer this card under another class, {device.class_advice}"
    )


def why_wrong_traits(group: profiles.Group, traits: Set[str]) -> Refusal | None:
    if lacking := profiles.traits(group, "required") - traits:
        return Refusal(Reason.WRONG_TRAITS, f"without the required trait {' and '.join(sorted(lacking))}")
    if unwanted := profiles.traits(group, "forbidden") & traits:
        return Refusal(Reason.WRONG_TRAITS, f"with the forbidden trait {' and '.join(sorted(unwanted))}")
    return None


def best_image(
    device: DeviceCondition, images: Sequence[Bitstream], loaded_uuid: str | None
) -> Bitstream | None:
    """The image whose properties fit the device best. The agent checks the image's own header as well."""
    takes = set(device.image.fits if device.image else ())
    matching = [one for one in images if takes.intersection(one.fits)]
    candidates = matching or [one for one in images if not (one.fits and takes)]
    return max(
        candidates, key=lambda one: (len(takes.intersection(one.fits)), one.uuid == loaded_uuid), default=None
    )


def why_wrong_image(
    device: DeviceCondition, images: Sequence[Bitstream], loaded_uuid: str | None
) -> Refusal | None:
    """Why a tenant cannot have any of these on the device. An image that is loaded needs no overwriting."""
    if device.image is None:
        return Refusal(Reason.WRONG_IMAGE, "it cannot be programmed")
    if (image := best_image(device, images, loaded_uuid)) is None:
        return Refusal(
            Reason.WRONG_IMAGE,
            f"the image {images[0].uuid} is for another card: it fits {quoted(', '.join(images[0].fits))}, "
            f"and this one takes {', '.join(sorted(device.image.fits))}",
        )
    if not (image.public or device.image.default_bitstream or image.uuid == loaded_uuid):
        return Refusal(
            Reason.WRONG_IMAGE,
            f"the image {image.uuid} is not public, and the card has no default_bitstream "
            "to overwrite it with afterwards",
        )
    return None


def why_no_pair(supply: Supply) -> Refusal | None:
    if supply.has_companion and not supply.is_companion_usable:
        return Refusal(
            Reason.SECOND_FUNCTION,
            f"the trait {profiles.TWO_FUNCTION_TRAIT} asks for both of a card's functions, and the second is "
            f"withheld; for the first alone, require {profiles.ONE_FUNCTION_TRAIT} instead",
        )
    return None


def why_unbindable(device: DeviceCondition, *, is_silent: bool = False) -> Refusal | None:
    """A private image refuses no bind: its release may be under way, and the agent knows whose it is."""
    if device.status is not DeviceStatus.ENABLED:
        return Refusal(Reason.DISABLED, "it is disabled, or its host is drained")
    if is_silent:
        return Refusal(Reason.SILENT, "its agent is down")
    fault = fault_of(device) or vgpu_clash_of(device)
    return Refusal(Reason.UNHEALTHY, fault) if fault else None


def why_withdrawn(
    device: DeviceCondition, supply: Supply, *, is_silent: bool, is_in_pool: bool = False
) -> Refusal | None:
    """One of the OBSTACLES."""
    if device.is_fabric_switch and not is_in_pool:
        return Refusal(Reason.UNHEALTHY, ONLY_WITH_SET)
    if refusal := why_unbindable(device, is_silent=is_silent):
        return refusal
    if not supply.has_usable_handle:
        return Refusal(Reason.UNHEALTHY, "it has no usable handle")
    if not (is_in_pool or device.linked_sets is None or 1 in map(len, device.linked_sets)):
        return Refusal(Reason.UNHEALTHY, NO_SET_OF_ONE)
    if device.image and device.image.is_private:
        return Refusal(Reason.PRIVATE_IMAGE, "it runs a tenant's own image")
    return None


def why_unavailable(
    device: DeviceCondition, supply: Supply, wanted: Wanted, *, loaded_uuid: str | None, is_silent: bool
) -> Refusal | None:
    """Why a provider with the right traits cannot give that now."""
    # A card that has no second function gives two of its units instead.
    amount = wanted.amount * (2 if wanted.is_pair and not supply.has_companion else 1)
    if wanted.images and (refusal := why_wrong_image(device, wanted.images, loaded_uuid)):
        return refusal
    # Nothing is known of the sizes of a device that shows none.
    if supply.has_usable_handle and supply.total and (never := supply.why_never(amount, wanted.compute)):
        return Refusal(Reason.WRONG_AMOUNT, never)
    if wanted.is_pair and supply.has_usable_handle and (refusal := why_no_pair(supply)):
        return refusal
    if refusal := why_withdrawn(device, supply, is_silent=is_silent):
        return refusal
    if supply.fits(amount, wanted.compute):
        return None
    if supply.after_freeing(HandleState.RECLAIMING).fits(amount, wanted.compute):
        return Refusal(Reason.CLEANING, "it is being cleaned")
    if supply.after_freeing(HandleState.RECLAIMING, HandleState.QUARANTINED).fits(amount, wanted.compute):
        return Refusal(Reason.QUARANTINED, "it waits for an operator's clean")
    return Refusal(Reason.FULL, "others hold too much of it")
