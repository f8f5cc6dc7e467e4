"""The procedure of doc/install/upgrades.md, from the previous release's own code, under steady claims.

The story holds for any two releases. What only these two differ in is checked by `crossing.py`.
"""

import json
import re

from cyborg.objects import releases
from cyborg.objects.names import provider_uuid
from cyborg.tests.services import crossing
from cyborg.tests.services.claimants import Claimants
from cyborg.tests.services.deployment import FAKE, HOST
from cyborg.tests.services.other_releases import disturbances, later_release, previous_release
from cyborg.tests.support import programs
from cyborg.tests.support.clients import Api
from cyborg.tests.support.ports import LOOPBACK, free_port
from cyborg.tests.support.site import GPU, OTHER_GPU, gpu
from cyborg.tests.support.waiting import TIMEOUT, eventually

OLD, NEW = (release.number for release in releases.RELEASES[-2:])
# No request is answered before its bind is done, even while an agent restarts.
PATIENT = {"bind_timeout": 100}


def running(site):
    services = site.admin.get("/services", state="up")["services"]
    return {one["host"]: releases.number_of(one["version"]) for one in services}


def status(site):
    """The details of each check that did not succeed, which must be a warning."""
    arguments = "--config-file", site.config_file(), "upgrade", "check", "--json"
    result = programs.run(site.directory, "cyborg-status", *arguments)
    assert result.returncode in (0, 1), result
    return {one["check"]: one["details"] for one in json.loads(result.stdout)["checks"] if one["result"]}


def unexpected_errors(daemon, *, is_old_conductor):
    """oslo.messaging logs a traceback for each call of a later release, which is then repeated or refused."""
    lines = daemon.log().splitlines()
    if not is_old_conductor:
        return [line for line in lines if "Traceback" in line]
    return [
        line
        for line in lines
        if ("Traceback" in line and "oslo_messaging.rpc.server" not in line)
        or (
            "Exception during" in line and not re.search("UnsupportedVersion|IncompatibleObjectVersion", line)
        )
    ]


def all_ready(*daemons):
    for daemon in daemons:
        daemon.wait_until_ready()
    return daemons


