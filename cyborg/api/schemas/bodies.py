"""What each request's body may hold, in JSON Schema. `x-since` marks a part of a later microversion.

Handlers do their own checks, which give better messages, and take the names of the keys from here.
"""

from typing import Any, Final

from cyborg.api.framework.body import MAX_LONG_TEXT, MAX_NAME, Schema
from cyborg.api.versions import Version
from cyborg.objects import names, profiles
from cyborg.objects.states import Action

_UUID = "([0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|[0-9a-fA-F]{32})"
UUID: Final = {"type": "string", "pattern": f"^{_UUID}$"}
UUIDS: Final = {"type": "string", "pattern": f"^{_UUID}(,{_UUID})*$"}
DEPLOYABLE_ID: Final = {
    "description": "A deployable's number or UUID.",
    "anyOf": [
        {"type": "integer", "minimum": 0, "maximum": profiles.MAX_AMOUNT},
        {"type": "string", "pattern": "^[0-9]{1,10}$"},
        UUID,
    ],
}
_NAME = {"type": "string", "minLength": 1, "maxLength": MAX_NAME}
_LONG_TEXT = {"type": "string", "maxLength": MAX_LONG_TEXT}
_CUSTOM = "CUSTOM_[A-Z0-9_]{1,248}"


def _object(required: Schema, optional: Schema | None = None, **keywords: Any) -> Schema:
    properties = {**required, **(optional or {})}
    return {"type": "object", "properties": properties, "required": list(required), **keywords}


def _about(schema: Schema, description: str) -> Schema:
    return {**schema, "description": description}


def _or_null(schema: Schema) -> Schema:
    return {**schema, "type": [schema["type"], "null"]}


def _first_of_array(item: Schema) -> Schema:
    return {"type": "array", "description": "Only the first counts.", "prefixItems": [item], "minItems": 1}


_DEMAND = {"type": "string", "pattern": "^ *(required|forbidden) *$"}
_GROUP = {
    "type": "object",
    "description": "`resources:CLASS` is an amount, and `trait:NAME` is `required` or `forbidden`. "
    "`accel:NAME` is a setting; `accel:bitstream_id` and `accel:function_id` exclude each other.",
    "minProperties": 1,
    "maxProperties": profiles.MAX_KEYS_PER_GROUP,
    "patternProperties": {
        f"^resources: *({'|'.join(names.STANDARD_CLASSES)}|{_CUSTOM}) *$": {
            "anyOf": [
                {"type": "integer", "minimum": 1, "maximum": profiles.MAX_AMOUNT},
                {"type": "string", "pattern": "^ *[0-9]{1,10} *$"},
            ]
        },
        f"^trait: *{_CUSTOM} *$": _DEMAND,
        "^trait: *[A-Z][A-Z0-9_]* *$": {
            **_about(_DEMAND, "One of os-traits' standard traits."),
            "x-since": Version.OWN_ADDITIONS,
        },
        f"^accel:[\\s\\S]{{0,{profiles.MAX_TEXT - len('accel:')}}}$": {
            "type": ["string", "number"],
            "maxLength": profiles.MAX_TEXT,
        },
    },
    "additionalProperties": False,
}
PROFILE: Final = _object(
    {
        "name": _about({**_NAME, "pattern": "^[A-Za-z0-9_-]+$"}, "Unique whatever its case, and no UUID."),
        "groups": {
            "type": "array",
            "description": f"Together they may ask for at most {profiles.MAX_REQUESTS} requests.",
            "items": _GROUP,
            "minItems": 1,
            "maxItems": profiles.MAX_GROUPS,
        },
    },
    {
        "description": _about(_or_null(_LONG_TEXT), "Free text."),
        "uuid": _about(_or_null(UUID), "By default, a new one."),
    },
    examples=[{"name": "one-gpu", "groups": [{"resources:PGPU": "1"}]}],
)
PROFILES: Final = {"type": "array", "items": PROFILE, "minItems": 1, "maxItems": 1}

REQUESTS: Final = _object({"device_profile_name": {"type": "string", "description": "What to ask for."}})

