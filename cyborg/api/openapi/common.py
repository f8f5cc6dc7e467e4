"""The parts of the document that no route declares: what all routes share, and the paths without a token."""

from collections.abc import Mapping
from typing import Any, Final

from cyborg.api import versions
from cyborg.api.framework import body
from cyborg.api.framework.body import Schema
from cyborg.api.openapi.schemas import closed
from cyborg.api.schemas import bodies, resources
from cyborg.api.versions import Version

_TEXT = {"type": "string"}
_SEGMENT = {"type": "string", "minLength": 1}
# By the name that a route's path has in braces.
SEGMENTS: Final[Mapping[str, tuple[Schema, str]]] = {
    "uuid": (bodies.UUID, "Its UUID, with or without dashes."),
    "uuid_or_name": (_SEGMENT, "Its UUID or its name."),
    "value": (_SEGMENT, "One UUID, or a comma list of names."),
    "arqs": (bodies.UUIDS, "A comma list of UUIDs."),
    "ignored": (_SEGMENT, "Has no effect: the body names the requests."),
    "repeated_by_the_sdk": (_SEGMENT, "Has no effect. openstacksdk repeats the UUID here."),
}
REFUSALS: Final = {
    400: "A bad id, query parameter or body. The message names it.",
    401: "No valid token.",
    403: "Policy forbids it, or the token is not scoped to a project.",
    406: "An unknown microversion, or an `Accept` without JSON.",
    413: f"The body has more than {body.MAX_BYTES} bytes.",
    503: "The database, a conductor, Keystone, Glance or the policy file is not available.",
}
BODY_REFUSALS: Final = {415: "The body is not `application/json`."}
SECURITY: Final[list[dict[str, list[str]]]] = [{"token": []}, {"token": [], "serviceToken": []}]
SECURITY_SCHEMES: Final = {
    "token": {
        "type": "apiKey",
        "in": "header",
        "name": "X-Auth-Token",
        "description": "A Keystone token that is scoped to a project.",
    },
    "serviceToken": {
        "type": "apiKey",
        "in": "header",
        "name": "X-Service-Token",
        "description": "A second token, with a service's role. What was bound with one is released with one.",
    },
}
ERROR: Final = closed(
    {
        "error_message": {
            "type": "string",
            "description": "A second JSON document. Its `faultstring` is the message.",
            "contentMediaType": "application/json",
            "contentSchema": closed(
                {
                    "faultcode": {"enum": ["Client", "Server"]},
                    "faultstring": _TEXT,
                    "debuginfo": {"type": "null"},
                }
            ),
        }
    }
)
_ERROR_REFERENCE = {"$ref": "#/components/schemas/Error"}
_KEYSTONE_ERROR = {
    "type": "object",
    "description": "keystonemiddleware's own error.",
    "not": {"required": ["error_message"]},
}
_VERSION_DOCUMENT = closed(
    {
        **dict.fromkeys(("id", "status", "min_version", "max_version"), _TEXT),
        "links": {"type": "array", "items": resources.LINK},
    }
)
_ROOT_DOCUMENT = closed(
    {
        **dict.fromkeys(("name", "description"), _TEXT),
        "versions": {"type": "array", "items": _VERSION_DOCUMENT},
        "default_version": _VERSION_DOCUMENT,
    }
)
NEXT_PAGE: Final = {
    "type": "array",
    "description": "A full page links to the `next` one, which may be empty.",
    "items": resources.LINK,
}


def info(version: Version) -> dict[str, str]:
    return {
        "title": "OpenStack Cyborg API",
        "version": str(version),
        "description": (
            f"The `{versions.SERVICE_TYPE}` service at microversion {version}. This release has "
            f"{versions.MINIMUM} to {versions.MAXIMUM}, each with a document of its own.\n\n"
            f"Bodies are JSON in UTF-8, of at most {body.MAX_BYTES} bytes and nested at most "
            f"{body.MAX_NESTING} deep. Dates are UTC. Lists are oldest first, and filters match exactly. "
            "An unknown or repeated query parameter gets 400, an unknown path 404, and a wrong method 405."
        ),
    }


def version_header(version: Version) -> dict[str, Any]:
    return {
        "name": versions.HEADER,
        "in": "header",
        "description": f"The microversion that this document describes. The default is {versions.MINIMUM}.",
        "required": version > versions.MINIMUM,
        "schema": {"type": "string", "const": f"{versions.SERVICE_TYPE} {version}"},
    }


def answer_headers() -> dict[str, Any]:
    described = {
        versions.HEADER: "The microversion that was used.",
        "x-openstack-request-id": "What the service's log has this call under.",
    }
    return {
        name: {"description": text, "required": True, "schema": _TEXT} for name, text in described.items()
    }


def as_json(schema: Schema) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}


def refusal(status: int, description: str) -> dict[str, Any]:
    if status not in (401, 503):
        return {"description": description, "content": as_json(_ERROR_REFERENCE)}
    content = as_json({"anyOf": [_ERROR_REFERENCE, _KEYSTONE_ERROR]})
    if status == 503:
        # While Keystone is down, keystonemiddleware answers as the caller's Accept header prefers.
        content |= {"text/html": {}, "text/plain": {}}
    return {"description": description, "content": content}


def public_paths() -> dict[str, Any]:
    def get(name: str, summary: str, responses: dict[str, Any]) -> dict[str, Any]:
        operation = {"operationId": name, "tags": ["discovery"], "summary": summary, "security": []}
        return {"get": {**operation, "responses": responses}}

    def document(schema: Schema) -> dict[str, Any]:
        refusals = {str(status): refusal(status, REFUSALS[status]) for status in (406, 413)}
        return {"200": {"description": "OK", "content": as_json(schema)}, **refusals}

    report: dict[str, Any] = {"text/plain": {}, "text/html": {}, "application/json": {}}
    health = {
        "200": {"description": "The database answers, and has this release's schema.", "content": report},
        "413": refusal(413, REFUSALS[413]),
        "503": {"description": "It does not.", "content": report},
    }
    return {
        "/": get("get_versions", "List the API's versions.", document(_ROOT_DOCUMENT)),
        "/v2": get("get_version", "Show the range of microversions.", document(_VERSION_DOCUMENT)),
        "/healthcheck": get("get_health", "Tell whether this process can use its database.", health),
    }
