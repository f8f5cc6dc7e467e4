"""Which image a device gets, and whom that disturbs."""

from collections.abc import Sequence

import sqlalchemy as sa

from cyborg.conductor import prepared
from cyborg.conductor.transaction import Transaction
from cyborg.db.models import Deployable, Device, Operation, Request
from cyborg.objects import profiles
from cyborg.objects.bitstreams import Bitstream
from cyborg.objects.commands import ImageChoice
from cyborg.objects.errors import Invalid, quoted
from cyborg.objects.states import OperationState


class NotLookedUp(Exception):
    """Ends the transaction: only the API has the caller's token, to look an image up with."""

    def __init__(self, key: str, value: str) -> None:
        self.choice = ImageChoice(key=key, value=value, bitstreams=[])


def for_request(
    request: Request, given: Sequence[ImageChoice], deployable: Deployable, device: Device
) -> Bitstream | None:
    if (wanted := profiles.image(request.group)) is None:
        return None
    if device.image is None:
        raise Invalid(f"Request {request.uuid} has {wanted[0]}, but {deployable.name} cannot be programmed.")
    if (choice := next((one for one in given if (one.key, one.value) == wanted), None)) is None:
        raise NotLookedUp(*wanted)
    bitstream = fitting(
        sorted(choice.bitstreams, key=lambda one: one.uuid != deployable.bitstream_id), device
    )
    if not (bitstream.public or device.image.default_bitstream or bitstream.uuid == deployable.bitstream_id):
        raise Invalid(
            f"The image {bitstream.uuid} is not public, and {deployable.name} has no default_bitstream "
            "to overwrite it with afterwards."
        )
    return bitstream


def fitting(bitstreams: Sequence[Bitstream], device: Device) -> Bitstream:
    """By their properties. The agent goes by the image's own header."""
    takes = set(device.image.fits if device.image else ())
    matching = [one for one in bitstreams if takes.intersection(one.fits)]
    if candidates := matching or [one for one in bitstreams if not (one.fits and takes)]:
        return max(candidates, key=lambda one: len(takes.intersection(one.fits)))
    first = bitstreams[0]
    raise Invalid(
        f"The image {first.uuid} is for another card: it fits {quoted(', '.join(first.fits))}, "
        f"and device {device.uuid} takes {', '.join(sorted(takes))}."
    )


def disturbed_by(transaction: Transaction, device_uuid: str) -> list[int]:
    """The ids of the other devices that programming this one interrupts."""
    query = sa.select(Device.host_id, Device.image).where(Device.uuid == device_uuid)
    if (found := transaction.session.execute(query).first()) is None or found.image is None:
        return []
    is_near = (Device.host_id == found.host_id) & Device.address.in_(found.image.disturbs)
    return list(transaction.session.scalars(sa.select(Device.id).where(is_near)))


def is_about_to_be_disturbed(transaction: Transaction, device: Device) -> bool:
    """Only decides the order of work: the agent keeps programming away from holders by itself."""
    work = transaction.session.execute(prepared.IMAGES_UNDER_WAY, {"host": device.host_id})
    return any(
        bitstream and image and (device_id == device.id or device.address in image.disturbs)
        for device_id, image, bitstream in work
    )


def held_back(transaction: Transaction, host_id: int) -> Sequence[str]:
    """The targets that may have waited for a programming to end."""
    is_waiting = (Operation.host_id == host_id) & (Operation.state == OperationState.QUEUED)
    return transaction.session.scalars(sa.select(Operation.target).where(is_waiting)).all()