def test_each_part_is_replaced_in_turn_and_no_request_fails(deploy, tmp_path):
    previous, version = previous_release(tmp_path / "previous")
    assert releases.number_of(version) == OLD, "Move PREVIOUS_COMMIT to the previous release's last commit."
    site = deploy()
    site.hardware.plug(gpu(OTHER_GPU))
    crossing.plug_cards(site)
    site.create_database()
    with previous.in_use():
        site.dbsync("upgrade")
        first, second, old_api, old_agent = daemons = all_ready(
            site.launch("conductor", DEFAULT={"host": "first"}),
            site.launch("conductor", DEFAULT={"host": "second"}),
            site.launch("api", DEFAULT=PATIENT),
            site.launch("agent"),
        )
    site.add_profiles()
    assert running(site) == {"first": OLD, "second": OLD, HOST: OLD}
    held = site.bind_gpu()
    with site.hardware.tenant(GPU, "kept"):
        pass
    before = site.admin.request(held), site.admin.get("/device_profiles"), site.placement.providers().keys()
    writes = disturbances(site.hardware, GPU)

    def use_the_other_gpu():
        assert site.hardware.memory(OTHER_GPU) is None
        with site.hardware.tenant(OTHER_GPU, "secret"):
            pass

    def start_conductor(name):
        return site.start("conductor", DEFAULT={"host": name, "periodic_interval": 1})

    with Claimants(site.url) as claimants:
        claimants.add("fpga", HOST, FAKE)
        claimants.add("gpu", HOST, provider_uuid(f"{HOST}_{OTHER_GPU}"), use_the_other_gpu)
        claimants.see_progress()

        crossing.before_the_upgrade(status(site))
        site.dbsync("upgrade")
        crossing.before_the_upgrade(status(site))
        claimants.see_progress()

        # Out of turn, an API and a new host's agent meet only conductors that are older than they are.
        port = free_port()
        new_url = f"http://{LOOPBACK}:{port}"
        daemons += all_ready(
            site.launch("api", DEFAULT=PATIENT, api={"port": port}),
            site.launch(
                "agent",
                DEFAULT={"host": "cn2", "state_path": tmp_path / "cn2", "periodic_interval": 2},
                agent={"enabled_drivers": "fake_driver"},
            ),
        )
        new_admin = Api(new_url, version="latest")
        eventually(lambda: running(site) == {"first": OLD, "second": OLD, HOST: OLD, "cn2": NEW})
        claimants.balance_over(site.url, new_url)
        crossing.with_only_old_conductors(site, new_admin)

        first.stop()
        daemons += (renewed := start_conductor("first"),)
        eventually(lambda: running(site) == {"first": NEW, "second": OLD, HOST: OLD, "cn2": NEW})
        claimants.see_progress()
        crossing.with_an_old_conductor(site, new_admin)

        second.stop()
        daemons += (start_conductor("second"),)
        claimants.see_progress()
        crossing.with_an_old_api(site, new_admin)

        claimants.balance_over(new_url)
        assert site.admin.request(held) == before[0]
        old_api.stop()
        site.admin = new_admin
        site.nova.url = new_url
        crossing.with_an_old_agent(site)

        old_agent.stop()
        daemons += (agent := site.start("agent"),)
        eventually(lambda: running(site) == dict.fromkeys(("first", "second", HOST, "cn2"), NEW))
        claimants.see_progress()
        site.dbsync("online_data_migrations")
        crossing.when_all_are_new(site)

        # The next upgrade begins like this.
        renewed.stop()
        claimants.see_progress()
    print(f"{claimants.count} claims were made meanwhile.")

    def open_records():
        records = site.admin.get("/usage")["usage"]
        return [(one["request_uuid"], one["started_at"]) for one in records if not one["ended_at"]]

    eventually(lambda: open_records() == [(held, before[0]["updated_at"])], "only the old holder's usage")
    assert sum(one["held"] for one in site.admin.get("/capacity/totals")["totals"]) == 1
    assert before[2] <= site.placement.providers().keys()
    assert (site.admin.request(held)["state"], site.hardware.memory(GPU)) == ("Bound", "kept")
    assert disturbances(site.hardware, GPU) == writes
    site.nova.delete(held)
    options = crossing.after_the_last_old_holder(site, lambda: status(site))
    agent.stop()
    daemons += (site.start("agent", **options),)
    site.wait_until_clean()
    assert status(site) == {}
    for daemon in daemons:
        assert unexpected_errors(daemon, is_old_conductor=daemon in (first, second)) == []


def refusals(*daemons):
    """The last line of each, which must end by itself and never be ready."""
    for daemon in daemons:
        assert daemon.process.wait(2 * TIMEOUT) == 1
        assert not daemon.is_ready()
        assert "Traceback" not in daemon.log()
    return [next(line for line in one.log().splitlines() if line.startswith("error: ")) for one in daemons]


def test_a_service_that_is_three_releases_away_refuses_to_start(deploy, tmp_path):
    later, site = later_release(tmp_path / "later", ahead=releases.MOST_APART + 1), deploy()
    site.create_database()
    site.dbsync("upgrade")
    conductor = site.start("conductor", DEFAULT={"host": "controller"})
    with later.in_use():
        too_new = [site.launch("agent"), site.launch("conductor")]
    of_agent, of_conductor = refusals(*too_new)
    assert f"Release {NEW + 3} is too new for a cyborg-conductor of release {NEW}" in of_agent
    assert f"Release {NEW + 3} is too new for the conductor controller ({NEW}." in of_conductor

    conductor.stop()
    site.database_server.sql(f"DELETE FROM {site.database_name}.conductor")
    with later.in_use():
        site.start("conductor", DEFAULT={"host": "controller"})
    of_agent, of_api = refusals(site.launch("agent"), site.launch("api", api={"api_workers": 2}))
    assert f"Release {NEW} is too old for a cyborg-conductor of release {NEW + 3}" in of_agent
    assert f"Release {NEW} is too old for this database, as used by the conductor controller" in of_api
