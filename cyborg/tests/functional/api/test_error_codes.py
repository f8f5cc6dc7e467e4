"""The codes of errors, from microversion 2.8. tests/openapi provokes those that depend on records."""

import json
import re
from pathlib import Path

import cyborg
from cyborg.api.framework.body import MAX_BYTES
from cyborg.api.openapi.errors import BY_CODE
from cyborg.tests.functional.api.wire import message_of, send
from cyborg.tests.support.site import gpu

# Clients depend on these. A code may be added, but none may change or go.
STATUSES = {
    "invalid": 400,
    "invalid_profile_name": 400,
    "unauthenticated": 401,
    "forbidden": 403,
    "service_token_required": 403,
    "too_many_unbound_requests": 403,
    "not_found": 404,
    "no_such_route": 404,
    "method_not_allowed": 405,
    "not_acceptable": 406,
    "unsupported_version": 406,
    "conflict": 409,
    "profile_name_taken": 409,
    "profile_uuid_taken": 409,
    "profile_in_use": 409,
    "already_bound": 409,
    "provider_unavailable": 409,
    "no_free_handle": 409,
    "bind_failed": 409,
    "cannot_change": 409,
    "consumer_name_taken": 409,
    "call_too_late": 409,
    "device_not_ready": 409,
    "unknown_holder": 409,
    "operation_not_queued": 409,
    "no_failed_clean": 409,
    "programming_failed": 409,
    "too_many_attributes": 409,
    "attribute_from_driver": 409,
    "agent_down": 409,
    "service_too_old": 409,
    "too_large": 413,
    "unsupported_media_type": 415,
    "still_binding": 423,
    "internal_error": 500,
    "unavailable": 503,
}
VERSION = "OpenStack-API-Version"


def code_of(answer):
    assert message_of(*answer)
    return json.loads(json.loads(answer[2])["error_message"]).get("code")


def test_the_codes_are_those_that_were_released_and_those_of_the_manual():
    expected = {f"accelerator.{name}": status for name, status in STATUSES.items()}
    assert {code: error.status for code, error in BY_CODE.items()} == expected
    manual = (Path(cyborg.__file__).parents[1] / "doc/reference/rest.md").read_text()
    rows = re.findall(r"^\| (\d{3}) \| `(accelerator\.\w+)` \|", manual, re.MULTILINE)
    assert {code: int(status) for status, code in rows} == expected


def test_the_frameworks_errors_have_a_code_from_2_8_and_none_before(site):
    hidden = site.start_api(healthcheck={"allowed_source_ranges": "192.0.2.0/24"})
    open_to_all = site.start_api(keystone_authtoken={"delay_auth_decision": True})
    site.sql("ALTER TABLE attribute RENAME TO mislaid")
    try:
        for url, call, headers, name in [
            (site.url, "GET /v2/nothing", {}, "no_such_route"),
            (hidden, "GET /healthcheck", {}, "no_such_route"),
            (site.url, "GET /v2/devices/none", {}, "not_found"),
            (site.url, "PUT /v2/devices", {}, "method_not_allowed"),
            (site.url, "PUT /", {}, "method_not_allowed"),
            (site.url, "GET /v2/devices", {"Accept": "text/html"}, "not_acceptable"),
            (site.url, "GET /v2/devices", {"Content-Length": MAX_BYTES + 1}, "too_large"),
            (site.url, "GET /v2/%ff", {}, "invalid"),
            (site.url, "GET /v2/devices?type=%ff", {}, "invalid"),
            (site.url, "POST /v2/attributes", {"Content-Type": "text/plain"}, "unsupported_media_type"),
            (site.url, "GET /v2/devices", {"X-Auth-Token": "blue:member"}, "forbidden"),
            (open_to_all, "GET /v2/devices", {"X-Auth-Token": None}, "unauthenticated"),
            (site.url, "GET /v2/attributes", {}, "internal_error"),
        ]:
            for version, code in (("2.7", None), ("2.8", f"accelerator.{name}")):
                answer = send(url, *call.split(), {VERSION: f"accelerator {version}", **headers}, b"{}")
                assert (call, answer[0], code_of(answer)) == (call, STATUSES[name], code)
    finally:
        site.sql("ALTER TABLE mislaid RENAME TO attribute")


def test_a_failed_bind_and_a_projects_limit_have_codes_of_their_own(make_site):
    site = make_site(DEFAULT={"bind_timeout": 100}, conductor={"max_unbound_requests": 1})
    site.admin.profile("gpu", {"resources:CUSTOM_PCI": "1"})
    node = site.node(cards=[gpu(bind_fails=True)])
    site.run()
    requests = site.admin.create("gpu")
    refusals = [
        site.admin.call("POST", "/accelerator_requests", {"device_profile_name": "gpu"}),
        site.admin.bind(requests, "cn1", node.provider(), expect=409),
    ]
    assert [code_of((one.status_code, one.headers, one.content)) for one in refusals] == [
        "accelerator.too_many_unbound_requests",
        "accelerator.bind_failed",
    ]


def test_a_refused_microversion_has_a_code_if_both_sides_know_codes(site):
    pinned = site.start_api(upgrade_levels={"api": "19"})
    for url, asked, code in [
        (site.url, "2.99", "accelerator.unsupported_version"),
        (site.url, "3.0", "accelerator.unsupported_version"),
        (site.url, "1.0", None),
        (site.url, "two", None),
        (pinned, "2.8", None),
    ]:
        answer = send(url, "GET", "/v2/devices", {VERSION: f"accelerator {asked}"})
        assert (asked, answer[0], code_of(answer)) == (asked, 406, code)
