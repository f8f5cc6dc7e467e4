"""A device whose parts exclude each other, as a GPU sold whole or in slices. The caller has its lock."""

from collections import defaultdict

import sqlalchemy as sa

from cyborg.conductor import publishing
from cyborg.conductor.transaction import Transaction
from cyborg.db.models import Deployable, Device
from cyborg.objects.states import HandleState

# The states that keep a rival part off offer. The one that is likely to last longest comes first.
_IN_THE_WAY = (HandleState.HELD, HandleState.QUARANTINED, HandleState.RECLAIMING)


def follow(transaction: Transaction, device: Device) -> None:
    """Record on each part the state of the other parts' handles, if that keeps it off offer."""
    states = defaultdict(set)
    for handle, part, *_ in transaction.handles(Device.id == device.id) if device.has_rival_parts else ():
        states[part.id].add(HandleState.HELD if handle.state is HandleState.PREPARING else handle.state)
    parts = sa.select(Deployable).where(Deployable.device_id == device.id, ~Deployable.is_pool)
    for part in transaction.session.scalars(parts).all():
        others = {state for other, own in states.items() if other != part.id for state in own}
        if (state := next((one for one in _IN_THE_WAY if one in others), None)) is not part.rival_state:
            part.rival_state = state
            publishing.republish_supply(transaction, part)
