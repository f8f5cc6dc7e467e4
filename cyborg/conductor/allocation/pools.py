"""Binding requests to the provider of a pool. The caller holds the locks of all its cards."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence, Set
from itertools import groupby, islice

import sqlalchemy as sa

from cyborg.conductor.allocation import images
from cyborg.conductor.allocation.binding import Binds, CardBinds
from cyborg.conductor.transaction import Transaction
from cyborg.db import supply
from cyborg.db.models import Deployable, Request
from cyborg.objects import profiles
from cyborg.objects.commands import Bind, ImageChoice, PatchRequests
from cyborg.objects.errors import CyborgError, Invalid, NoFreeHandle, ProviderUnavailable
from cyborg.objects.ids import DeployableId, DeviceId
from cyborg.objects.rules import availability
from cyborg.objects.rules.availability import Reason, Refusal, Wanted
from cyborg.objects.rules.pools import Member, PoolSupply, choose_apart
from cyborg.objects.rules.topology import Ask
from cyborg.objects.states import HandleState, RequestState

_Unit = Sequence[tuple[Request, Bind]]
_MISFITS = (Reason.WRONG_IMAGE, Reason.WRONG_AMOUNT, Reason.SECOND_FUNCTION)


class PoolBinds(Binds):
    def __init__(
        self,
        transaction: Transaction,
        command: PatchRequests,
        binds: Sequence[tuple[Request, Bind]],
        servers: Collection[str],
        pool_id: DeployableId,
        locked: Collection[DeviceId],
    ) -> None:
        """A card that has joined the pool since the `locked` devices were read is left out."""
        super().__init__(transaction, command, binds, servers)
        self._deployable = transaction.deployable(pool_id)
        self.host = transaction.host_of(transaction.device(self._deployable.device_id))
        self._is_member = (Deployable.pool_id == pool_id) & Deployable.device_id.in_(locked)
        self._others_traits: Set[str] = frozenset()
        self.reload()

    def reload(self) -> None:
        transaction = self._transaction
        self._parts = supply.parts(transaction.session, [self._is_member], transaction.now, in_detail=True)

    def check_available(self, traits_in_placement: Set[str]) -> None:
        self._check_traits(traits_in_placement)
        self._others_traits = {*self._deployable.traits, *traits_in_placement}.difference(
            *(one.row.traits for one in self._parts if self._has_room(one))
        )

    def image_to_look_up(self) -> ImageChoice | None:
        can_be_programmed = any(one.row.image for one in self._parts)
        return images.not_looked_up(self.requests, self._command.images, self._deployable, can_be_programmed)

    def survey(self) -> PoolSupply:
        suitable = (one for one in self._parts if one.row.is_fabric_switch or self._has_the_traits(one))
        is_silent = not self.host.is_alive(self._transaction.now)
        pool = supply.pool_supply(self._deployable.resource_class, suitable, is_silent=is_silent)
        for request in self.requests:
            choice = images.looked_up(request, self._command.images)
            wanted = Wanted(1, choice.bitstreams if choice else (), profiles.asks_for_pairs(request.group))
            if (able := pool.able_to_give(wanted)).total == 0 and (refusal := pool.why_unavailable(wanted)):
                raise self._refused(refusal, len(self.requests))
            pool = able
        self._units = list(self._split(pool))
        if (refusal := pool.why_no_room(len(self._units))) and refusal.reason is not Reason.CLEANING:
            raise self._refused(refusal, len(self._units))
        self._apart = self._keep_images_apart(pool)
        self._pool = pool if self._apart else self._without_disturbing(pool, self._units)
        return self._pool

    def ask(self, *freed: HandleState) -> Ask:
        if not (apart := self._apart):
            return self._pool.ask(len(self._units), self.affinity, *freed)
        cards = (one for one in self._pool.members if one.key in apart)
        chosen = [one.candidate(apart[one.key], apart[one.key]) for one in cards]
        return Ask(len(self._units), chosen, None, self.affinity)

    def bind_picks(self, picks: Counter[int]) -> None:
        units = iter(self._units)
        for key, count in (self._apart or picks).items():
            self._bind_card(key, [pair for unit in islice(units, count) for pair in unit])
        if self._pool.is_linked:
            members = self._pool.set_of(picks)
            for switch in (one for one in members if one.device.is_fabric_switch):
                self._bind_switch(switch.key)

    def linked_addresses(self, picks: Counter[int]) -> list[str]:
        return sorted(one.device.last_address for one in self._pool.set_of(picks))

    def _has_room(self, card: supply.Part) -> bool:
        return not card.row.is_fabric_switch and card.supply.free > 0

    def _has_the_traits(self, card: supply.Part) -> bool:
        """A card that is held is not chosen anyway. One that is being cleaned may get the pool's back."""
        has_room = self._has_room(card)
        traits = {*card.row.traits, *self._others_traits, *(() if has_room else self._deployable.traits)}
        is_wrong = any(availability.why_wrong_traits(one.group, traits) for one in self.requests)
        return not (is_wrong and (has_room or card.supply.cleaning))

    def _keep_images_apart(self, pool: PoolSupply) -> dict[int, int]:
        """The units of each card, in the order of `_units`. Empty unless two images could meet on a card."""
        by_image = defaultdict[frozenset[str], list[_Unit]](list)
        for unit in self._units:
            choice = images.looked_up(unit[0][0], self._command.images)
            by_image[Wanted(1, choice.bitstreams if choice else ()).image_uuids].append(unit)
        with_any_image, of_images = by_image.pop(frozenset(), []), list(by_image.values())
        if len(of_images) < 2 or not any(one.supply.total > 1 or len(one.reach) > 1 for one in pool.members):
            return {}
        min(of_images, key=len).extend(with_any_image)
        if (
            picks := choose_apart([(self._without_disturbing(pool, one), len(one)) for one in of_images])
        ) is None:
            raise NoFreeHandle(f"{self.name} has too few free cards to keep {len(of_images)} images apart.")
        self._units = [unit for of_image in of_images for unit in of_image]
        return {key: count for own in picks for key, count in own.items()}

    def _without_disturbing(self, pool: PoolSupply, units: Sequence[_Unit]) -> PoolSupply:
        """The cards that need no image loaded beside a holder, which an agent refuses to do.

        If those are too few, all of them, since only the agent knows whether a card needs the image.
        """
        cards = (one for one in pool.members if not self._would_disturb(one, units))
        undisturbing = PoolSupply(cards, is_silent=not self.host.is_alive(self._transaction.now))
        return undisturbing if undisturbing.fits(len(units), HandleState.RECLAIMING) else pool

    def _would_disturb(self, card: Member, units: Sequence[_Unit]) -> bool:
        """Whether an image would have to be loaded on it, while it or a neighbour on its card is held."""
        if card.device.image is None:
            return False
        choices = filter(None, (images.looked_up(one[0][0], self._command.images) for one in units))
        best = (availability.best_image(card.device, one.bitstreams, card.loaded_uuid) for one in choices)
        held = {one.row.last_address for one in self._parts if one.supply.held}
        is_beside_holder = not held.isdisjoint(card.reach)
        return is_beside_holder and any(one and one.uuid != card.loaded_uuid for one in best)

    def _split(self, pool: PoolSupply) -> Iterator[_Unit]:
        """The two requests for a card's two functions stay together."""
        for _, of_group in groupby(
            sorted(self._binds, key=lambda pair: pair[0].id), lambda pair: pair[0].group
        ):
            binds = list(of_group)
            is_pair = profiles.asks_for_pairs(binds[0][0].group)
            size = 2 if is_pair and pool.units_for(Wanted(1, is_pair=True)) == 1 else 1
            yield from (binds[start : start + size] for start in range(0, len(binds), size))

    def _bind_card(self, key: int, binds: _Unit) -> None:
        CardBinds(self._transaction, self._command, binds, self._servers, DeployableId(key)).bind()

    def _bind_switch(self, key: int) -> None:
        """No profile can know how many switches a board has. Nova attaches all that a server's list holds."""
        first, bind = self._binds[0]
        switch = Request(
            state=RequestState.INITIAL,
            profile_id=first.profile_id,
            profile_name=first.profile_name,
            group_index=first.group_index,
            group={},
            resource_class=self._transaction.session.scalar(
                sa.select(Deployable.resource_class).where(Deployable.id == key)
            ),
            amount=0,
            set_uuid=first.set_uuid,
            set_addresses=first.set_addresses,
            addition_uuid=first.addition_uuid,
            change=first.change,
            change_consumer=first.change_consumer,
            change_provider=first.change_provider,
        )
        self._transaction.insert(switch)
        self.requests.append(switch)
        self._bind_card(key, [(switch, bind)])

    def _refused(self, refusal: Refusal, units: int) -> CyborgError:
        if refusal.reason in _MISFITS:
            kind: type[CyborgError] = Invalid
        else:
            kind = ProviderUnavailable if refusal.reason in availability.OBSTACLES else NoFreeHandle
        return kind(
            f"{self.name} cannot give {units} of {self._deployable.resource_class}: {refusal.detail}."
        )
