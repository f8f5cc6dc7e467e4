"""The plan for device profiles. Flavors and ports name them, so even a useless one keeps its name. No I/O."""

import json
from collections.abc import Sequence

from cyborg.objects import profiles
from cyborg.objects.errors import Invalid
from cyborg.objects.old_rows import OldProfile, OldRequest, json_object
from cyborg.takeover.findings import Damage, Findings, Row, derived_uuid, label


def plan(old: Sequence[OldProfile], requests: Sequence[OldRequest], findings: Findings) -> dict[int, Row]:
    used = {request.device_profile_id for request in requests}
    lost = [_stand_in(missing, findings) for missing in sorted(used - {profile.id for profile in old})]
    rows: dict[int, Row] = {}
    taken: set[str] = set()
    folded: set[str] = set()
    for profile in (*old, *lost):
        subject = label("profile", profile)
        if (groups := _groups(profile, findings)) is None:
            outcome = "It is kept without any, for its requests" if profile.id in used else "It is set aside"
            findings.add(Damage.MALFORMED, subject, f"Its groups cannot be read. {outcome}.")
            if profile.id not in used:
                continue
        elif reason := _why_unusable(groups):
            findings.add(Damage.MALFORMED, subject, f"{reason} It is kept, but makes no new requests.")
        name = _unused(profile.name, taken)
        if name != profile.name:
            findings.add(Damage.DUPLICATE, subject, f"An older profile has its name. It is now {name!r}.")
        rows[profile.id] = {
            **findings.common_columns("profile", profile),
            "name": name,
            # Only MySQL kept Cyborg 17 from having names that differ just in case.
            "folded_name": _unused(name.lower(), folded),
            "description": profile.description,
            "request_groups": groups or [],
        }
    return rows


def _stand_in(profile_id: int, findings: Findings) -> OldProfile:
    return OldProfile(
        id=profile_id,
        uuid=derived_uuid("profile", profile_id),
        created_at=findings.now,
        updated_at=None,
        name=f"lost-profile-{profile_id}",
        profile_json="",
        description="Requests referred to it, but it was gone.",
    )


def _groups(profile: OldProfile, findings: Findings) -> list[dict[str, str]] | None:
    groups = (json_object(profile.profile_json) or {}).get("groups")
    if not isinstance(groups, list) or not all(isinstance(group, dict) for group in groups):
        return None
    for key in (key for group in groups for key, value in group.items() if value is None):
        findings.add(Damage.MALFORMED, label("profile", profile), f"{key!r} has no value. It is left out.")
    return [
        {
            key: value if isinstance(value, str) else json.dumps(value)
            for key, value in group.items()
            if value is not None
        }
        for group in groups
    ]


def _why_unusable(groups: Sequence[profiles.Group]) -> str | None:
    try:
        profiles.check_usable(groups)
    except Invalid as error:
        return error.message
    return None


def _unused(wanted: str, taken: set[str]) -> str:
    name, number = wanted[: profiles.MAX_TEXT], 1
    while name in taken:
        number += 1
        name = f"{wanted[: profiles.MAX_TEXT - len(str(number)) - 1]}-{number}"
    taken.add(name)
    return name
