"""Holds an answer of the API against the OpenAPI document of its microversion."""

import json
import re
from functools import cache
from urllib.parse import urlsplit

from jsonschema import Draft202012Validator

from cyborg.api.controllers.root import ROUTES
from cyborg.api.openapi import document
from cyborg.api.versions import HEADER, MAXIMUM, MINIMUM, Version

_BY_HEADER = {f"accelerator {version}": version for version in Version}


@cache
def document_at(version):
    return document.build(ROUTES, version, "http://127.0.0.1")


def operations(version):
    """By their labels, such as "GET /v2/devices/{uuid}"."""
    paths = document_at(version)["paths"]
    return {f"{method.upper()} {path}": one for path in paths for method, one in paths[path].items()}


def check(response):
    """Return its operation's label, or None if the call was refused and the document has no such call."""
    request, status = response.request, str(response.status_code)
    # What is refused before the microversion is read has no such header.
    header = response.headers.get(HEADER) or request.headers.get(HEADER, "accelerator 2.0")
    is_latest_or_later = re.fullmatch(r"(accelerator )?(latest|[2-9]\.[0-9]+)", header or "", re.IGNORECASE)
    version = _BY_HEADER.get(header, MAXIMUM if is_latest_or_later else MINIMUM)
    call = f"{request.method} {urlsplit(request.url).path.removesuffix('.json').rstrip('/') or '/'}"
    label = next((label for label, pattern in _patterns(version) if pattern.fullmatch(call)), None)
    if label is None:
        assert not response.ok, f"The document of {version} lacks {call}."
        return None
    answers = operations(version)[label]["responses"]
    assert status in answers, f"The document of {version} lacks the status {status} of {label}."
    assert all(name in response.headers for name in answers[status].get("headers", ()))
    content = answers[status].get("content", {})
    media_type = response.headers.get("Content-Type", "").partition(";")[0]
    assert media_type in content if content else not response.content, f"{label}: {status} is {media_type}."
    if schema := content.get(media_type, {}).get("schema"):
        whole = {**schema, "components": document_at(version)["components"]}
        validator = Draft202012Validator(whole, format_checker=Draft202012Validator.FORMAT_CHECKER)
        flaws = [f"{one.json_path}: {one.message}" for one in validator.iter_errors(response.json())]
        assert not flaws, f"The document of {version} differs from the {status} of {label}."
    if media_type == "application/json" and not response.ok and "error_message" in response.json():
        _check_fault(version, answers[status], json.loads(response.json()["error_message"]))
    return label


def _check_fault(version, answer, fault):
    error = document_at(version)["components"]["schemas"]["Error"]
    Draft202012Validator(error["properties"]["error_message"]["contentSchema"]).validate(fault)
    assert fault.get("code") in answer.get("x-codes", [None]), f"The document of {version} lacks {fault}."


@cache
def _patterns(version):
    return [(label, re.compile(re.sub(r"\{\w+\}", "[^/]+", label))) for label in operations(version)]
