"""The OpenAPI document of one microversion, made from the controllers' routes."""

import inspect
import re
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any

from cyborg.api import policy
from cyborg.api.framework.routing import Route
from cyborg.api.openapi import common, errors
from cyborg.api.openapi.schemas import Components, as_json, at_version, marked
from cyborg.api.versions import Version

_SEGMENT = re.compile(r"\{(\w+)\}")


def build(routes: Iterable[Route], version: Version, url: str) -> dict[str, Any]:
    """`url` is where clients reach the API, without /v2."""
    components = Components(version)
    paths = common.public_paths(version, components)
    defaults = {rule.name: rule.check_str for rule in policy.list_rules()}
    for route in routes:
        if route.since <= version:
            operation = {
                **_headings(route, defaults[route.rule]),
                **_inputs(route, version),
                "responses": {**_success(route, version, components), **_refusals(route, version)},
            }
            paths.setdefault(f"/v2{route.path}", {})[route.method.lower()] = marked(operation, route.since)
    return {
        "openapi": "3.1.0",
        "info": common.info(version),
        "servers": [{"url": url}],
        "security": common.SECURITY,
        "paths": paths,
        "components": {
            "schemas": {**components.schemas, "Error": errors.schema(version)},
            "parameters": {"Microversion": common.version_header(version)},
            "headers": common.answer_headers(),
            "securitySchemes": common.SECURITY_SCHEMES,
        },
    }


def _headings(route: Route, default_check: str) -> dict[str, Any]:
    summary, _, details = (inspect.getdoc(route.handler) or "").partition("\n\n")
    return {
        "operationId": route.method.lower() + _SEGMENT.sub(r"by_\1", route.path).replace("/", "_"),
        "tags": [route.path.split("/")[1]],
        "summary": summary,
        "description": f"{details}\n\nPolicy: `{route.rule}`, by default `{default_check}`.".lstrip(),
        "x-policy-rule": route.rule,
    }


def _inputs(route: Route, version: Version) -> dict[str, Any]:
    parameters: list[dict[str, Any]] = [{"$ref": "#/components/parameters/Microversion"}]
    for name in _SEGMENT.findall(route.path):
        schema, about = common.SEGMENTS[route.segment_meaning or name]
        parameters.append(
            {"name": name, "in": "path", "required": True, "description": about, "schema": schema}
        )
    for name, parameter in route.query.items():
        if parameter.since <= version:
            about = parameter.about or f"Only those with this `{name}`."
            described = {"name": name, "in": "query", "description": about}
            parameters.append(marked({**described, "schema": parameter.schema()}, parameter.since))
    if route.takes is None or not route.reads_body(version):
        return {"parameters": parameters}
    content = {"required": route.has_body, "content": as_json(at_version(route.takes.schema(), version))}
    return {"parameters": parameters, "requestBody": marked(content, route.may_have_body or Version.BASE)}


def _success(route: Route, version: Version, components: Components) -> dict[str, Any]:
    headers = {name: {"$ref": f"#/components/headers/{name}"} for name in common.answer_headers()}
    answer = {"description": HTTPStatus(route.status).phrase, "headers": headers}
    if route.returns is not None:
        schema = components.of(route.returns)
        if "limit" in route.query and route.query["limit"].since <= version:
            schema["properties"]["links"] = common.NEXT_PAGE
        answer["content"] = as_json(schema)
    return {str(route.status): answer}


def _refusals(route: Route, version: Version) -> dict[str, Any]:
    with_body = errors.WITH_A_BODY if route.reads_body(version) else {}
    return errors.responses(version, errors.OF_ANY_ROUTE, with_body, route.errors)
