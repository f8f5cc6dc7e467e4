"""Which image a device gets, and whom that disturbs."""

from collections.abc import Iterable, Sequence

import sqlalchemy as sa

from cyborg.conductor.transaction import Transaction
from cyborg.db.models import Deployable, Device, Operation, Request
from cyborg.objects import profiles
from cyborg.objects.bitstreams import Bitstream
from cyborg.objects.commands import ImageChoice
from cyborg.objects.errors import Invalid
from cyborg.objects.ids import DeviceId, HostId
from cyborg.objects.rules import availability
from cyborg.objects.states import CLEANING_ACTIONS, UNFINISHED_STATES, Action, OperationState


def not_looked_up(
    requests: Iterable[Request], given: Sequence[ImageChoice], deployable: Deployable, can_be_programmed: bool
) -> ImageChoice | None:
    """The first image that the requests ask for, and that is not among those given."""
    for request in requests:
        if (wanted := profiles.image(request.group)) is None:
            continue
        key, value = wanted
        if not can_be_programmed:
            raise Invalid(f"Request {request.uuid} has {key}, but {deployable.name} cannot be programmed.")
        if looked_up(request, given) is None:
            return ImageChoice(key=key, value=value, bitstreams=[])
    return None


def looked_up(request: Request, given: Sequence[ImageChoice]) -> ImageChoice | None:
    return next((one for one in given if (one.key, one.value) == profiles.image(request.group)), None)


def for_request(
    request: Request, given: Sequence[ImageChoice], deployable: Deployable, device: Device
) -> Bitstream | None:
    """The image for the request, if it asks for one. That has been looked up, and is among those given."""
    if (choice := looked_up(request, given)) is None:
        return None
    if refusal := availability.why_wrong_image(device, choice.bitstreams, deployable.bitstream_id):
        raise Invalid(f"{deployable.name} cannot serve request {request.uuid}: {refusal.detail}.")
    return availability.best_image(device, choice.bitstreams, deployable.bitstream_id)


def check_fits(bitstream: Bitstream, device: Device) -> None:
    """For an operator's image, which stays, and so need not be public."""
    if refusal := availability.why_wrong_image(device, [bitstream], bitstream.uuid):
        raise Invalid(f"Device {device.uuid} cannot be programmed: {refusal.detail}.")


def disturbed_by(transaction: Transaction, device_uuid: str) -> list[DeviceId]:
    """The ids of the other devices that programming this one interrupts."""
    query = sa.select(Device.host_id, Device.image).where(Device.uuid == device_uuid)
    if (found := transaction.session.execute(query).first()) is None or found.image is None:
        return []
    is_near = (Device.host_id == found.host_id) & Device.address.in_(found.image.disturbs)
    return list(transaction.session.scalars(sa.select(Device.id).where(is_near)))


def is_about_to_be_disturbed(transaction: Transaction, device: Device) -> bool:
    """Only decides the order of work: the agent keeps programming away from holders by itself."""
    work = transaction.session.execute(
        sa.select(Device.id, Device.image, Operation.bitstream)
        .join(Operation, Operation.device_id == Device.id)
        .where(Operation.host_id == device.host_id, Operation.state.in_(UNFINISHED_STATES))
    )
    return any(
        bitstream and image and (device_id == device.id or device.address in image.disturbs)
        for device_id, image, bitstream in work
    )


def has_images(device: Device) -> bool:
    """An FPGA on VFIO may show only later that it can be programmed."""
    return device.image is not None or device.type == "FPGA"


def waits_for_restores(transaction: Transaction, operation: Operation, device: Device) -> bool:
    """An agent that has lost its state knows of the holders that an image would disturb only from those."""
    if not (has_images(device) and (operation.bitstream or operation.action in CLEANING_ACTIONS)):
        return False
    is_near = Device.address.in_([device.address, *device.image.disturbs]) if device.image else sa.true()
    restores = (
        sa.select(Operation.id)
        .join(Device, Device.id == Operation.device_id)
        .where(Operation.host_id == device.host_id, Operation.state.in_(UNFINISHED_STATES))
        .where(Operation.action == Action.RESTORE, Operation.target != operation.target)
        .where(is_near, ~Device.missing)
    )
    return transaction.session.scalar(restores.limit(1)) is not None


def held_back(transaction: Transaction, host_id: HostId) -> Sequence[str]:
    """The targets that may have waited for a programming to end, or for the rest of a linked set."""
    is_waiting = (Operation.host_id == host_id) & (Operation.state == OperationState.QUEUED)
    return transaction.session.scalars(sa.select(Operation.target).where(is_waiting)).all()
