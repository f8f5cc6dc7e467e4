"""Create the tables of release 19"""

import sqlalchemy as sa

from cyborg.db import types
from cyborg.db.migrations.steps import add_index, add_table, required

revision = "0006"
down_revision = None


def upgrade() -> None:
    add_table(
        "conductor",
        required("id", sa.Integer()),
        required("uuid", types.ExactText(36)),
        required("name", types.ExactText(255)),
        required("version", types.ExactText(255)),
        required("heard_at", types.Timestamp),
        required("alive_until", types.Timestamp),
        required("created_at", types.Timestamp),
        sa.Column("updated_at", types.Timestamp),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name"),
        sa.UniqueConstraint("uuid"),
    )
    add_table(
        "device_profile",
        required("id", sa.Integer()),
        required("uuid", types.ExactText(36)),
        required("name", types.ExactText(255)),
        required("folded_name", types.ExactText(255)),
        sa.Column("description", types.ExactText()),
        required("request_groups", types.Json()),
        required("created_at", types.Timestamp),
        sa.Column("updated_at", types.Timestamp),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("folded_name"),
        sa.UniqueConstraint("name"),
        sa.UniqueConstraint("uuid"),
    )
    add_table(
        "host",
        required("id", sa.Integer()),
        required("uuid", types.ExactText(36)),
        required("name", types.ExactText(255)),
        required("provider_names", types.Json()),
        required("hostname", types.ExactText(255)),
        sa.Column("root_provider_uuid", types.ExactText(36)),
        required("standalone", sa.Boolean()),
        required("version", types.ExactText(255)),
        required("boot_id", types.ExactText(255)),
        required("digest", types.ExactText(255)),
        required("report_sequence", sa.Integer()),
        required("heartbeat_interval", sa.Integer()),
        required("heard_at", types.Timestamp),
        required("alive_until", types.Timestamp),
        required("silent", sa.Boolean()),
        required("created_at", types.Timestamp),
        sa.Column("updated_at", types.Timestamp),
        sa.Column("inherits", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name"),
        sa.UniqueConstraint("uuid"),
    )
    add_index("host", "hostname")
    add_index("host", "silent", "alive_until")
    add_table(
        "operation",
        required("id", types.BigId),
        required("uuid", types.ExactText(36)),
        required("host_id", sa.Integer()),
        required("device_id", sa.Integer()),
        required("target", types.ExactText(36)),
        required("action", sa.String(32)),
        required("arguments", types.Json()),
        required("handles", types.Json()),
        sa.Column("holder", types.ExactText(36)),
        sa.Column("user_id", types.ExactText(255)),
        sa.Column("project_id", types.ExactText(255)),
        required("state", sa.String(32)),
        sa.Column("stage", types.ExactText()),
        required("attempt", sa.Integer()),
        sa.Column("token", types.ExactText(36)),
        sa.Column("deadline", types.Timestamp),
        sa.Column("error", types.ExactText()),
        sa.Column("started_at", types.Timestamp),
        sa.Column("finished_at", types.Timestamp),
        required("created_at", types.Timestamp),
        sa.Column("updated_at", types.Timestamp),
        sa.Column("bitstream", types.Json()),
        sa.Column("percent", sa.Integer(), nullable=False, server_default="0"),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("uuid"),
    )
    add_index("operation", "deadline")
    add_index("operation", "device_id", "state")
    add_index("operation", "finished_at")
    add_index("operation", "host_id", "state")
    add_index("operation", "target")
    add_table(
        "project",
        required("id", types.ExactText(255)),
        required("generation", types.BigId),
        sa.PrimaryKeyConstraint("id"),
    )
    add_table(
        "device",
        required("id", sa.Integer()),
        required("uuid", types.ExactText(36)),
        required("host_id", sa.Integer()),
        sa.Column("address", types.ExactText(255)),
        required("last_address", types.ExactText(255)),
        required("ids", types.ExactText(255)),
        sa.Column("serial", types.ExactText(255)),
        required("driver", types.ExactText(255)),
        required("type", types.ExactText(255)),
        required("vendor", types.ExactText(255)),
        required("model", types.ExactText(255)),
        required("std_board_info", types.ExactText()),
        required("vendor_board_info", types.ExactText()),
        required("capabilities", types.Json()),
        required("reset_cleans", sa.Boolean()),
        sa.Column("pending_layout", types.ExactText()),
        sa.Column("layout_error", types.ExactText()),
        required("status", sa.String(32)),
        sa.Column("disabled_reason", types.ExactText()),
        required("missing", sa.Boolean()),
        sa.Column("problem", types.ExactText()),
        required("condition_since", types.Timestamp),
        required("generation", types.BigId),
        required("created_at", types.Timestamp),
        sa.Column("updated_at", types.Timestamp),
        sa.Column("image", types.Json()),
        sa.Column("tested_on", sa.String(32)),
        sa.ForeignKeyConstraint(["host_id"], ["host.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("host_id", "address"),
        sa.UniqueConstraint("uuid"),
    )
    add_table(
        "deployable",
        required("id", sa.Integer()),
        required("uuid", types.ExactText(36)),
        required("device_id", sa.Integer()),
        required("key", types.ExactText(255)),
        required("name", types.ExactText(255)),
        required("provider_uuid", types.ExactText(36)),
        required("driver_name", types.ExactText(255)),
        required("resource_class", types.ExactText(255)),
        required("num_accelerators", sa.Integer()),
        required("traits", types.Json()),
        required("owned_traits", types.Json()),
        required("owned_classes", types.Json()),
        required("unallocated", sa.Integer()),
        required("revision", types.BigId),
        sa.Column("publish_due", types.Timestamp),
        required("publish_failures", sa.Integer()),
        sa.Column("audit_due", types.Timestamp),
        required("created_at", types.Timestamp),
        sa.Column("updated_at", types.Timestamp),
        sa.Column("pool", types.Json()),
        sa.Column("bitstream_id", types.ExactText(36)),
        sa.Column("publish_urgent", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("capacity_revision", types.BigId),
        sa.Column("published_digest", types.ExactText(255)),
        sa.Column("published_at", types.Timestamp),
        sa.Column("inherited", types.Json()),
        sa.ForeignKeyConstraint(["device_id"], ["device.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("device_id", "key"),
        sa.UniqueConstraint("provider_uuid"),
        sa.UniqueConstraint("uuid"),
    )
    add_index("deployable", "audit_due")
    add_index("deployable", "name")
    add_index("deployable", "publish_due")
    add_index("deployable", "publish_urgent", "publish_due")
    add_table(
        "attach_handle",
        required("id", sa.Integer()),
        required("uuid", types.ExactText(36)),
        required("deployable_id", sa.Integer()),
        required("key", types.ExactText(255)),
        required("type", types.ExactText(255)),
        required("info", types.Json()),
        required("needs_agent", sa.Boolean()),
        required("stateful", sa.Boolean()),
        required("managed", sa.Boolean()),
        sa.Column("numa_node", sa.Integer()),
        required("state", sa.String(32)),
        required("missing", sa.Boolean()),
        sa.Column("withheld", types.ExactText()),
        sa.Column("error", types.ExactText()),
        required("created_at", types.Timestamp),
        sa.Column("updated_at", types.Timestamp),
        sa.Column("amount", sa.Integer(), nullable=False, server_default="1"),
        sa.Column("cells", types.Json()),
        sa.Column("companion", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("prepared_info", types.Json()),
        sa.ForeignKeyConstraint(["deployable_id"], ["deployable.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("deployable_id", "key"),
        sa.UniqueConstraint("uuid"),
    )
    add_table(
        "attribute",
        required("id", sa.Integer()),
        required("uuid", types.ExactText(36)),
        required("deployable_id", sa.Integer()),
        required("key", types.ExactText(255)),
        required("value", types.ExactText()),
        required("from_driver", sa.Boolean()),
        required("created_at", types.Timestamp),
        sa.Column("updated_at", types.Timestamp),
        sa.ForeignKeyConstraint(["deployable_id"], ["deployable.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("uuid"),
    )
    add_index("attribute", "deployable_id")
    add_table(
        "accelerator_request",
        required("id", types.BigId),
        required("uuid", types.ExactText(36)),
        sa.Column("project_id", types.ExactText(255)),
        required("state", sa.String(32)),
        required("profile_id", sa.Integer()),
        required("profile_name", types.ExactText(255)),
        required("group_index", sa.Integer()),
        required("request_group", types.Json()),
        required("resource_class", types.ExactText(255)),
        required("amount", sa.Integer()),
        sa.Column("hostname", types.ExactText(255)),
        sa.Column("provider_uuid", types.ExactText(36)),
        sa.Column("instance_uuid", types.ExactText(36)),
        sa.Column("device_id", sa.Integer()),
        sa.Column("deployable_id", sa.Integer()),
        sa.Column("handle_id", sa.Integer()),
        required("by_nova", sa.Boolean()),
        required("of_server", sa.Boolean()),
        required("additive", sa.Boolean()),
        sa.Column("failure_reason", types.ExactText()),
        sa.Column("deadline", types.Timestamp),
        sa.Column("event_due", types.Timestamp),
        sa.Column("leak_check_due", types.Timestamp),
        required("generation", sa.Integer()),
        required("created_at", types.Timestamp),
        sa.Column("updated_at", types.Timestamp),
        sa.Column("settings", types.Json()),
        sa.Column("bitstream", types.Json()),
        sa.Column("owner_check_due", types.Timestamp),
        sa.ForeignKeyConstraint(["handle_id"], ["attach_handle.id"]),
        sa.ForeignKeyConstraint(["profile_id"], ["device_profile.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("handle_id"),
        sa.UniqueConstraint("uuid"),
    )
    add_index("accelerator_request", "deadline")
    add_index("accelerator_request", "deployable_id", "state")
    add_index("accelerator_request", "event_due")
    add_index("accelerator_request", "instance_uuid")
    add_index("accelerator_request", "leak_check_due")
    add_index("accelerator_request", "profile_id")
    add_index("accelerator_request", "project_id", "state")
    add_index("accelerator_request", "owner_check_due")
    add_table(
        "bind_failure",
        required("id", types.BigId),
        required("uuid", types.ExactText(36)),
        sa.Column("project_id", types.ExactText(255)),
        required("instance_uuid", types.ExactText(36)),
        required("reason", types.ExactText()),
        required("created_at", types.Timestamp),
        sa.Column("updated_at", types.Timestamp),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("uuid"),
    )
    add_index("bind_failure", "created_at")
    add_index("bind_failure", "instance_uuid")
    add_index("bind_failure", "project_id")
    add_table(
        "takeover",
        required("id", sa.Integer()),
        required("uuid", types.ExactText(36)),
        required("fingerprint", types.ExactText(255)),
        required("created_at", types.Timestamp),
        sa.Column("updated_at", types.Timestamp),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("uuid"),
    )
    add_table(
        "retired_provider",
        required("id", sa.Integer()),
        required("uuid", types.ExactText(36)),
        required("name", types.ExactText(255)),
        required("is_root", sa.Boolean()),
        required("owned_traits", types.Json()),
        required("owned_classes", types.Json()),
        required("due", types.Timestamp),
        sa.Column("obstacle", types.ExactText()),
        required("is_done", sa.Boolean()),
        required("created_at", types.Timestamp),
        sa.Column("updated_at", types.Timestamp),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("uuid"),
    )
    add_index("retired_provider", "due")
    add_table(
        "retired_card",
        required("id", sa.Integer()),
        required("uuid", types.ExactText(36)),
        required("ids", types.ExactText(255)),
        sa.Column("serial", types.ExactText(255)),
        required("host_name", types.ExactText(255)),
        required("address", types.ExactText(255)),
        required("created_at", types.Timestamp),
        sa.Column("updated_at", types.Timestamp),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("uuid"),
    )
    add_index("retired_card", "ids")
