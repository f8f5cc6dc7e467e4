"""Binding and unbinding. One transaction does the whole PATCH, or none of it."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import sqlalchemy as sa

from cyborg.conductor import prepared
from cyborg.conductor.allocation import images, transitions
from cyborg.conductor.allocation.pools import PoolAllocator
from cyborg.conductor.allocation.requests import check_is_recent, check_may_release
from cyborg.conductor.transaction import LocatedHandle, Transaction, TransactionRunner
from cyborg.db import tenancy
from cyborg.db.models import Deployable, Device, Handle, Host, Request
from cyborg.objects import profiles
from cyborg.objects.commands import Bind, Done, Patched, PatchRequests, RefusedBinds
from cyborg.objects.errors import (
    AlreadyBound,
    Invalid,
    NoFreeHandle,
    NotFound,
    ProviderUnavailable,
    quoted,
)
from cyborg.objects.imported import is_unmatched
from cyborg.objects.states import NEXT_REQUEST_STATE, HandleState, RequestEvent, RequestState
from cyborg.openstack.placement import Gone, Placement


@dataclass(slots=True)
class _Answers:
    """What Placement has said. Most binds need none of it, so it is asked only on demand."""

    providers_of: dict[str, frozenset[str]] = field(default_factory=dict)
    traits_of: dict[str, frozenset[str]] = field(default_factory=dict)


class _AskAboutConsumer(Exception):
    """Ends the transaction, which must not stay open while Placement is called."""


class _AskAboutProvider(Exception):
    """Likewise."""


def patch(transactions: TransactionRunner, placement: Placement, command: PatchRequests) -> Patched:
    answers = _Answers()
    while True:
        try:
            return transactions.run(partial(_patch, command=command, answers=answers))
        except images.NotLookedUp as question:
            return Patched(unresolved=[], wanted_image=question.choice)
        except _AskAboutConsumer as question:
            answers.providers_of[str(question)] = placement.providers_of(str(question))
        except _AskAboutProvider as question:
            try:
                answers.traits_of[str(question)], _ = placement.traits(str(question))
            except Gone:
                answers.traits_of[str(question)] = frozenset()


def record_refusal(transaction: Transaction, command: RefusedBinds) -> Done:
    for consumer, project_id in {(bind.instance_uuid, bind.project_id) for bind in command.binds}:
        transitions.record_failure(transaction, consumer, project_id, command.reason)
        transaction.log(f"A bind for {consumer} was refused: {command.reason}")
    if not command.found_no_room:
        return Done()
    # Placement may be offering what a leaked request holds, and would send the next server here too.
    was_asked = Deployable.provider_uuid.in_({bind.provider_uuid for bind in command.binds})
    is_published = Deployable.audit_due.is_not(None)
    transaction.lock_found(sa.select(Deployable.device_id).where(was_asked))
    for deployable in transaction.session.scalars(sa.select(Deployable).where(was_asked, is_published)):
        transaction.audit_next(deployable)
    return Done()


def _patch(transaction: Transaction, command: PatchRequests, answers: _Answers) -> Patched:
    check_is_recent(command.caller)
    named, earlier, servers = _load(transaction, command)
    abandoned = _abandoned(command, earlier, answers)
    for uuid in (*(bind.request_uuid for bind in command.binds), *command.unbinds):
        if uuid not in named:
            raise NotFound(f"There is no accelerator request {uuid}.")
    unbinds = [named[uuid] for uuid in command.unbinds]
    check_may_release(command.caller, unbinds)
    by_provider: dict[str, list[tuple[Request, Bind]]] = defaultdict(list)
    for bind in command.binds:
        request = named[bind.request_uuid]
        if (request.state, RequestEvent.BIND) not in NEXT_REQUEST_STATE:
            raise AlreadyBound(f"Request {request.uuid} is {request.state}; unbind it first.")
        by_provider[bind.provider_uuid].append((request, bind))

    released = [request.device_id for request in (*unbinds, *abandoned)]
    transaction.lock([*_devices_of(transaction, list(by_provider)), *released])
    transitions.unbind(transaction, unbinds)
    transitions.delete(transaction, abandoned)
    for provider_uuid, binds in by_provider.items():
        _bind_to(transaction, provider_uuid, binds, command, answers, servers)
    unresolved = [uuid for uuid, one in named.items() if one.state is RequestState.BIND_STARTED]
    return Patched(unresolved=unresolved)


def _load(
    transaction: Transaction, command: PatchRequests
) -> tuple[dict[str, Request], list[Request], set[str]]:
    """The requests that the PATCH names, those that stand in its way, and its consumers that are Nova's."""
    uuids = {*(bind.request_uuid for bind in command.binds), *command.unbinds}
    consumers = {bind.instance_uuid for bind in command.binds}
    values = tenancy.values(command.caller, uuids=list(uuids), consumers=list(consumers))
    rows = transaction.session.execute(
        prepared.requests_of_patch(tenancy.kind_of(command.caller)), values
    ).all()
    named = {request.uuid: request for request, was_named in rows if was_named}
    earlier = [one for one, _ in rows if one.instance_uuid in consumers and one.uuid not in command.unbinds]
    servers = (
        consumers
        if command.caller.has_service_token
        else {str(one.instance_uuid) for one in earlier if one.of_server}
    )
    return named, [] if command.additive else earlier, servers


