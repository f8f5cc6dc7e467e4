"""The seam between everyday work and the records that a take-over imported from Cyborg 17.

No other module of the everyday paths knows how such records differ. Matching them to their hosts' reports
is the job of `imported/`, which the service hands to the heartbeats and reports as their `Imports`.
"""

from collections.abc import Sequence
from typing import NamedTuple

from cyborg.conductor.transaction import LocatedHandle
from cyborg.db.models import Deployable, Device, Handle
from cyborg.objects import imported
from cyborg.objects.reports import DeviceIdentity


class AgentsDevice(NamedTuple):
    """A device as its agent knows it."""

    driver: str
    identity: DeviceIdentity


def is_unknown_to_agent(handle: Handle) -> bool:
    """True until a report has shown an imported handle. No task can name it before that."""
    return imported.is_unmatched(handle.key)


def device_of_its_own(located: LocatedHandle) -> AgentsDevice | None:
    """Cyborg 17 may have recorded a VF as a part of its card, where our agent takes it for a device."""
    facts = located.deployable.imported
    if facts is None or facts.part is None:
        return None
    return AgentsDevice(facts.part.driver, DeviceIdentity(address=facts.part.address, ids=facts.part.ids))


def is_made_of_vfs(device: Device) -> bool:
    """True if its deployables are VFs, each of which its agent takes for a device."""
    return device.last_address.endswith(imported.OF_ITS_VFS)


def has_uncertain_ids(device: Device) -> bool:
    """Cyborg 17's rows may have the ids of another function than the one that an agent will report."""
    return device.driver == imported.NO_DRIVER or is_made_of_vfs(device)


def unlisted_traits(deployable: Deployable) -> Sequence[str]:
    """Our driver's traits for an imported deployable, whose attributes stay as Cyborg 17 had them."""
    return (deployable.imported and deployable.imported.traits) or ()
