from dataclasses import replace

import pytest

from cyborg.sim.host import SimulatedHost
from cyborg.tests.manual.reader import Reader, blocks
from cyborg.tests.support.local import ANY_PORTS, Local
from cyborg.tests.support.waiting import eventually

pytestmark = pytest.mark.slow
PAGES = ("README.md", "doc/user/quickstart.md")
OPERATORS_PAGES = ("doc/admin/unavailable.md", "doc/admin/lifecycle.md", "doc/admin/operations.md")
USERS_PAGES = tuple(
    f"doc/user/{name}.md"
    for name in ("commands", "profiles", "standalone", "attach", "hot-plug", "bitstreams")
)


def test_the_default_rack_is_healthy_and_does_what_the_readme_and_the_quick_start_show(tmp_path, monkeypatch):
    # That script installs, and then starts this program.
    assert [blocks(page, "sh") for page in PAGES] == [["tools/run\n"]] * 2
    with Local(tmp_path, "--simulate", *ANY_PORTS) as local:
        local.read_greeting()

        def troubles():
            devices = local.api.devices()
            return [(one["type"], one["device_state"]) for one in devices if one["health"]["reason"]]

        eventually(lambda: troubles() == [("NVME", "error")], "only the disk that awaits its first clean")
        reader = Reader(local, tmp_path, monkeypatch)
        for page in (*OPERATORS_PAGES, *PAGES, *USERS_PAGES):
            reader.follow(page)
            assert local.api.requests() == []
        assert [one for one in local.api.deployables() if one["bitstream_id"]] != []
        swap_a_broken_card(local, reader, tmp_path)
        use_commands_that_differ_without_keystone(local, reader.openstack)


def swap_a_broken_card(local, reader, home):
    host, slot = SimulatedHost(home / ".local/state/cyborg-local/hosts/sim1"), "0000:3b:00.0"
    host.change(slot, reset_fails=True)
    reader.openstack.refusal(f"device reset sim1:{slot} --wait")
    by_hand = {
        "openstack accelerator service rescan sim1": lambda: host.plug(
            replace(host.unplug(slot), serial="a1003", reset_fails=False)
        )
    }
    reader.follow("doc/admin/maintenance.md", by_hand)
    (new,) = local.api.deployables(device_uuid=f"sim1:{slot}")
    eventually(lambda: local.placement.capacity(new["rp_uuid"]) == (1, 0), "the new card on offer")
    eventually(lambda: f"sim1_{slot}" not in local.placement.providers(), "the old card's provider gone")


def use_commands_that_differ_without_keystone(local, openstack):
    openstack.run("claim create volume")
    assert openstack.run("device tree").count("- claim ") == 1
    assert openstack.json("bind failure list --instance volume") == []
    local.api.delete(*(one["uuid"] for one in local.api.requests()))
    assert [one["state"] for one in openstack.json("claim list")] == ["Unbound"]