def _abandoned(command: PatchRequests, earlier: Sequence[Request], answers: _Answers) -> Sequence[Request]:
    """Nova leaves requests bound when it reschedules; the server's allocation shows that it has moved on."""
    rebound = {bind.request_uuid for bind in command.binds}
    for request in earlier:
        consumer = str(request.instance_uuid)
        if command.caller.has_service_token and request.of_server and request.uuid not in rebound:
            if consumer not in answers.providers_of:
                raise _AskAboutConsumer(consumer)
            allocated = answers.providers_of[consumer]
            if allocated and request.provider_uuid not in allocated:
                continue
        raise Invalid(
            f"Instance {consumer} already has request {request.uuid}. Bind all of its requests in one call, "
            "or use microversion 2.6 to add to them."
        )
    return earlier


def _devices_of(transaction: Transaction, provider_uuids: Sequence[str]) -> list[int]:
    if not provider_uuids:
        return []
    rows = transaction.session.connection().execute(
        prepared.DEVICES_OF_PROVIDERS, {"providers": provider_uuids}
    )
    devices: Mapping[str, int] = dict(rows.all())
    for uuid in provider_uuids:
        if uuid not in devices:
            raise NotFound(f"No deployable has the resource provider {uuid}.")
    return list(devices.values())


def _bind_to(
    transaction: Transaction,
    provider_uuid: str,
    binds: Sequence[tuple[Request, Bind]],
    command: PatchRequests,
    answers: _Answers,
    servers: Collection[str],
) -> None:
    wanted = {"provider": provider_uuid, "limit": len(binds) + 1}
    rows = transaction.session.execute(prepared.CANDIDATE_SLOTS, wanted).all()
    _, deployable, device, host = rows[0]
    for request, bind in binds:
        _check_fits(request, bind, deployable, host, answers)
    if reason := transitions.why_not_on_offer(device):
        raise ProviderUnavailable(f"{deployable.name} is not on offer: {reason}.")

    for request, _ in binds:
        request.bitstream = images.for_request(request, command.images, deployable, device)
    for_server = any(bind.instance_uuid in servers for _, bind in binds)
    if deployable.pool:
        _bind_amounts(transaction, binds, deployable, device, host, command, servers)
        return
    handles = _with_companion([LocatedHandle(*row) for row in rows if row[0] is not None], binds)[
        : len(binds)
    ]
    free = [located for located in handles if located.handle.state is HandleState.FREE]
    if len(free) < len(binds):
        coming = transitions.count_reclaiming(transaction, deployable.id) - len(
            transitions.waiters(transaction, deployable.id)
        )
        if len(free) + coming < len(binds):
            raise NoFreeHandle(
                f"{deployable.name} has {len(free)} free handles; the bind needs {len(binds)}."
            )
    for located in handles:
        _check_usable(transaction, located, command, for_server=for_server)
    for index, (request, bind) in enumerate(binds):
        _start(transaction, request, bind, deployable, command, servers)
        if index < len(free):
            transitions.take(transaction, request, free[index])


