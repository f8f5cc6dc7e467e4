"""The tables and rows of Cyborg's releases 4 to 17, for a take-over to find."""

import json
import re
from collections import defaultdict
from datetime import datetime, timedelta
from itertools import count

import sqlalchemy as sa

from cyborg.objects.names import new_uuid, provider_uuid

# By the first release that has each.
REVISIONS = {
    3: "c1b5abada09c",
    4: "60d8ac91fd20",
    5: "7e6f1f107f2b",
    6: "4cc1d79978fc",
    11: "6c77bd6afea5",
    17: "b47c8f2d1e3a",
}
REQUESTS = "extended_accelerator_requests"
_EPOCH = datetime(2024, 2, 29, 12)


def old_tables(release=17):
    metadata = sa.MetaData()

    def table(name, *columns, has_unique_uuid=True):
        sa.Table(
            name,
            metadata,
            sa.Column("id", sa.Integer, primary_key=True),
            sa.Column("uuid", sa.String(36), nullable=False, unique=has_unique_uuid),
            sa.Column("created_at", sa.DateTime),
            sa.Column("updated_at", sa.DateTime),
            *columns,
            mysql_charset="utf8",
        )

    def text(name, length=None, *, nullable=False):
        return sa.Column(name, sa.String(length) if length else sa.Text, nullable=nullable)

    def choice(name, words, *, nullable=False):
        return sa.Column(name, sa.Enum(*words.split(), name=f"old_{name}"), nullable=nullable)

    def link(name, target, *, nullable=False):
        return sa.Column(name, sa.ForeignKey(f"{target}.id"), nullable=nullable, index=True)

    later_columns = {
        11: choice("status", "enabled maintaining"),
        17: choice("device_state", "available allocated pending_cleaning cleaning error", nullable=True),
    }
    table(
        "devices",
        choice("type", "GPU FPGA AICHIP QAT NIC SSD MDEV PCI NVME"),
        *(text(name, 255) for name in ("vendor", "model", "hostname")),
        *(text(name, nullable=True) for name in ("std_board_info", "vendor_board_info")),
        *(column for since, column in later_columns.items() if release >= since),
    )
    table("controlpath_ids", link("device_id", "devices"), choice("cpid_type", "PCI"), text("cpid_info", 255))
    table(
        "deployables",
        *(link(name, "deployables", nullable=True) for name in ("parent_id", "root_id")),
        text("name", 255),
        sa.Column("num_accelerators", sa.Integer, nullable=False),
        link("device_id", "devices"),
        text("rp_uuid", 36, nullable=True),
        text("driver_name", 100, nullable=True),
        text("bitstream_id", 36, nullable=True),
    )
    table("attributes", link("deployable_id", "deployables"), text("key"), text("value"))
    table(
        "attach_handles",
        link("deployable_id", "deployables"),
        link("cpid_id", "controlpath_ids"),
        sa.Column("in_use", sa.Boolean),
        choice("attach_type", "PCI MDEV TEST_PCI"),
        text("attach_info", 255),
    )
    # As `create_schema` makes it, which is the laxer of the two ways.
    table(
        "device_profiles",
        text("name", 255),
        text("profile_json"),
        *([text("description", nullable=True)] if release >= 4 else []),
        has_unique_uuid=False,
    )
    table(
        REQUESTS,
        text("project_id", 255, nullable=True),
        choice("state", "Initial BindStarted Bound Unbound BindFailed Deleting"),
        link("device_profile_id", "device_profiles"),
        sa.Column("device_profile_group_id", sa.Integer, nullable=False),
        text("hostname", 255, nullable=True),
        *(text(name, 36, nullable=True) for name in ("device_rp_uuid", "instance_uuid")),
        link("attach_handle_id", "attach_handles", nullable=True),
        link("deployable_id", "deployables", nullable=True),
        choice("substate", "Initial"),
    )
    sa.Table("alembic_version", metadata, sa.Column("version_num", sa.String(32), primary_key=True))
    return metadata


def pci_info(address, **extra):
    """An address as a control path or a handle has it."""
    parts = dict(zip(("domain", "bus", "device", "function"), re.split("[:.]", address), strict=True))
    return json.dumps({**parts, **extra}, sort_keys=True)


