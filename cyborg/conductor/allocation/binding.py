"""Binding requests to one provider. The caller holds its device's lock."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Sequence, Set

import sqlalchemy as sa

from cyborg.conductor import takeover
from cyborg.conductor.allocation import images, transitions, waiting
from cyborg.conductor.allocation.amounts import AmountAllocator
from cyborg.conductor.transaction import LocatedHandle, Transaction, unless_retired
from cyborg.db.models import Deployable, Device, Handle, Host, Request
from cyborg.objects import names, profiles
from cyborg.objects.commands import Bind, ImageChoice, PatchRequests
from cyborg.objects.errors import Invalid, NoFreeHandle, ProviderUnavailable, quoted
from cyborg.objects.ids import DeployableId
from cyborg.objects.rules import availability, topology
from cyborg.objects.rules.pools import Member, PoolSupply
from cyborg.objects.rules.topology import Ask
from cyborg.objects.states import HandleState, RequestEvent

_NEEDS_NOVA_34 = (
    f"need Nova 34, and the host's root provider has not shown its trait {names.NOVA_TRAIT}; "
    "[conductor] nova_attach_types overrides this"
)
_COULD_SERVE = Handle.state.in_((HandleState.FREE, HandleState.RECLAIMING)) & Handle.is_usable
# A companion comes first, and then the best handles. A provider with none gives one row without a handle.
_CANDIDATES = (
    sa.select(Deployable, Device, Host, Handle)
    .select_from(Deployable)
    .join(Device)
    .join(Host)
    .outerjoin(Handle, (Handle.deployable_id == Deployable.id) & (_COULD_SERVE | Handle.companion))
    .where(Deployable.id == sa.bindparam("deployable"))
    .order_by(~Handle.companion, Handle.state != HandleState.FREE, Handle.id)
    .limit(sa.bindparam("limit"))
)


class Binds(ABC):
    """The binds of a PATCH that name one provider, for one consumer. Only `bind_picks` changes anything."""

    host: Host
    _deployable: Deployable

    def __init__(
        self,
        transaction: Transaction,
        command: PatchRequests,
        binds: Sequence[tuple[Request, Bind]],
        servers: Collection[str],
    ) -> None:
        """`servers` are those of the consumers that are Nova's."""
        self._transaction = transaction
        self._command = command
        self._binds = binds
        self.requests = [request for request, _ in binds]
        self._servers = servers
        self.uuid = binds[0][1].provider_uuid
        self.affinity = topology.strictest(profiles.affinity(request.group) for request in self.requests)

    @property
    def name(self) -> str:
        return self._deployable.name

    @property
    def resource_class(self) -> str:
        return self._deployable.resource_class

    @abstractmethod
    def reload(self) -> None: ...

    @abstractmethod
    def check_available(self, traits_in_placement: Set[str]) -> None: ...

    @abstractmethod
    def image_to_look_up(self) -> ImageChoice | None:
        """Only the API has the caller's token, to look an image up with."""

    @abstractmethod
    def survey(self) -> PoolSupply | None:
        """The cards that may serve, before `ask`. None if they have no place on the PCI bus."""

    @abstractmethod
    def ask(self, *freed: HandleState) -> Ask:
        """As if the handles in those states were free."""

    @abstractmethod
    def linked_addresses(self, picks: Counter[int]) -> list[str]: ...

    @abstractmethod
    def bind_picks(self, picks: Counter[int]) -> None: ...

    def check_host_and_class(self) -> None:
        for request, bind in self._binds:
            if bind.hostname not in (self.host.name, *self.host.provider_names):
                raise Invalid(f"Provider {self.uuid} is not on the host {quoted(bind.hostname)}.")
            if request.resource_class != self._deployable.resource_class:
                raise Invalid(
                    f"Request {request.uuid} is for {request.resource_class}, "
                    f"but provider {self.uuid} offers {self._deployable.resource_class}."
                )

    def lacks_a_required_trait(self) -> bool:
        traits = set(self._deployable.traits)
        return any(profiles.traits(request.group, "required") - traits for request in self.requests)

    def _check_traits(self, traits_in_placement: Set[str]) -> None:
        traits = {*self._deployable.traits, *traits_in_placement}
        for request in self.requests:
            if refusal := availability.why_wrong_traits(request.group, traits):
                raise Invalid(f"Request {request.uuid} cannot use a provider {refusal.detail}.")