def _with_companion(
    handles: list[LocatedHandle], binds: Sequence[tuple[Request, Bind]]
) -> list[LocatedHandle]:
    """The slots that may serve these binds. Nobody waits for a pair: its parts come free one by one."""
    if not (handles and handles[0].handle.companion):
        return handles
    companion, *units = handles
    is_pair = len(binds) > 1 and len({bind.instance_uuid for _, bind in binds}) == 1
    if is_pair and not companion.handle.is_usable:
        reason = companion.handle.withheld or "its second function is missing"
        raise Invalid(f"{companion.deployable.name} cannot give two handles: {reason}.")
    if any(located.handle.state is not HandleState.FREE for located in (handles if is_pair else [companion])):
        raise NoFreeHandle(f"{companion.deployable.name} is not free.")
    return [*units, companion] if is_pair and units else units


def _bind_amounts(
    transaction: Transaction,
    binds: Sequence[tuple[Request, Bind]],
    deployable: Deployable,
    device: Device,
    host: Host,
    command: PatchRequests,
    servers: Collection[str],
) -> None:
    handles = transaction.session.scalars(
        sa.select(Handle).where(Handle.deployable_id == deployable.id)
    ).all()
    for request, bind in binds:
        allocator = PoolAllocator(deployable, handles, once_reclaimed=True)
        if reason := allocator.why_never(request.amount):
            raise Invalid(
                f"{deployable.name} cannot make {request.amount} of {request.resource_class}: {reason}."
            )
        if likely := allocator.take(request.amount):
            located = LocatedHandle(likely, deployable, device, host)
            _check_usable(transaction, located, command, for_server=bind.instance_uuid in servers)
        _start(transaction, request, bind, deployable, command, servers)
    hopeless = transitions.serve_from_pool(transaction, deployable, device, host)
    if refused := next((request for request, _ in binds if request in hopeless), None):
        raise NoFreeHandle(f"{deployable.name} has no room for {refused.amount} of {refused.resource_class}.")


def _check_fits(request: Request, bind: Bind, deployable: Deployable, host: Host, answers: _Answers) -> None:
    if bind.hostname not in (host.name, *host.provider_names):
        raise Invalid(f"Provider {bind.provider_uuid} is not on the host {quoted(bind.hostname)}.")
    if request.resource_class != deployable.resource_class:
        raise Invalid(
            f"Request {request.uuid} is for {request.resource_class}, "
            f"but provider {bind.provider_uuid} offers {deployable.resource_class}."
        )
    traits = {*deployable.traits, *answers.traits_of.get(bind.provider_uuid, ())}
    if lacking := profiles.traits(request.group, "required") - traits:
        # An operator may have set the trait in Placement itself.
        if bind.provider_uuid not in answers.traits_of:
            raise _AskAboutProvider(bind.provider_uuid)
        raise Invalid(f"Request {request.uuid} requires {min(lacking)}, which its provider lacks.")
    if unwanted := profiles.traits(request.group, "forbidden") & traits:
        raise Invalid(f"Request {request.uuid} forbids {min(unwanted)}, which its provider has.")


def _check_usable(
    transaction: Transaction, located: LocatedHandle, command: PatchRequests, *, for_server: bool
) -> None:
    name = located.deployable.name
    if located.handle.needs_agent and not located.host.is_alive(transaction.now):
        raise ProviderUnavailable(f"{name} cannot be prepared: the agent on {located.host.name} is down.")
    if located.handle.needs_agent and is_unmatched(located.handle.key):
        raise ProviderUnavailable(
            f"{name} cannot be prepared: its agent has not reported it since the take-over."
        )
    if not for_server:
        return
    if located.handle.type not in transaction.options.nova_attach_types:
        raise Invalid(
            f"{name} gives {located.handle.type} handles, which are not in [conductor] nova_attach_types. "
            "Nova would start the server without its devices."
        )
    if not located.handle.managed and not command.caller_reads_managed:
        raise Invalid(
            f"{name} has managed=false, which needs microversion 2.4. "
            "Below that, Nova would take the device from its driver."
        )


def _start(
    transaction: Transaction,
    request: Request,
    bind: Bind,
    deployable: Deployable,
    command: PatchRequests,
    servers: Collection[str],
) -> None:
    transitions.move_request(transaction, request, RequestEvent.BIND)
    request.hostname = bind.hostname
    request.provider_uuid = bind.provider_uuid
    request.instance_uuid = bind.instance_uuid
    request.project_id = bind.project_id
    request.device_id = deployable.device_id
    request.deployable_id = deployable.id
    request.by_nova = command.caller.has_service_token
    request.of_server = bind.instance_uuid in servers
    request.settings = dict(bind.settings)
    request.additive = command.additive
    request.deadline = transaction.after(transaction.options.bind_deadline)
