"""Limits, odd text, and a fuzz: nothing gives a 500, shows internals, or is stored when refused."""

import json
import logging
from urllib.parse import quote, urlencode

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cyborg.api.controllers.root import ROUTES
from cyborg.tests.functional.api.wire import message_of, refused, send
from cyborg.tests.support.clients import SERVICE_TOKEN, binding, new_uuid

pytestmark = pytest.mark.database
PROFILES, REQUESTS = "/device_profiles", "/accelerator_requests"
FPGA = {"resources:FPGA": "1"}
MAX_BYTES = 128 * 1024
ODD_TEXTS = [
    "key",
    "KEY",
    "key ",
    "ke\x00y",
    "ke\x01y",
    "ke\x010y",
    "k\u00e9y",
    "ke\u0301y",
    "\U0001f600",
    "\U0001f601",
    "\ufeff\u202e\uffff",
    "%s %(x)s {0} $x \\ _ '; DROP TABLE attribute; --",
    "one\r\nFORGED line\x1b[2J\u2028",
    "\U0001f600" * 249,
]


def chunked(content):
    return b"%x\r\n%b\r\n0\r\n\r\n" % (len(content), content)


def test_bodies_are_taken_up_to_their_limits(site, stored):
    def post(content, **headers):
        return send(site.url, "POST", f"/v2{PROFILES}", headers, content)

    def profile(name, extra="0"):
        return f'[{{"name": "{name}", "groups": [{json.dumps(FPGA)}], "extra": {extra}}}]'.encode()

    in_chunks = {"Content-Length": None, "Transfer-Encoding": "chunked"}
    assert post(profile("largest").ljust(MAX_BYTES))[0] == 201
    assert post(profile("deepest", "[" * 6 + "]" * 6))[0] == 201
    assert post(chunked(profile("chunked")), **in_chunks)[0] == 201
    assert post(b"\xef\xbb\xbf" + profile("marked"))[0] == 201
    before = stored()
    for content, headers, status, cause in [
        (b"", {"Content-Length": MAX_BYTES + 1}, 413, str(MAX_BYTES)),
        (b"", {"Content-Length": 2 * MAX_BYTES, "X-Auth-Token": None}, 413, str(MAX_BYTES)),
        (chunked(profile("p").ljust(MAX_BYTES + 1))[:-5], in_chunks, 413, str(MAX_BYTES)),
        (b"zz\r\n", in_chunks, 400, "chunked"),
        (profile("p"), {"Content-Length": 1000}, 400, "shorter"),
        (b"", {"Content-Length": -1}, 400, "Content-Length"),
        (profile("p", "[" * 7 + "]" * 7), {}, 400, "8 levels"),
        (b"[" * 100_000, {}, 400, "8 levels"),
        (profile("p", "9" * 5000), {}, 400, "too long"),
        (profile("p", "NaN"), {}, 400, "NaN"),
        (profile("p", '0, "name": "q"'), {}, 400, "'name' twice"),
        (profile("p", r'"\ud800"'), {}, 400, "surrogate"),
        (profile("p").decode().encode("utf-16") + b"\0", {}, 400, "UTF-8"),
    ]:
        answer = post(content, **headers)
        assert (answer[0], cause) == (status, cause)
        assert cause in message_of(*answer)
    assert stored() == before


def test_profiles_and_projects_are_served_up_to_their_limits(make_site):
    site = make_site(conductor={"max_unbound_requests": 258})
    node = site.fake_node()
    for name, limit, describe in [
        ("groups", 32, lambda count: {"groups": [FPGA] * count}),
        ("keys", 64, lambda count: {"groups": [{f"accel:{number}": "" for number in range(count)}]}),
        ("requests", 256, lambda count: {"groups": [FPGA, {"resources:FPGA": count - 1}]}),
        ("value", 255, lambda count: {"groups": [{"accel:note": "x" * count}]}),
        ("description", 4096, lambda count: {"groups": [FPGA], "description": "\U0001f600" * count}),
    ]:
        refused(site.admin, "POST", PROFILES, [{"name": name, **describe(limit + 1)}], 400, str(limit))
        site.admin.call("POST", PROFILES, [{"name": name, **describe(limit)}], expect=201)
    refused(site.admin, "GET", f"{PROFILES}?name={'a,' * 1024}a", None, 400, "1024")

    site.admin.profile("pair", {"resources:FPGA": "2"})
    most, pair = site.nova.create("requests"), site.nova.create("pair")
    refused(site.nova, "POST", REQUESTS, {"device_profile_name": "pair"}, 403, "258 unbound")
    assert len(site.api("green:member").create("pair")) == 2
    site.nova.bind(pair, "cn1", node.fake_provider)
    site.nova.create("pair")
    site.nova.delete(*most)
    assert len(site.nova.requests()) == 4


