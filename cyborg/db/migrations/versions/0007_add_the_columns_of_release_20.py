"""Add the columns of release 20"""

import sqlalchemy as sa
from alembic import op

from cyborg.db import types
from cyborg.db.migrations.steps import add_column, add_index, add_table, required

revision = "0007"
down_revision = "0006"


def _add_usage() -> None:
    add_column(
        "accelerator_request", sa.Column("by_tenant", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    add_table(
        "usage_record",
        required("id", types.BigId),
        required("uuid", types.ExactText(36)),
        required("created_at", types.Timestamp),
        sa.Column("updated_at", types.Timestamp),
        required("started_at", sa.BigInteger()),
        sa.Column("ended_at", sa.BigInteger()),
        sa.Column("held_handle_id", sa.Integer()),
        required("consumer_uuid", types.ExactText(36)),
        required("of_server", sa.Boolean()),
        sa.Column("project_id", types.ExactText(255)),
        sa.Column("project_check_due", types.Timestamp),
        sa.Column("request_uuid", types.ExactText(36)),
        sa.Column("profile_name", types.ExactText(255)),
        required("resource_class", types.ExactText(255)),
        required("amount", sa.Integer()),
        required("hostname", types.ExactText(255)),
        required("device_uuid", types.ExactText(36)),
        required("address", types.ExactText(255)),
        required("model", types.ExactText(255)),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("uuid"),
    )
    for name in ("started_at", "ended_at", "held_handle_id", "project_check_due"):
        add_index("usage_record", name)
    for name in ("consumer_uuid", "project_id", "hostname", "device_uuid"):
        add_index("usage_record", name)
    add_table(
        "usage_day",
        required("day", sa.BigInteger()),
        required("project_id", types.ExactText(255)),
        required("resource_class", types.ExactText(255)),
        required("used", types.BigId),
        required("held_at_end", types.BigId),
        sa.PrimaryKeyConstraint("day", "project_id", "resource_class"),
    )
    add_index("usage_day", "project_id", "day")
    add_table(
        "usage_progress",
        sa.Column("id", sa.Integer(), nullable=False, autoincrement=False),
        required("generation", types.BigId),
        required("kept_since", sa.BigInteger()),
        required("summed_until", sa.BigInteger()),
        sa.PrimaryKeyConstraint("id"),
    )


def _add_host_summaries() -> None:
    add_column("device", sa.Column("summed_generation", types.BigId))
    add_index("device", "summed_generation")
    add_table(
        "host_summary",
        required("host_id", sa.Integer()),
        required("aspect", sa.String(32)),
        required("digest", sa.String(32)),
        required("content", types.ExactText()),
        sa.PrimaryKeyConstraint("host_id", "aspect"),
    )


def _add_indexes_for_lists() -> None:
    add_index("usage_record", "project_id", "started_at")
    if op.get_bind().dialect.name == "sqlite":
        return
    for table, names in {
        "device": ("type", "vendor", "model", "status"),
        "deployable": ("resource_class",),
        "attribute": ("key",),
        "attach_handle": ("state",),
        "accelerator_request": (
            "project_id",
            "state",
            "profile_name",
            "hostname",
            "provider_uuid",
            "of_server",
        ),
        "operation": ("action", "state"),
        "usage_record": ("resource_class", "address"),
    }.items():
        for name in names:
            add_index(table, name, "id")


def upgrade() -> None:
    _add_host_summaries()
    _add_usage()
    _add_indexes_for_lists()
    add_column("deployable", sa.Column("unpublished_since", types.Timestamp))
    add_column("deployable", sa.Column("published_generation", sa.Integer()))
    add_column("conductor", sa.Column("drift_checked_at", types.Timestamp))
    add_column("host", sa.Column("holders_digest", types.ExactText(255)))
    add_column("host", sa.Column("renaming_check_due", types.Timestamp))
    for name in ("boot_id", "renaming_check_due"):
        add_index("host", name)
    add_column("accelerator_request", sa.Column("server_node", types.ExactText(255)))
    add_column("accelerator_request", sa.Column("located_at", types.Timestamp))
    add_column("device", sa.Column("prepare_error", types.ExactText()))
    add_column("device", sa.Column("class_advice", types.ExactText()))
    add_column("device", sa.Column("nova_vgpu_provider", types.ExactText(255)))
    add_column("host", sa.Column("nova_attaches_mdevs", sa.Boolean()))
    add_index("device", "nova_vgpu_provider")
    add_index("host", "nova_attaches_mdevs")
    add_index("device", "serial")
    add_column("host", sa.Column("drained_at", types.Timestamp))
    add_column("host", sa.Column("drain_reason", types.ExactText()))
    add_index("host", "drained_at")
    for name in ("model_name", "concerns"):
        add_column("device", sa.Column(name, types.ExactText(255)))
    add_index("device", "concerns")
    add_column("bind_failure", sa.Column("hostname", types.ExactText(255)))
    for name in ("tenancy", "released_by", "unknown_request", "unknown_consumer"):
        add_column("attach_handle", sa.Column(name, types.ExactText(36)))
    for table, name in (
        ("attach_handle", "is_in_doubt"),
        ("device", "is_fabric_switch"),
        ("deployable", "is_pool"),
        ("device", "has_rival_parts"),
        ("attach_handle", "is_alternative"),
    ):
        add_column(table, sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false()))
    add_column("operation", sa.Column("consumer", types.ExactText(36)))
    for name in ("discard_holders", "steps"):
        add_column("operation", sa.Column(name, types.Json()))
    add_column("device", sa.Column("numa_node", sa.Integer()))
    for name in ("pcie_path", "linked_sets"):
        add_column("device", sa.Column(name, types.Json()))
    for name in ("pool_id", "wanted_pool_id"):
        add_column("deployable", sa.Column(name, sa.Integer()))
    add_index("deployable", "pool_id")
    for table in ("accelerator_request", "operation"):
        add_column(table, sa.Column("set_uuid", types.ExactText(36)))
        add_column(table, sa.Column("set_addresses", types.Json()))
    add_column("attach_handle", sa.Column("compute", sa.Integer()))
    add_column("deployable", sa.Column("rival_state", sa.String(32)))
    add_column("deployable", sa.Column("has_size_classes", sa.Boolean()))
    add_index("deployable", "has_size_classes", "resource_class")
    for table, name in (
        ("device", "owned_by_nova"),
        ("device", "is_left_to_nova"),
        ("deployable", "owned_by_nova"),
    ):
        add_column(table, sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false()))
    add_column("device", sa.Column("nova_problem", types.ExactText()))
    add_column("deployable", sa.Column("nova_due", types.Timestamp))
    add_column("deployable", sa.Column("nova_provider_uuid", types.ExactText(36)))
    for table in ("deployable", "operation"):
        add_column(table, sa.Column("nova_generation", sa.Integer()))
    add_column("attach_handle", sa.Column("nova_server", types.ExactText(36)))
    add_column("attach_handle", sa.Column("nova_project", types.ExactText(255)))
    add_column("attach_handle", sa.Column("nova_last_use", sa.String(32)))
    for name in ("owned_by_nova", "nova_due"):
        add_index("deployable", name)
    add_index("attach_handle", "nova_server")
    for name in ("addition_uuid", "change_consumer", "change_provider"):
        add_column("accelerator_request", sa.Column(name, types.ExactText(36)))
    for name in ("consumer_name", "nova_action"):
        add_column("accelerator_request", sa.Column(name, types.ExactText(255)))
    add_column("accelerator_request", sa.Column("pending_change", sa.String(32)))
    for name in ("shrink_due", "nova_action_due"):
        add_column("accelerator_request", sa.Column(name, types.Timestamp))
    for name in ("consumer_name", "change_consumer", "shrink_due", "nova_action_due"):
        add_index("accelerator_request", name)
