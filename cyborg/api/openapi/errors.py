"""The errors in the document: their form, their codes, and those that routes share."""

import inspect
from collections import defaultdict
from typing import Any, Final

from cyborg.api.framework import body
from cyborg.api.framework.routing import Errors, self_explanatory
from cyborg.api.openapi.schemas import as_json, closed, marked
from cyborg.api.schemas.fields import Schema
from cyborg.api.versions import Version
from cyborg.objects import errors

BEFORE_ROUTING: Final[Errors] = {errors.TooLarge: f"The body has more than {body.MAX_BYTES} bytes."}
WITHOUT_A_TOKEN: Final[Errors] = {
    errors.UnsupportedVersion: "An unknown microversion.",
    errors.NotAcceptable: "An `Accept` without JSON.",
    **BEFORE_ROUTING,
}
OF_ANY_ROUTE: Final[Errors] = {
    errors.Invalid: "A bad id, query parameter or body. The message names it.",
    **self_explanatory(errors.Unauthenticated, errors.Forbidden),
    **WITHOUT_A_TOKEN,
    errors.Unavailable: "The database, a conductor, Keystone, Glance or the policy file is not available.",
}
WITH_A_BODY: Final[Errors] = self_explanatory(errors.UnsupportedMediaType)
# The class that brings each code.
BY_CODE: Final = {
    error.code: error
    for error in vars(errors).values()
    if isinstance(error, type) and issubclass(error, errors.CyborgError) and "code" in vars(error)
}
_REFERENCE = {"$ref": "#/components/schemas/Error"}
_KEYSTONE_ERROR = {
    "type": "object",
    "description": "keystonemiddleware's own error.",
    "not": {"required": ["error_message"]},
}


def schema(version: Version) -> Schema:
    fault: dict[str, Schema] = {
        "faultcode": {"enum": ["Client", "Server"]},
        "faultstring": {"type": "string"},
        "debuginfo": {"type": "null"},
    }
    if version >= Version.ERROR_CODES:
        codes = [{"const": code, "description": inspect.getdoc(error)} for code, error in BY_CODE.items()]
        about = "The kind of error, for programs. A code never changes, and later releases may add some."
        fault["code"] = marked({"description": about, "oneOf": codes}, Version.ERROR_CODES)
    message = {
        "type": "string",
        "description": "A second JSON document. Its `faultstring` is the message.",
        "contentMediaType": "application/json",
        "contentSchema": closed(fault),
    }
    return closed({"error_message": message})


def responses(version: Version, *tables: Errors) -> dict[str, Any]:
    """The errors by status. From 2.8, `x-codes` has the codes that each status comes with."""
    by_status = defaultdict(list)
    for table in tables:
        for error, cause in table.items():
            by_status[version.status_of(error)].append((error.code, cause))
    described = {}
    for status, causes in sorted(by_status.items()):
        response = {"description": " ".join(cause for _, cause in causes), "content": _content(status)}
        if version >= Version.ERROR_CODES:
            response["x-codes"] = list(dict.fromkeys(code for code, _ in causes))
        described[str(status)] = response
    return described


def _content(status: int) -> dict[str, Any]:
    if status not in (401, 503):
        return as_json(_REFERENCE)
    content = as_json({"anyOf": [_REFERENCE, _KEYSTONE_ERROR]})
    if status == 503:
        # While Keystone is down, keystonemiddleware answers as the caller's Accept header prefers.
        content |= {"text/html": {}, "text/plain": {}}
    return content
