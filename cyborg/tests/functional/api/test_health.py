"""/healthcheck, and the API while something that it needs is away."""

import pytest
import requests

from cyborg.db.migration import VERSION_TABLE, Schema
from cyborg.tests.functional.api.wire import refused
from cyborg.tests.support.clients import new_uuid

pytestmark = pytest.mark.database
LISTS = ("/device_profiles", "/accelerator_requests", "/devices", "/deployables", "/attributes")


def health(url, path="/healthcheck", **headers):
    response = requests.get(url + path, headers=headers, timeout=120)
    return response.status_code, response.text


def test_the_healthcheck_needs_no_token_and_obeys_its_options(site, tmp_path):
    assert health(site.url) == health(site.url, "/accelerator/healthcheck/") == (200, "OK")

    flag = tmp_path / "drain"
    options = {
        "backends": "cyborg_database,disable_by_file",
        "disable_by_file_path": flag,
        "ignore_proxied_requests": True,
    }
    url = site.start_api(healthcheck=options)
    assert health(url)[0] == 200
    assert health(url, **{"X-Forwarded-For": "192.0.2.1"})[0] == 404
    flag.touch()
    assert health(url)[0] == 503


def test_every_read_is_503_while_the_database_is_unreachable_or_empty(site, api_on, tmp_path):
    directory = tmp_path / "later"
    url = api_on(f"sqlite:///{directory}/cyborg.sqlite")
    reads = [*LISTS, *(f"{path}/{new_uuid()}" for path in LISTS), "/services"]
    for cause in ("not available", "cyborg-dbsync upgrade"):
        status, text = health(url)
        assert (status, cause in text, str(directory) in text) == (503, True, False)
        for path in reads:
            refused(site.api(url=url, version="2.6"), "GET", path, None, 503, cause)
        site.api(url=url).call("GET", "", expect=200)
        directory.mkdir(exist_ok=True)


def test_the_api_recovers_by_itself_once_the_schema_is_current(site):
    version = Schema(site.database).version()
    site.sql(f"DELETE FROM {VERSION_TABLE}")
    site.sql("ALTER TABLE attribute RENAME TO attribute_to_come")
    try:
        assert health(site.url)[0] == 503
        refused(site.admin, "GET", "/attributes", None, 503, "database")
    finally:
        site.sql("ALTER TABLE attribute_to_come RENAME TO attribute")
        site.sql(f"INSERT INTO {VERSION_TABLE} VALUES (:version)", version=version)
    assert health(site.url) == (200, "OK")
    assert site.admin.get("/attributes") == {"attributes": []}


def test_reads_go_on_without_a_conductor_but_nothing_does_without_keystone(site, fake_node):
    # A broker that has the conductor's queue can only time out.
    api = site.api(url=site.start_api(DEFAULT={"rpc_response_timeout": 1}))
    site.conductors.pop().stop()
    assert len(api.devices()) == 1
    refused(api, "DELETE", f"/attributes/{new_uuid()}", None, 503, "conductor")
    site.start_conductor()
    site.admin.create("fpga")

    site.keystone.is_down = True
    site.api("green:admin").call("GET", "/devices", expect=503)