def test_any_text_comes_back_exactly_and_stays_text_in_the_log(site, fake_node, caplog):
    caplog.set_level(logging.DEBUG, "cyborg")
    api, (deployable,) = site.admin, site.admin.deployables()
    for number, text in enumerate(ODD_TEXTS):
        attribute = {"deployable_id": deployable["uuid"], "key": text, "value": text}
        api.call("POST", "/attributes", attribute, expect=201)
        profile = {"name": f"p{number}", "description": text, "groups": [{**FPGA, f"accel:{text}": text}]}
        api.call("POST", PROFILES, [profile], expect=201)
        assert api.get(f"{PROFILES}/p{number}")["device_profile"].items() >= profile.items()
        (uuid,) = api.create(f"p{number}")
        owner = {"op": "add", "path": "/project_id", "value": text}
        bind = [*binding("cn1", fake_node.fake_provider, new_uuid()), owner]
        api.call("PATCH", REQUESTS, {uuid: bind}, expect=202)
        for path in (f"{PROFILES}/{quote(text)}", f"{REQUESTS}?arqs={quote(text)}"):
            api.call("DELETE", path, expect=404)
        api.call("GET", "/devices", headers={"OpenStack-API-Version": quote(text)}, expect=406)
    site.settle()
    for text in ODD_TEXTS:
        found = api.get("/attributes", key=text)["attributes"]
        assert [(one["key"], one["value"]) for one in found] == [(text, text)]
        assert [one["project_id"] for one in api.requests(project_id=text)] == [text]
    listed = json.loads(api.deployables()[0]["attributes_list"])
    assert listed[-len(ODD_TEXTS) :] == [{text: text} for text in ODD_TEXTS]

    lines = [record.getMessage() for record in caplog.records if record.name.startswith("cyborg")]
    assert any("FORGED" in line for line in lines)
    assert [line for line in lines if not line.isprintable()] == []


def _places(value):
    """The path to each part of a JSON value."""
    yield ()
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from ((key, *rest) for rest in _places(value[key]))


def _replaced(value, place, part):
    if not place:
        return part
    copy = value.copy()
    copy[place[0]] = _replaced(value[place[0]], place[1:], part)
    return copy


@pytest.mark.slow
def test_no_request_gives_a_500_or_is_stored_when_refused(site, fake_node, stored):
    url = site.start_api(oslo_middleware={"enable_proxy_headers_parsing": True})
    (request,), (deployable,) = site.admin.create("fpga"), site.admin.deployables()
    group = {**FPGA, "trait:CUSTOM_A": "required", "accel:a": "b"}
    good_bodies = {
        "PATCH /device_profiles": {"description": "text"},
        "POST /device_profiles": [{"name": "p", "uuid": None, "description": "", "groups": [group]}],
        "POST /accelerator_requests": {"device_profile_name": "fpga"},
        "PATCH /accelerator_requests": {request: binding("cn1", fake_node.fake_provider, new_uuid())},
        "POST /request_changes": {"action": "finish", "arqs": [request]},
        "POST /attributes": {"deployable_id": deployable["uuid"], "key": "k", "value": "v"},
        "POST /operations": {
            "action": "power",
            "device_uuid": deployable["device_uuid"],
            "state": "on",
        },
        "PATCH /deployables": [{"op": "add", "path": "/p", "value": [{"image_uuid": new_uuid()}]}],
        "POST /capacity/fits": {"groups": [{**group, "count": 2}]},
        "POST /rankings": {
            "groups": [{"resources:FPGA": "1"}],
            "candidates": {deployable["rp_uuid"]: [0]},
            "count": 2,
        },
    }
    uuids = st.sampled_from([deployable["uuid"], deployable["device_uuid"], new_uuid()])
    words = st.sampled_from(["", "0", "-1", "9" * 30, "limit", "resolved", "add", "fpga", *ODD_TEXTS])
    texts = uuids | words | st.text()
    values = st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | texts,
        lambda parts: st.lists(parts, max_size=2) | st.dictionaries(texts, parts, max_size=2),
        max_leaves=4,
    )
    in_url = texts.map(str.encode) | st.binary(max_size=4)
    header_values = st.sampled_from(
        ["\xff", "a:b:c", "[", "*/*;q=x", "text/html", "a/b; charset=c"]
    ) | st.text(st.characters(min_codepoint=0x20, max_codepoint=0xFF), max_size=20)
    header_names = st.sampled_from(
        [
            "Accept",
            "Accept-Language",
            "Content-Type",
            "Cookie",
            "Forwarded",
            "Host",
            "If-None-Match",
            "OpenStack-API-Version",
            "Origin",
            "Range",
            "X-Forwarded-Prefix",
            "X-Forwarded-Proto",
            "X-Openstack-Request-Id",
            "X-Roles",
        ]
    )

    @settings(max_examples=400, suppress_health_check=[HealthCheck.too_slow])
    @given(st.sampled_from([*ROUTES, *(route for route in ROUTES if route.has_body)]), st.data())
    def check(route, data):
        # One part is odd at a time, so that the checks behind the first one are reached too.
        odd = data.draw(st.sampled_from(["path", "query", "headers", *["body"] * 6 * route.has_body]))
        segment = data.draw(in_url if odd == "path" else uuids)
        target = "/".join(quote(segment) if "{" in part else part for part in route.path.split("/"))
        if odd == "query":
            pairs = st.tuples(st.sampled_from([*route.query, "other"]), in_url)
            target += "?" + urlencode(data.draw(st.lists(pairs, min_size=1, max_size=2)))
        headers = {"OpenStack-API-Version": "accelerator latest", "X-Service-Token": SERVICE_TOKEN}
        if odd == "headers":
            headers |= data.draw(st.dictionaries(header_names, header_values, min_size=1, max_size=3))
        body = good_bodies[f"{route.method} {route.path.partition('/{')[0]}"] if route.has_body else None
        if odd == "body":
            body = _replaced(body, data.draw(st.sampled_from(list(_places(body)))), data.draw(values))
        before = stored()
        answer = send(url, route.method, f"/v2{target}", headers, json.dumps(body).encode())
        assert answer[0] < 500
        if answer[0] >= 400:
            assert message_of(*answer)
            assert stored() == before

    check()