class CardBinds(Binds):
    """To a deployable that has the handles itself."""

    def __init__(
        self,
        transaction: Transaction,
        command: PatchRequests,
        binds: Sequence[tuple[Request, Bind]],
        servers: Collection[str],
        deployable_id: DeployableId,
    ) -> None:
        super().__init__(transaction, command, binds, servers)
        self._id = deployable_id
        self.reload()

    def reload(self, *, spare: int = 0) -> None:
        """Read only as many handles as are needed, so that a bind costs the same on any card."""
        wanted = {"deployable": self._id, "limit": len(self._binds) + spare + 1}
        rows = self._transaction.session.execute(_CANDIDATES, wanted).all()
        self._deployable, self._device, self.host, _ = unless_retired(next(iter(rows), None))
        self._candidates = [handle for *_, handle in rows if handle is not None]

    def check_available(self, traits_in_placement: Set[str]) -> None:
        if self._deployable.pool_id is not None:
            pool = self._transaction.deployable(self._deployable.pool_id)
            raise ProviderUnavailable(f"{self.name} is now offered by the provider {pool.name}.")
        if self._device.is_fabric_switch:
            raise Invalid(f"{self.name} is not on offer: {availability.ONLY_WITH_SET}.")
        self._check_traits(traits_in_placement)
        self._check_on_offer(is_silent=False)

    def image_to_look_up(self) -> ImageChoice | None:
        can_be_programmed = self._device.image is not None
        return images.not_looked_up(self.requests, self._command.images, self._deployable, can_be_programmed)

    def survey(self) -> PoolSupply | None:
        device = self._device
        if device.linked_sets is not None and [device.last_address] not in device.linked_sets:
            raise ProviderUnavailable(f"{self.name} is not on offer: {availability.NO_SET_OF_ONE}.")
        if device.linked_sets is not None and self.requests[1:]:
            raise Invalid(
                f"{self.name} is on a fabric and in no pool, so it serves at most one request of a consumer."
            )
        if device.pcie_path is None and self.affinity:
            raise Invalid(f"{self.name} has no known place on the PCI bus, which accel:affinity needs.")
        self._member = Member(self._id, device, self._deployable.supply(self._candidates))
        return None if device.pcie_path is None else PoolSupply([self._member], is_silent=False)

    def ask(self, *freed: HandleState) -> Ask:
        """There is nothing to choose here, but other cards are chosen to be near this one."""
        return topology.fixed(self._member.candidate(len(self.requests), len(self.requests)), self.affinity)

    def linked_addresses(self, picks: Counter[int]) -> list[str]:
        return [self._device.last_address]

    def bind_picks(self, picks: Counter[int]) -> None:
        self.bind()

    def bind(self) -> None:
        if self._deployable.rival_state:
            raise NoFreeHandle(f"{self.name} is not free, since its card is in use in another way.")
        for request in self.requests:
            request.bitstream = images.for_request(
                request, self._command.images, self._deployable, self._device
            )
        if self._deployable.sizing:
            self._bind_amounts()
        else:
            self._bind_units()

    def _bind_units(self) -> None:
        transaction, deployable, needed = self._transaction, self._deployable, len(self._binds)
        handles = self._with_companion()[:needed]
        free = [handle for handle in handles if handle.state is HandleState.FREE]
        if len(free) < needed:
            if ahead := len(waiting.waiters(transaction, deployable.id)):
                self.reload(spare=ahead)
            coming = deployable.supply(self._candidates).after_freeing(HandleState.RECLAIMING)
            if not coming.fits(ahead + needed):
                raise NoFreeHandle(
                    f"{deployable.name} has {len(free)} free handles; the bind needs {needed}."
                )
        for_server = any(bind.instance_uuid in self._servers for _, bind in self._binds)
        for handle in handles:
            self._check_attachable(handle, for_server=for_server)
        for index, (request, bind) in enumerate(self._binds):
            self._start(request, bind)
            if index < len(free):
                transitions.take(
                    transaction, request, LocatedHandle(free[index], deployable, self._device, self.host)
                )

    def _with_companion(self) -> list[Handle]:
        """The handles that may serve these binds. Nobody waits for a pair: its parts come free one by one."""
        if not (self._candidates and self._candidates[0].companion):
            return self._candidates
        companion, *units = self._candidates
        is_pair = len(self._binds) > 1
        if is_pair and (refusal := availability.why_no_pair(self._deployable.supply([companion]))):
            reason = companion.withheld or "The second is missing"
            raise Invalid(f"{self._deployable.name} cannot give two handles: {refusal.detail}. {reason}.")
        if any(one.state is not HandleState.FREE for one in (self._candidates if is_pair else [companion])):
            raise NoFreeHandle(f"{self._deployable.name} is not free.")
        return [*units, companion] if is_pair and units else units

    def _bind_amounts(self) -> None:
        transaction, deployable = self._transaction, self._deployable
        handles = transaction.session.scalars(
            sa.select(Handle).where(Handle.deployable_id == deployable.id)
        ).all()
        supply = deployable.supply(handles)
        for request, bind in self._binds:
            if reason := supply.why_never(request.amount, profiles.compute(request.group)):
                raise Invalid(
                    f"{deployable.name} cannot make {request.amount} of {request.resource_class}: {reason}."
                )
            if likely := AmountAllocator(deployable, handles, once_reclaimed=True).take(request):
                self._check_attachable(likely, for_server=bind.instance_uuid in self._servers)
            self._start(request, bind)
        hopeless = waiting.serve_amounts(transaction, deployable, self._device, self.host)
        for request in self.requests:
            if request in hopeless:
                raise NoFreeHandle(
                    f"{deployable.name} has no room for {request.amount} of {request.resource_class}."
                )

    def _check_on_offer(self, *, is_silent: bool) -> None:
        if refusal := availability.why_unbindable(self._device, is_silent=is_silent):
            raise ProviderUnavailable(f"{self._deployable.name} is not on offer: {refusal.detail}.")

    def _check_attachable(self, handle: Handle, *, for_server: bool) -> None:
        name = self._deployable.name
        self._check_on_offer(is_silent=handle.needs_agent and not self.host.is_alive(self._transaction.now))
        if handle.needs_agent and takeover.is_unknown_to_agent(handle):
            raise ProviderUnavailable(
                f"{name} cannot be prepared: its agent has not reported it since the take-over."
            )
        if not for_server:
            return
        if reason := self._why_nova_would_drop(handle.type):
            raise Invalid(
                f"{name} gives {handle.type} handles, which {reason}. "
                "Nova would start the server without its devices."
            )
        # It is Nova that reads an admin's addition.
        is_read = self._command.caller_reads_managed and self._command.caller.has_service_token
        if not handle.managed and not is_read:
            raise Invalid(
                f"{name} has managed=false, which needs microversion 2.4. "
                "Below that, Nova would take the device from its driver."
            )

    def _why_nova_would_drop(self, handle_type: str) -> str | None:
        listed = self._transaction.options.nova_attach_types
        if listed is None and handle_type == names.MDEV:
            return None if self.host.nova_attaches_mdevs else _NEEDS_NOVA_34
        is_attached = handle_type in (names.ANY_NOVA_ATTACHES if listed is None else listed)
        return None if is_attached else "are not in [conductor] nova_attach_types"

    def _start(self, request: Request, bind: Bind) -> None:
        transitions.move_request(self._transaction, request, RequestEvent.BIND)
        request.hostname = bind.hostname
        request.provider_uuid = bind.provider_uuid
        request.instance_uuid = bind.instance_uuid
        request.project_id = bind.project_id
        request.device_id = self._deployable.device_id
        request.deployable_id = self._deployable.id
        caller = self._command.caller
        request.by_nova = caller.has_service_token
        request.by_tenant = not (caller.is_admin or caller.has_service_role)
        request.of_server = bind.instance_uuid in self._servers
        request.settings = dict(bind.settings)
        request.additive = self._command.additive
        request.deadline = self._transaction.after(self._transaction.options.bind_deadline)
