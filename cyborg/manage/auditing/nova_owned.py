"""What the audit says of devices that Nova owns, and of those that Nova would sell beside us."""

from collections.abc import Iterator, Sequence

from cyborg.conductor.placement.loading import ProviderRecords
from cyborg.conductor.placement.nova_owned.look import Look, handle_of
from cyborg.conductor.placement.nova_owned.provider import NovaProvider, why_absent
from cyborg.db.models import Operation
from cyborg.manage.auditing.comparison import Difference, Kind
from cyborg.objects import nova_owned
from cyborg.objects.states import HandleState
from cyborg.openstack.placement import Placement, Provider


def compare(placement: Placement, records: ProviderRecords, work: Sequence[Operation]) -> list[Difference]:
    """For a device that Nova owns. `work` is its unfinished operations."""
    deployable, found = records.deployable, _differences(placement, records, work)
    return [Difference(deployable.name, deployable.provider_uuid, *one) for one in found]


def _differences(
    placement: Placement, records: ProviderRecords, work: Sequence[Operation]
) -> Iterator[tuple[Kind, str, bool]]:
    if (handle := handle_of(records)) is None or records.device.missing:
        return
    name = nova_owned.provider_name(records.host.hostname, records.device.last_address)
    provider = NovaProvider.read(placement, name)
    if provider is None or provider.why_unprotected:
        problem = provider.why_unprotected if provider else why_absent(name)
        yield Kind.PROVIDER, f"It is not looked after: {problem}.", False
        return
    look = Look(records, handle, work, provider)
    if look.new_holder or (provider.consumer is None and handle.state is HandleState.HELD):
        yield (
            Kind.ALLOCATION,
            f"Nova has given it to {provider.consumer or 'nobody'}; that is not noticed yet.",
            True,
        )
    elif look.reservation_to_write not in (None, provider.is_reserved):
        wrong = "reserved, though it is clean" if provider.is_reserved else "on offer, and must not be"
        yield Kind.INVENTORY, f"Nova's provider {name} is {wrong}.", True


def sold_twice(records: ProviderRecords, tree: Sequence[Provider]) -> list[Difference]:
    """For a device of ours. `tree` has its host's providers."""
    host, device, deployable, *_ = records
    if deployable.is_pool or device.missing:
        return []
    novas_names = (
        nova_owned.provider_name(host.hostname, device.last_address),
        f"{host.hostname}_pci_{device.last_address.replace(':', '_').replace('.', '_')}",
    )
    return [
        Difference(
            deployable.name,
            deployable.provider_uuid,
            Kind.SOLD_TWICE,
            f"Nova offers this card too, as {one.name}, so two servers could be given it. Take it out of "
            'nova.conf, or give it "owner": "nova" in cyborg.conf.',
            False,
        )
        for one in tree
        if one.name in novas_names and one.uuid != deployable.provider_uuid
    ]
