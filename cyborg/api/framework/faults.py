"""The one form in which the API answers with an error."""

import json

import webob

from cyborg.api.versions import Version
from cyborg.objects.errors import CyborgError


def response(error: CyborgError, version: Version) -> webob.Response:
    status = version.status_of(type(error))
    fault = {
        "faultcode": "Client" if status < 500 else "Server",
        "faultstring": error.message,
        "debuginfo": None,
    }
    if version >= Version.ERROR_CODES:
        fault["code"] = error.code
    return webob.Response(json_body={"error_message": json.dumps(fault)}, status=status)