BIND_NEEDS: Final = {
    "hostname": _about(_NAME, "The device's host."),
    "device_rp_uuid": _about(UUID, "The provider that Placement chose."),
    "instance_uuid": _about(UUID, "The server, or other consumer."),
}
BIND_SETTINGS: Final = {"host_nqn": _about(_or_null(_NAME), "The consumer of an NVMe-oF volume.")}
BIND_PATHS: Final[dict[str, tuple[Schema, Version]]] = {
    **{name: (value, Version.BASE) for name, value in BIND_NEEDS.items()},
    "project_id": (_about(_or_null(_NAME), "The new owner. Only for admins."), Version.BIND_PROJECT_ID),
    **{name: (value, Version.OWN_ADDITIONS) for name, value in BIND_SETTINGS.items()},
}


def _operation(op: str, name: str) -> Schema:
    value, since = BIND_PATHS[name]
    always = {"op": {"const": op}, "path": {"enum": [f"/{name}", name]}}
    given = {"value": value} if op == "add" else {}
    shape = _object({**always, **given}) if name in BIND_NEEDS else _object(always, given)
    return {**shape, "x-since": since}


def _operations(op: str, fewest: int, description: str) -> Schema:
    items = {"anyOf": [_operation(op, name) for name in BIND_PATHS]}
    return {"type": "array", "description": description, "items": items, "minItems": fewest}


_EXAMPLE_BIND = [
    {"op": "add", "path": "/hostname", "value": "cn1"},
    {"op": "add", "path": "/device_rp_uuid", "value": "0d5f4c3a-7b1e-3c92-8a46-5e2f9b7d1c08"},
    {"op": "add", "path": "/instance_uuid", "value": "6f0b3c1e-5d0a-4c57-9a0e-2b8f6f1d7a42"},
]


PATCH: Final = {
    "type": "object",
    "description": "For each request's UUID, its operations. No path may come twice.",
    "examples": [{"b4e1a9c2-3f6d-4e8b-a1c7-92d05f3e6b14": _EXAMPLE_BIND}],
    "minProperties": 1,
    "propertyNames": UUID,
    "additionalProperties": {
        "anyOf": [
            _operations("add", len(BIND_NEEDS), f"A bind. It needs all of {', '.join(BIND_NEEDS)}."),
            _operations("remove", 1, "An unbind. Any path unbinds fully."),
        ]
    },
}

DISABLE: Final = _or_null(
    _object({}, {"reason": _about(_or_null(_NAME), "Shown on the device.")}, additionalProperties=False)
)

PROGRAM: Final = _first_of_array(
    _object(
        {
            "op": {"enum": ["replace", "add"]},
            "path": {"type": "string", "description": "Has no effect.", "examples": ["/program"]},
            "value": _first_of_array(_object({"image_uuid": _about(UUID, "The bitstream.")})),
        }
    )
)

ATTRIBUTE: Final = _object(
    {
        "deployable_id": DEPLOYABLE_ID,
        "key": _about(_NAME, "One that starts with `trait` puts its value on the provider."),
        "value": _about(_LONG_TEXT, "Free text, or a trait."),
    }
)
BARE_OR_WRAPPED_ATTRIBUTE: Final = {
    "anyOf": [{**ATTRIBUTE, "not": {"required": ["attribute"]}}, _object({"attribute": ATTRIBUTE})]
}

POWER_STATES: Final = ("low", "on")


def _action(action: Action, required: Schema, optional: Schema | None = None) -> Schema:
    return _object({"action": {"const": str(action)}, **required}, optional, additionalProperties=False)


_DEVICE = {"device_uuid": _about(UUID, "The device.")}
OPERATIONS: Final = {
    Action.RESET: _action(Action.RESET, _DEVICE),
    Action.CLEAN: _action(Action.CLEAN, _DEVICE),
    Action.POWER: _action(
        Action.POWER, _DEVICE, {"state": {"enum": list(POWER_STATES), "default": POWER_STATES[0]}}
    ),
    Action.PROGRAM: _action(
        Action.PROGRAM,
        {"deployable_uuid": _about(UUID, "What to program."), "image_uuid": _about(UUID, "The bitstream.")},
    ),
}
OPERATION: Final = {"oneOf": list(OPERATIONS.values())}
