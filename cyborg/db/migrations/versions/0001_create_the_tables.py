"""Create the tables"""

from typing import Any

import sqlalchemy as sa
from alembic import context, op

from cyborg.db import types

revision = "0001"
down_revision = None


def _required(name: str, column_type: Any) -> sa.Column[Any]:
    return sa.Column(name, column_type, nullable=False)


# MySQL commits each of these by itself, so an interrupted upgrade finds some of them done.
def _table(name: str, *parts: sa.schema.SchemaItem) -> None:
    if not sa.inspect(op.get_bind()).has_table(name):
        op.create_table(name, *parts, mysql_engine=context.config.attributes["mysql_engine"])


def _index(table: str, *columns: str) -> None:
    name = "_".join(("ix", table, *columns))
    if not sa.inspect(op.get_bind()).has_index(table, name):
        op.create_index(name, table, columns)


def upgrade() -> None:
    _table(
        "conductor",
        _required("id", sa.Integer()),
        _required("uuid", types.ExactText(36)),
        _required("name", types.ExactText(255)),
        _required("version", types.ExactText(255)),
        _required("heard_at", types.Timestamp),
        _required("alive_until", types.Timestamp),
        _required("created_at", types.Timestamp),
        sa.Column("updated_at", types.Timestamp),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name"),
        sa.UniqueConstraint("uuid"),
    )
    _table(
        "device_profile",
        _required("id", sa.Integer()),
        _required("uuid", types.ExactText(36)),
        _required("name", types.ExactText(255)),
        _required("folded_name", types.ExactText(255)),
        sa.Column("description", types.ExactText()),
        _required("request_groups", types.Json()),
        _required("created_at", types.Timestamp),
        sa.Column("updated_at", types.Timestamp),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("folded_name"),
        sa.UniqueConstraint("name"),
        sa.UniqueConstraint("uuid"),
    )
    _table(
        "host",
        _required("id", sa.Integer()),
        _required("uuid", types.ExactText(36)),
        _required("name", types.ExactText(255)),
        _required("provider_names", types.Json()),
        _required("hostname", types.ExactText(255)),
        sa.Column("root_provider_uuid", types.ExactText(36)),
        _required("standalone", sa.Boolean()),
        _required("version", types.ExactText(255)),
        _required("boot_id", types.ExactText(255)),
        _required("digest", types.ExactText(255)),
        _required("report_sequence", sa.Integer()),
        _required("heartbeat_interval", sa.Integer()),
        _required("heard_at", types.Timestamp),
        _required("alive_until", types.Timestamp),
        _required("silent", sa.Boolean()),
        _required("created_at", types.Timestamp),
        sa.Column("updated_at", types.Timestamp),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name"),
        sa.UniqueConstraint("uuid"),
    )
    _index("host", "hostname")
    _index("host", "silent", "alive_until")
    _table(
        "operation",
        _required("id", types.BigId),
        _required("uuid", types.ExactText(36)),
        _required("host_id", sa.Integer()),
        _required("device_id", sa.Integer()),
        _required("target", types.ExactText(36)),
        _required("action", sa.String(32)),
        _required("arguments", types.Json()),
        _required("handles", types.Json()),
        sa.Column("holder", types.ExactText(36)),
        sa.Column("user_id", types.ExactText(255)),
        sa.Column("project_id", types.ExactText(255)),
        _required("state", sa.String(32)),
        sa.Column("stage", types.ExactText()),
        _required("attempt", sa.Integer()),
        sa.Column("token", types.ExactText(36)),
        sa.Column("deadline", types.Timestamp),
        sa.Column("error", types.ExactText()),
        sa.Column("started_at", types.Timestamp),
        sa.Column("finished_at", types.Timestamp),
        _required("created_at", types.Timestamp),
        sa.Column("updated_at", types.Timestamp),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("uuid"),
    )
    _index("operation", "deadline")
    _index("operation", "device_id", "state")
    _index("operation", "finished_at")
    _index("operation", "host_id", "state")
    _index("operation", "target")
    _table(
        "project",
        _required("id", types.ExactText(255)),
        _required("generation", types.BigId),
        sa.PrimaryKeyConstraint("id"),
    )
    _table(
        "device",
        _required("id", sa.Integer()),
        _required("uuid", types.ExactText(36)),
        _required("host_id", sa.Integer()),
        sa.Column("address", types.ExactText(255)),
        _required("last_address", types.ExactText(255)),
        _required("ids", types.ExactText(255)),
        sa.Column("serial", types.ExactText(255)),
        _required("driver", types.ExactText(255)),
        _required("type", types.ExactText(255)),
        _required("vendor", types.ExactText(255)),
        _required("model", types.ExactText(255)),
        _required("std_board_info", types.ExactText()),
        _required("vendor_board_info", types.ExactText()),
        _required("capabilities", types.Json()),
        _required("reset_cleans", sa.Boolean()),
        sa.Column("pending_layout", types.ExactText()),
        sa.Column("layout_error", types.ExactText()),
        _required("status", sa.String(32)),
        sa.Column("disabled_reason", types.ExactText()),
        _required("missing", sa.Boolean()),
        sa.Column("problem", types.ExactText()),
        _required("condition_since", types.Timestamp),
        _required("generation", types.BigId),
        _required("created_at", types.Timestamp),
        sa.Column("updated_at", types.Timestamp),
        sa.ForeignKeyConstraint(["host_id"], ["host.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("host_id", "address"),
        sa.UniqueConstraint("uuid"),
    )
    _table(
        "deployable",
        _required("id", sa.Integer()),
        _required("uuid", types.ExactText(36)),
        _required("device_id", sa.Integer()),
        _required("key", types.ExactText(255)),
        _required("name", types.ExactText(255)),
        _required("provider_uuid", types.ExactText(36)),
        _required("driver_name", types.ExactText(255)),
        _required("resource_class", types.ExactText(255)),
        _required("num_accelerators", sa.Integer()),
        _required("traits", types.Json()),
        _required("owned_traits", types.Json()),
        _required("owned_classes", types.Json()),
        _required("unallocated", sa.Integer()),
        _required("revision", types.BigId),
        sa.Column("publish_due", types.Timestamp),
        _required("publish_failures", sa.Integer()),
        sa.Column("audit_due", types.Timestamp),
        _required("created_at", types.Timestamp),
        sa.Column("updated_at", types.Timestamp),
        sa.ForeignKeyConstraint(["device_id"], ["device.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("device_id", "key"),
        sa.UniqueConstraint("provider_uuid"),
        sa.UniqueConstraint("uuid"),
    )
    _index("deployable", "audit_due")
    _index("deployable", "name")
    _index("deployable", "publish_due")
    _table(
        "attach_handle",
        _required("id", sa.Integer()),
        _required("uuid", types.ExactText(36)),
        _required("deployable_id", sa.Integer()),
        _required("key", types.ExactText(255)),
        _required("type", types.ExactText(255)),
        _required("info", types.Json()),
        _required("needs_agent", sa.Boolean()),
        _required("stateful", sa.Boolean()),
        _required("managed", sa.Boolean()),
        sa.Column("numa_node", sa.Integer()),
        _required("state", sa.String(32)),
        _required("missing", sa.Boolean()),
        sa.Column("withheld", types.ExactText()),
        sa.Column("error", types.ExactText()),
        _required("created_at", types.Timestamp),
        sa.Column("updated_at", types.Timestamp),
        sa.ForeignKeyConstraint(["deployable_id"], ["deployable.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("deployable_id", "key"),
        sa.UniqueConstraint("uuid"),
    )
    _table(
        "attribute",
        _required("id", sa.Integer()),
        _required("uuid", types.ExactText(36)),
        _required("deployable_id", sa.Integer()),
        _required("key", types.ExactText(255)),
        _required("value", types.ExactText()),
        _required("from_driver", sa.Boolean()),
        _required("created_at", types.Timestamp),
        sa.Column("updated_at", types.Timestamp),
        sa.ForeignKeyConstraint(["deployable_id"], ["deployable.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("uuid"),
    )
    _index("attribute", "deployable_id")
    _table(
        "accelerator_request",
        _required("id", types.BigId),
        _required("uuid", types.ExactText(36)),
        sa.Column("project_id", types.ExactText(255)),
        _required("state", sa.String(32)),
        _required("profile_id", sa.Integer()),
        _required("profile_name", types.ExactText(255)),
        _required("group_index", sa.Integer()),
        _required("request_group", types.Json()),
        _required("resource_class", types.ExactText(255)),
        _required("amount", sa.Integer()),
        sa.Column("hostname", types.ExactText(255)),
        sa.Column("provider_uuid", types.ExactText(36)),
        sa.Column("instance_uuid", types.ExactText(36)),
        sa.Column("device_id", sa.Integer()),
        sa.Column("deployable_id", sa.Integer()),
        sa.Column("handle_id", sa.Integer()),
        _required("by_nova", sa.Boolean()),
        _required("of_server", sa.Boolean()),
        _required("additive", sa.Boolean()),
        sa.Column("failure_reason", types.ExactText()),
        sa.Column("deadline", types.Timestamp),
        sa.Column("event_due", types.Timestamp),
        sa.Column("leak_check_due", types.Timestamp),
        _required("generation", sa.Integer()),
        _required("created_at", types.Timestamp),
        sa.Column("updated_at", types.Timestamp),
        sa.ForeignKeyConstraint(["handle_id"], ["attach_handle.id"]),
        sa.ForeignKeyConstraint(["profile_id"], ["device_profile.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("handle_id"),
        sa.UniqueConstraint("uuid"),
    )
    _index("accelerator_request", "deadline")
    _index("accelerator_request", "deployable_id", "state")
    _index("accelerator_request", "event_due")
    _index("accelerator_request", "instance_uuid")
    _index("accelerator_request", "leak_check_due")
    _index("accelerator_request", "profile_id")
    _index("accelerator_request", "project_id", "state")
