"""What releases 18 and 19 differ in, at each stage of the rolling upgrade. Rewrite it when the pin moves.

- An object: DeviceReport 1.1 says what its driver was tested on, and Nudge 1.1 can ask for a scan.
- A method: rescan_host, at RPC 2.1.
- The schema: device.tested_on, with its data migration.
"""

import re

from cyborg.tests.services.deployment import HOST
from cyborg.tests.support.clients import fault
from cyborg.tests.support.waiting import eventually


def without_expected_errors(log):
    """Release 18 logs a traceback for a call that it does not understand, though the caller copes."""
    lines = re.compile(r"^.* ERROR oslo_messaging\.rpc\.server .*\n", re.MULTILINE)
    errors = "".join(lines.findall(log))
    expected = errors.count("UnsupportedVersion: ") + errors.count("IncompatibleObjectVersion: ")
    return lines.sub("", log) if errors.count("Exception during message handling") <= expected else log


def stop_old_conductor(site, conductor, claimants):
    """Release 18 drops the calls that reach it as it stops, as doc/upgrades.md warns."""
    with claimants.paused():
        for state in ("queued", "running"):
            eventually(lambda state=state: not site.admin.get("/operations", state=state)["operations"])
        conductor.stop()


def _rescan(admin, host):
    (agent,) = admin.get("/services", host=host)["services"]
    return admin.call("POST", f"/services/{agent['uuid']}/rescan")


def _experimental(admin):
    return {(one["hostname"], one["type"], one["experimental"]) for one in admin.devices()}


def with_an_old_conductor(site, new_admin):
    # Whichever conductor takes it.
    for _ in range(4):
        refusal = _rescan(new_admin, "cn2")
        assert (refusal.status_code, "Upgrade every conductor" in fault(refusal)) == (409, True)
    assert _experimental(new_admin) == {(HOST, "PCI", None), (HOST, "FPGA", None), ("cn2", "FPGA", None)}
    assert site.admin.call("GET", "/devices").headers["OpenStack-API-Version"] == "accelerator 2.6"


def with_an_old_agent(site):
    eventually(lambda: ("cn2", "FPGA", True) in _experimental(site.admin), "the new agent to report again")
    eventually(lambda: _rescan(site.admin, "cn2").status_code == 202, "the pin to follow")
    eventually(lambda: f"Upgrade the agent on {HOST}" in fault(_rescan(site.admin, HOST)), "the refusal")
    assert (HOST, "PCI", None) in _experimental(site.admin)
    assert "3 migrated, 0 left" in site.dbsync("online_data_migrations")
    assert _experimental(site.admin) == {(HOST, "PCI", False), (HOST, "FPGA", True), ("cn2", "FPGA", True)}


def when_all_are_new(site):
    assert _rescan(site.admin, HOST).status_code == 202
