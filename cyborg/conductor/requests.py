"""Creating and deleting accelerator requests."""

import time
from collections.abc import Iterable, Sequence

import sqlalchemy as sa

from cyborg.conductor import lifecycle
from cyborg.conductor.store import Change
from cyborg.db.engine import changed_rows
from cyborg.db.models import Profile, Project, Request
from cyborg.db.tenancy import of_instance, visible_to
from cyborg.objects import profiles
from cyborg.objects.commands import (
    Caller,
    CreatedRequests,
    CreateRequests,
    Deleted,
    DeleteRequests,
    NewRequest,
)
from cyborg.objects.errors import Conflict, Forbidden, NotFound, shown
from cyborg.objects.names import new_uuid
from cyborg.objects.states import UNBOUND_STATES, RequestState

_MAX_DELAY = 300


def create(change: Change, command: CreateRequests) -> CreatedRequests:
    project_id = command.caller.project_id
    _lock_project(change, project_id)
    count_unbound = sa.select(sa.func.count()).where(
        Request.project_id == project_id, Request.state.in_(UNBOUND_STATES)
    )
    query = sa.select(Profile, count_unbound.scalar_subquery()).where(Profile.name == command.profile_name)
    if (found := change.session.execute(query).first()) is None:
        raise NotFound(f"There is no device profile named {shown(command.profile_name)}.")
    profile, unbound = found
    rows = _rows_for(change, profile, project_id)
    if unbound + len(rows) > (limit := change.options.max_unbound_requests):
        raise Forbidden(
            f"A project may have at most {limit} unbound requests. This one has {unbound}, "
            f"and the profile asks for {len(rows)}."
        )
    if rows:
        change.session.execute(sa.insert(Request), rows)
    created = [NewRequest(uuid=str(row["uuid"]), group_index=int(str(row["group_index"]))) for row in rows]
    return CreatedRequests(requests=created, created_at=change.now.isoformat())


def _lock_project(change: Change, project_id: str) -> None:
    bump = sa.update(Project).where(Project.id == project_id).values(generation=Project.generation + 1)
    if not changed_rows(change.session, bump):
        change.session.add(Project(id=project_id, generation=0))


def _rows_for(change: Change, profile: Profile, project_id: str) -> list[dict[str, object]]:
    return [
        {
            "uuid": new_uuid(),
            "created_at": change.now,
            "project_id": project_id,
            "state": RequestState.INITIAL,
            "profile_id": profile.id,
            "profile_name": profile.name,
            "group_index": demand.group_index,
            "group": profile.groups[demand.group_index],
            "resource_class": demand.resource_class,
            "amount": demand.amount,
            "deadline": change.after(change.options.request_expiry),
            "generation": 1,
        }
        for demand in profiles.demands(profile.groups)
        for _ in range(demand.count)
    ]


def delete(change: Change, command: DeleteRequests) -> Deleted:
    """Delete those that exist: Nova takes a 404 to mean that the others are gone."""
    check_is_recent(command.caller)
    if command.instance_uuid is not None:
        chosen = of_instance(command.caller, command.instance_uuid)
    else:
        chosen = Request.uuid.in_(command.uuids) & visible_to(command.caller)
    requests: Sequence[Request] = change.session.scalars(sa.select(Request).where(chosen)).all()
    check_may_release(command.caller, requests)
    change.lock(request.device_id for request in requests)
    lifecycle.delete(change, requests)
    found = {request.uuid for request in requests}
    return Deleted(not_found=[uuid for uuid in command.uuids if uuid not in found])


def check_is_recent(caller: Caller) -> None:
    """A release that a frozen conductor kept must not hit the server's next bind."""
    if time.time() - caller.asked_at > _MAX_DELAY:
        raise Conflict(
            f"The call is over {_MAX_DELAY} s old, or the API's and the conductor's clocks differ."
        )


def check_may_release(caller: Caller, requests: Iterable[Request]) -> None:
    """No policy file can waive this: a tenant could otherwise free a device under its running server."""
    for request in requests:
        if request.instance_uuid is None or caller.has_service_token:
            continue
        if request.by_nova or not caller.may_bind:
            raise Forbidden(f"Request {request.uuid} is bound, so releasing it requires a service token.")