class OldCloud:
    """Each method adds a row and returns it, as a dict that a test may damage until it calls `write`."""

    def __init__(self, release=17):
        self.release = release
        self.rows = defaultdict(list)
        # With gaps, and not from 1, so that ids that were not kept would show.
        self._ids = defaultdict(lambda: count(5, 2))
        self._control_paths = {}
        self._handles = defaultdict(list)

    def device(self, hostname, address, **columns):
        """Without an address it has no control path. The columns' defaults are the generic PCI driver's."""
        defaults = {
            "type": "GPU",
            "vendor": "10de",
            "model": "20b5",
            "std_board_info": json.dumps({"product_id": "20b5", "controller": None}),
            "vendor_board_info": "miss_vb_info",
            "status": "enabled",
            "device_state": "available",
        }
        device = self._add("devices", hostname=hostname, **defaults | columns)
        if address:
            self._control_paths[device["id"]] = self._add(
                "controlpath_ids", device_id=device["id"], cpid_type="PCI", cpid_info=pci_info(address)
            )
        return device

    def control_path(self, device):
        return self._control_paths[device["id"]]

    def deployable(self, device, name, resource_class, traits=(), **columns):
        defaults = {"num_accelerators": 1, "rp_uuid": provider_uuid(name), "driver_name": "NVIDIA"}
        deployable = self._add("deployables", device_id=device["id"], name=name, **defaults | columns)
        if resource_class:
            self.attribute(deployable, "rc", resource_class)
        for index, trait in enumerate(traits):
            self.attribute(deployable, f"trait{index}", trait)
        return deployable

    def attribute(self, deployable, key, value):
        return self._add("attributes", deployable_id=deployable["id"], key=key, value=value)

    def handle(self, deployable, attach_info, attach_type="PCI", **columns):
        handle = self._add(
            "attach_handles",
            deployable_id=deployable["id"],
            cpid_id=self._control_paths[deployable["device_id"]]["id"],
            attach_type=attach_type,
            attach_info=attach_info,
            **{"in_use": False, **columns},
        )
        self._handles[deployable["id"]].append(handle)
        return handle

    def handles(self, deployable):
        return self._handles[deployable["id"]]

    def fake_device(self, hostname, **columns):
        """Return its deployable."""
        device = self.device(
            hostname,
            "0000:0c:00.0",
            type="FPGA",
            vendor="0xABCD",
            model="miss model info",
            std_board_info=json.dumps({"device_id": "0xabcd", "class": "Fake class"}),
            vendor_board_info="fake_vendor_info",
            **columns,
        )
        name = re.sub(r"[^A-Za-z0-9_-]", "_", f"{hostname}_FakeDevice")
        deployable = self.deployable(device, name, None, num_accelerators=16, driver_name="fake")
        self.attribute(deployable, "traits1", "CUSTOM_FAKE_DEVICE")
        self.attribute(deployable, "rc", "FPGA")
        for number in range(1, 17):
            info = {"domain": "0000", "bus": "0c", "device": str(number // 8), "function": str(number % 8)}
            self.handle(deployable, json.dumps(info), "TEST_PCI")
        return deployable

    def profile(self, name, *groups, **columns):
        return self._add(
            "device_profiles", name=name, **{"profile_json": json.dumps({"groups": groups}), **columns}
        )

    def request(self, profile, state="Initial", **columns):
        defaults = {"project_id": "blue", "device_profile_group_id": 0, "substate": "Initial"}
        return self._add(REQUESTS, device_profile_id=profile["id"], state=state, **defaults | columns)

    def bound(self, profile, deployable, handle=None, **columns):
        """A Bound request of a new server, on the first free handle unless one is given."""
        handle = handle or next(one for one in self.handles(deployable) if not one["in_use"])
        handle["in_use"] = True
        device = self.rows["devices"][(deployable["device_id"] - 5) // 2]
        where = {
            "hostname": device["hostname"],
            "device_rp_uuid": deployable["rp_uuid"],
            "instance_uuid": new_uuid(),
            "attach_handle_id": handle["id"],
            "deployable_id": deployable["id"],
        }
        return self.request(profile, "Bound", **where | columns)

    def write(self, engine):
        """Replace whatever old tables the database has."""
        self.drop(engine)
        metadata = old_tables(self.release)
        version = {"version_num": REVISIONS[max(one for one in REVISIONS if one <= self.release)]}
        with engine.begin() as connection:
            metadata.create_all(connection)
            for table in metadata.sorted_tables:
                rows = [version] if table.name == "alembic_version" else self.rows[table.name]
                if filled := [{name: row.get(name) for name in table.c.keys()} for row in rows]:  # noqa: SIM118
                    connection.execute(table.insert(), filled)

    @staticmethod
    def drop(engine):
        with engine.begin() as connection:
            old_tables().drop_all(connection)

    def _add(self, table, **columns):
        row_id = next(self._ids[table])
        created_at = _EPOCH + timedelta(seconds=row_id)
        row = {"id": row_id, "uuid": new_uuid(), "created_at": created_at, "updated_at": None, **columns}
        self.rows[table].append(row)
        return row
