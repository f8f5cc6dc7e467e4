"""The OpenAPI document of one microversion, made from the route table."""

import inspect
import re
from http import HTTPStatus
from typing import Any

from cyborg.api import policy
from cyborg.api.controllers import ROUTES
from cyborg.api.framework.routing import Route
from cyborg.api.openapi import common
from cyborg.api.openapi.schemas import Components, at_version, marked, of_parameter
from cyborg.api.versions import Version

_SEGMENT = re.compile(r"\{(\w+)\}")


def build(version: Version, url: str) -> dict[str, Any]:
    """`url` is where clients reach the API, without /v2."""
    components, paths = Components(version), common.public_paths()
    defaults = {rule.name: rule.check_str for rule in policy.list_rules()}
    # OpenAPI allows no two paths that differ only in their segments' names, so the first one names them.
    templates: dict[str, str] = {}
    for route in ROUTES:
        template = templates.setdefault(_SEGMENT.sub("{}", route.path), route.path)
        if route.since <= version:
            operation = {
                **_headings(route, template, defaults[route.rule]),
                **_inputs(route, template, version),
                "responses": {**_success(route, version, components), **_refusals(route, version)},
            }
            paths.setdefault(f"/v2{template}", {})[route.method.lower()] = marked(operation, route.since)
    return {
        "openapi": "3.1.0",
        "info": common.info(version),
        "servers": [{"url": url}],
        "security": common.SECURITY,
        "paths": paths,
        "components": {
            "schemas": {**components.schemas, "Error": common.ERROR},
            "parameters": {"Microversion": common.version_header(version)},
            "headers": common.answer_headers(),
            "securitySchemes": common.SECURITY_SCHEMES,
        },
    }


def _headings(route: Route, template: str, default_check: str) -> dict[str, Any]:
    summary, _, details = (inspect.getdoc(route.handler) or "").partition("\n\n")
    return {
        "operationId": route.method.lower() + _SEGMENT.sub(r"by_\1", template).replace("/", "_"),
        "tags": [route.path.split("/")[1]],
        "summary": summary,
        "description": f"{details}\n\nPolicy: `{route.rule}`, by default `{default_check}`.".lstrip(),
        "x-policy-rule": route.rule,
    }


def _inputs(route: Route, template: str, version: Version) -> dict[str, Any]:
    parameters: list[dict[str, Any]] = [{"$ref": "#/components/parameters/Microversion"}]
    for name, meaning in zip(_SEGMENT.findall(template), _SEGMENT.findall(route.path), strict=True):
        schema, about = common.SEGMENTS[meaning]
        parameters.append(
            {"name": name, "in": "path", "required": True, "description": about, "schema": schema}
        )
    for name, parameter in route.query.items():
        if parameter.since <= version:
            about = parameter.about or f"Only those with this `{name}`."
            described = {"name": name, "in": "query", "description": about}
            parameters.append(marked({**described, "schema": of_parameter(parameter.type)}, parameter.since))
    if not _reads_body(route, version):
        return {"parameters": parameters}
    content = {"required": route.has_body, "content": common.as_json(at_version(route.takes, version))}
    return {"parameters": parameters, "requestBody": marked(content, route.may_have_body or Version.BASE)}


def _reads_body(route: Route, version: Version) -> bool:
    return route.takes is not None and version >= (route.may_have_body or Version.BASE)


def _success(route: Route, version: Version, components: Components) -> dict[str, Any]:
    headers = {name: {"$ref": f"#/components/headers/{name}"} for name in common.answer_headers()}
    answer = {"description": HTTPStatus(route.status).phrase, "headers": headers}
    if route.returns is not None:
        schema = components.of(route.returns)
        if "limit" in route.query and route.query["limit"].since <= version:
            schema["properties"]["links"] = common.NEXT_PAGE
        answer["content"] = common.as_json(schema)
    return {str(route.status): answer}


def _refusals(route: Route, version: Version) -> dict[str, Any]:
    shared = {**common.REFUSALS, **(common.BODY_REFUSALS if _reads_body(route, version) else {})}
    causes = {status: [cause] for status, cause in shared.items()}
    for error, cause in route.errors.items():
        causes.setdefault(version.status_of(error), []).append(cause)
    return {str(status): common.refusal(status, " ".join(causes[status])) for status in sorted(causes)}
