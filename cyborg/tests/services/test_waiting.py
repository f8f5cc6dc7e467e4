"""Services start in any order: they say what they wait for, and are ready only once they have it."""

import requests

from cyborg.tests.services.deployment import VHOST


def test_services_wait_for_database_schema_broker_and_placement_and_then_go_on(deploy, database_server):
    site = deploy(database_server)
    site.database_server.stop()
    site.rabbitmq.stop()
    site.placement_proxy.is_down = True
    api = site.launch("api", api={"api_workers": 2})
    conductor, agent = site.launch("conductor"), site.launch("agent")

    def assert_api_is_unavailable():
        assert requests.get(f"{site.url}/healthcheck", timeout=60).status_code == 503
        site.admin.call("GET", "/device_profiles", expect=503)

    for daemon in (api, conductor):
        daemon.wait_for_log("Waiting for the database: The database is not available.")
    assert_api_is_unavailable()

    site.database_server.start()
    assert_api_is_unavailable()
    site.create_database()
    for daemon in (api, conductor):
        daemon.wait_for_log("run 'cyborg-dbsync upgrade'")
    assert_api_is_unavailable()

    site.dbsync("upgrade")
    for daemon in (api, conductor, agent):
        daemon.wait_for_log(f"Waiting for the message broker: 127.0.0.1:{site.rabbitmq.port}")
        assert not daemon.is_ready()

    site.rabbitmq.start()
    for daemon in (api, conductor, agent):
        daemon.wait_until_ready()
    assert api.log().count("cyborg-api is ready.") == 2
    conductor.wait_for_log("Waiting for Placement")

    site.placement_proxy.is_down = False
    site.add_profiles()
    site.allocate_and_release()
    for daemon in (api, conductor, agent):
        assert "Traceback" not in daemon.log()


def test_a_wrong_password_is_not_readiness_and_sigterm_ends_the_wait(deploy):
    site = deploy()
    site.create_database()
    site.dbsync("upgrade")
    broker = {"DEFAULT": {"transport_url": site.rabbitmq.url(VHOST).replace(":guest@", ":hunter2@")}}
    url = site.database_server.url(site.database_name).replace("root@", "root:hunter2@")
    waiting = {
        site.launch("agent", **broker): "Waiting for the message broker: It does not let us in",
        site.launch("api", api={"api_workers": 2}, **broker): "Waiting for the message broker",
        site.launch("conductor", database={"connection": url}): "Access denied for user 'root'",
    }
    for daemon, warning in waiting.items():
        daemon.wait_for_log(warning)
    site.admin.call(
        "POST", "/device_profiles", [{"name": "x", "groups": [{"resources:FPGA": "1"}]}], expect=503
    )
    for daemon in waiting:
        daemon.stop()
        assert not daemon.is_ready()
        assert "hunter2" not in daemon.log()
        assert "Traceback" not in daemon.log()
