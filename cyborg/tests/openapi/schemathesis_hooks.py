"""Runs in schemathesis's process: gives it real records, and excuses what JSON Schema cannot say."""

import os
import re
from collections import Counter
from functools import cache
from pathlib import Path

import schemathesis
from schemathesis.core.failures import ServerError
from schemathesis.openapi.checks import RejectedPositiveData

from cyborg.objects.names import as_uuid
from cyborg.tests.support.clients import Api, fault

# For a key or a parameter: the list, and the field of its items, that has real values.
_SOURCES = {
    "device_uuid": ("devices", "uuid"),
    "deployable_id": ("deployables", "uuid"),
    "deployable_uuid": ("deployables", "uuid"),
    "device_rp_uuid": ("deployables", "rp_uuid"),
    "rp_uuid": ("deployables", "rp_uuid"),
    "hostname": ("deployables", "hostname"),
    "image_uuid": ("bitstreams", "uuid"),
    "device_profile_name": ("device_profiles", "name"),
    "instance": ("accelerator_requests", "instance_uuid"),
    "arqs": ("accelerator_requests", "uuid"),
}
# Why the API may refuse what fits its schema.
_BEYOND_THE_SCHEMA = [
    # It depends on the records.
    "The marker .* was not found",
    "must be a UUID or a (deployable|device)'s name|could be [0-9]+ devices",
    "has no '[a-z]+' capability",
    "is not on the host|but provider .* offers|which its provider|already has request|cannot be programmed",
    "nova_attach_types",
    # It joins several values, which the descriptions say in words.
    "'filters.field'|Unknown filter|needs 'amount'|'examples' cannot be used together with 'hostname'",
    "Give either|Name the device profiles to delete|Give 'device_profile_name' or 'groups'",
    "has the path /[a-z_]+ twice|needs a value for /|names one request twice",
    "is given twice|not both|may ask for at most|would be taken for a UUID",
    "comes from the driver|starts with 'trait'",
    "may nest at most|with their counts|nothing to repeat",
    "must be later than 'since'|Sums cover at most|No group asks for resources",
    # It is the range of a year.
    r"from 1970 to 9998, .* not '(0...|1[0-8]..|19[0-6].|9999)-",
    # It is the range of a number in a string.
    "(whole number from .*|number, UUID or name), not ' *[0-9]+ *'",
    # The document does not list os-traits' hundreds of names.
    "or a standard trait",
]
_draws = Counter()


@cache
def _values(collection, field):
    (items,) = Api(os.environ["CYBORG_URL"], version="latest").get(f"/{collection}").values()
    return [item[field] for item in items if item[field]]


def _real(label, collection, field, value):
    """Three times in four, a well-formed value gives way to each real one in turn."""
    is_well_formed = as_uuid(value) if "uuid" in field else isinstance(value, str) and len(value) < 256
    if field == "uuid" and collection in ("devices", "deployables"):
        # Any name is well-formed here.
        is_well_formed = isinstance(value, str) and 0 < len(value) < 256
    if not is_well_formed or not (values := _values(collection, field)):
        return value
    turn, phase = divmod(_draws[label, collection, field], 4)
    _draws[label, collection, field] += 1
    return value if phase == 3 else values[(3 * turn + phase) % len(values)]


def _with_real(label, part):
    if isinstance(part, list):
        return [_with_real(label, item) for item in part]
    if not isinstance(part, dict):
        return part
    changed = {}
    for key, value in part.items():
        name = str(part.get("path")).removeprefix("/") if key == "value" else key
        value = _real(label, *_SOURCES[name], value) if name in _SOURCES else _with_real(label, value)
        request = _real(label, *_SOURCES["arqs"], key)
        changed[key if request in changed else request] = value
    return changed


@schemathesis.hook
def before_load_schema(context, raw_schema):
    """Every call has the version header. One without it is served at 2.0, by another document."""
    for path in raw_schema["paths"].values():
        for operation in path.values():
            operation["parameters"] = [one for one in operation.get("parameters", []) if "$ref" not in one]


@schemathesis.hook
def before_call(context, case, kwargs):
    label, collection = case.operation.label, case.operation.tags[0]
    if case.path_parameters:
        name, value = next(iter(case.path_parameters.items()))
        is_name = collection in ("device_profiles", "deployables", "devices", "hosts") and not as_uuid(value)
        real = _real(label, collection, "name" if is_name else "uuid", value)
        case.path_parameters = {**case.path_parameters, name: real}
    if case.query:
        case.query = _with_real(label, dict(case.query))
        if case.operation.path.endswith("/fits"):
            collection = "device_profiles"
        for name, field in [("marker", "uuid"), ("value", "name")]:
            if name in case.query:
                case.query[name] = _real(label, collection, field, case.query[name])
    if isinstance(case.body, dict | list):
        case.body = _with_real(label, case.body)


@schemathesis.hook
def after_call(context, case, response):
    if case.method != "GET" and response.status_code < 300:
        _values.cache_clear()
    if case.method == case.operation.method.upper():
        with Path("answers").open("a") as answers:
            print(response.status_code, case.operation.label, file=answers)


@schemathesis.hook
def filter_failure(context, failure, case, response):
    if isinstance(failure, RejectedPositiveData):
        return not re.search("|".join(_BEYOND_THE_SCHEMA), fault(response))
    if isinstance(failure, ServerError):
        # Below 2.6 the document has Cyborg 17's 500s, which Tempest asserts.
        return "500" not in case.operation.definition.raw["responses"] or "unexpected" in fault(response)
    return True
