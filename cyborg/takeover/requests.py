"""The plan for accelerator requests. No I/O."""

from collections.abc import Mapping
from datetime import timedelta

from cyborg.objects import names, profiles
from cyborg.objects.old_rows import OldRequest
from cyborg.objects.states import UNBOUND_STATES, RequestState
from cyborg.takeover.findings import Damage, Findings, Row, label

_RESOURCES = "resources:"
_NO_CLASS = "CUSTOM_UNKNOWN"


def asked_class(request: OldRequest, profile: Row) -> str:
    keys = (key for key in _group(request, profile) or () if key.startswith(_RESOURCES))
    return next(filter(names.is_resource_class, (key.removeprefix(_RESOURCES) for key in keys)), _NO_CLASS)


def plan(
    request: OldRequest,
    profile: Row,
    handle: Row | None,
    deployables: Mapping[int, Row],
    expiry: timedelta,
    findings: Findings,
) -> Row:
    subject, now = label("request", request), findings.now
    if (group := _group(request, profile)) is None:
        text = f"Its profile has no group {request.device_profile_group_id}. It gets an empty one."
        findings.add(Damage.MALFORMED, subject, text)
    deployable = deployables[handle["deployable_id"]] if handle else None
    instance_uuid = names.as_uuid(request.instance_uuid) or request.instance_uuid
    may_be_novas = names.as_uuid(instance_uuid) is not None
    state, failure = _state(request, has_handle=handle is not None)
    blocks = f" Nova cannot start server {instance_uuid!r} while it is there." if instance_uuid else ""
    if failure and state != request.state:
        findings.add(Damage.STUCK_BIND, subject, f"{failure} It is now {state}.{blocks}")
    elif failure and instance_uuid:
        findings.add(Damage.FAILED_BIND, subject, f"{failure}{blocks}")
    row = {
        **findings.common_columns("request", request),
        "project_id": request.project_id or None,
        "state": state,
        "profile_id": profile["id"],
        "profile_name": profile["name"],
        "group_index": request.device_profile_group_id,
        "request_group": group or {},
        "resource_class": deployable["resource_class"] if deployable else asked_class(request, profile),
        "amount": 1,
        "hostname": request.hostname,
        "provider_uuid": deployable["provider_uuid"] if deployable else request.device_rp_uuid,
        "instance_uuid": instance_uuid,
        "device_id": deployable and deployable["device_id"],
        "deployable_id": deployable and deployable["id"],
        "handle_id": handle and handle["id"],
        # Until Nova says that it never had that server.
        "by_nova": may_be_novas,
        "of_server": may_be_novas,
        "failure_reason": failure,
        "deadline": now + expiry if state in (RequestState.INITIAL, RequestState.BIND_FAILED) else None,
        # Even one that has an owner may have the admin's, who evacuated the server.
        "owner_check_due": now if may_be_novas else None,
        "generation": 1,
    }
    if state is RequestState.INITIAL and row["created_at"] + expiry < now:
        findings.add(Damage.NEVER_BOUND, subject, "It is kept, and expires after [conductor] request_expiry.")
    if not request.project_id:
        outcome = "A conductor will ask Nova whose it is" if row["owner_check_due"] else "Only admins see it"
        findings.add(Damage.OWNERLESS, subject, f"It has no project. {outcome}.")
    return row


def _group(request: OldRequest, profile: Row) -> profiles.Group | None:
    groups, index = profile["request_groups"], request.device_profile_group_id
    return groups[index] if 0 <= index < len(groups) else None


def _state(request: OldRequest, *, has_handle: bool) -> tuple[RequestState, str | None]:
    """The state that the request gets, and the reason if that is BindFailed."""
    if has_handle:
        return RequestState.BOUND, None
    if request.state == RequestState.BIND_FAILED:
        return RequestState.BIND_FAILED, "Its bind failed under Cyborg 17, which keeps no reason."
    if request.state in UNBOUND_STATES:
        return RequestState(request.state), None
    if request.state == RequestState.BOUND:
        # Nova would start the server without its device.
        return RequestState.BIND_FAILED, "Cyborg 17 had it as Bound, but its handle was gone."
    return RequestState.BIND_FAILED, f"Cyborg 17 left it in the state {request.state!r}."
