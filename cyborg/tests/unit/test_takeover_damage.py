"""However the old rows are damaged, the import succeeds, keeps every holder and drops nothing unnamed."""

import json

import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st
from oslo_config import cfg

from cyborg.cmd.startup import load_options
from cyborg.db import engine
from cyborg.takeover import command
from cyborg.tests.support.old_cloud import REQUESTS, OldCloud, pci_info

pytestmark = pytest.mark.slow
OUR_TABLES = {
    "devices": "device",
    "deployables": "deployable",
    "attributes": "attribute",
    "attach_handles": "attach_handle",
    "device_profiles": "device_profile",
    REQUESTS: "accelerator_request",
}
PARENTS = {"device_id": "devices", "deployable_id": "deployables"}
TEXTS = ("", "{", "[]", '{"groups": [{}]}', '{"bus": [1], "device": null}', "trait", "a\nb", "'%s\\")
DAMAGE = {
    "devices": ("hostname", "vendor", "std_board_info"),
    "controlpath_ids": ("cpid_info", "device_id"),
    "deployables": ("name", "rp_uuid", "device_id"),
    "attributes": ("key", "value", "deployable_id"),
    "attach_handles": ("attach_info", "attach_type", "in_use", "deployable_id"),
    "device_profiles": ("name", "uuid", "profile_json"),
    REQUESTS: ("state", "attach_handle_id", "device_profile_id", "device_profile_group_id", "instance_uuid"),
}


def small_cloud():
    old = OldCloud()
    profiles = [old.profile(name, {f"resources:{name}": "1"}) for name in ("PGPU", "VGPU")]
    for host in ("cn1", "cn2"):
        whole, sliced = (
            old.deployable(old.device(host, address), f"{host}_{address}", name, ["CUSTOM_A"])
            for address, name in (("0000:3b:00.0", "PGPU"), ("0000:af:00.0", "VGPU"))
        )
        old.bound(profiles[0], whole, old.handle(whole, pci_info("0000:3b:00.0")))
        for index in range(2):
            old.handle(sliced, pci_info("0000:af:00.0", asked_type="t", vgpu_mark=f"t_{index}"), "MDEV")
        old.bound(profiles[1], sliced)
    old.request(profiles[0], "BindStarted", device_profile_group_id=1)
    return old


def damage(old, draw):
    table = draw(st.sampled_from(sorted(DAMAGE)))
    rows, column = old.rows[table], draw(st.sampled_from((None, *DAMAGE[table])))
    index = draw(st.integers(0, len(rows) - 1))
    if column is None:
        if len(rows) > 1:
            del rows[index]
        return
    value = rows[draw(st.integers(0, len(rows) - 1))].get(column)
    if isinstance(value, str) and column not in ("state", "attach_type"):
        value = draw(st.just(value) | st.sampled_from(TEXTS))
    rows[index][column] = value


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    """On SQLite, the only database in which rows can lose their parents."""
    url = f"sqlite:///{tmp_path_factory.mktemp('db')}/cyborg.sqlite"
    conf = load_options(
        cfg.ConfigOpts(), [], engine.register_options, default_config_files=[], default_config_dirs=[]
    )
    conf.set_override("connection", url, "database")
    conf.set_override("sqlite_synchronous", False, "database")
    database, lax = engine.Database(conf), sa.create_engine(conf.database.connection)
    yield conf, database, lax
    database.close()
    lax.dispose()


@settings(max_examples=40)
@given(st.data())
def test_every_row_is_imported_or_named_and_every_holder_keeps_its_address(deployment, data):
    conf, database, lax = deployment
    old, lines = small_cloud(), []
    for _ in range(data.draw(st.integers(4, 16))):
        damage(old, data.draw)
    old.write(lax)
    command.upgrade(conf, database, lines.append, again=True)
    assert not any("\n" in line for line in lines)
    report = "\n".join(lines)
    with database.autocommit() as session:
        ours = {
            table: {row.id: row for row in session.execute(sa.text(f"SELECT * FROM {name}"))}
            for table, name in OUR_TABLES.items()
        }
    theirs = {table: {row["id"]: row for row in old.rows[table]} for table in OUR_TABLES}

    def lineage(row):
        yield row
        for column, table in PARENTS.items():
            if parent := theirs[table].get(row.get(column)):
                yield from lineage(parent)

    for table, rows in theirs.items():
        for row in rows.values():
            is_named = any(repr(one["uuid"])[1:-1] in report for one in lineage(row))
            assert row["id"] in ours[table] or is_named, row

    for request in old.rows[REQUESTS]:
        kept, handle = (
            ours[REQUESTS][request["id"]],
            theirs["attach_handles"].get(request.get("attach_handle_id")),
        )
        has_device = handle is not None and "hostname" in [*lineage(handle)][-1]
        assert (kept.state == "Bound") == (request["state"] == "Bound" and has_device)
        if kept.state == "Bound":
            held = ours["attach_handles"][kept.handle_id]
            assert held.state == "held"
            assert handle["attach_info"] in TEXTS or json.loads(held.info) == json.loads(
                handle["attach_info"]
            )
