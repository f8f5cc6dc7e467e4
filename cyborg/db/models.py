"""The tables. Their names are singular, so that they can stand beside Cyborg 17's."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Annotated, Any, ClassVar

from sqlalchemy import ColumnElement, ForeignKey, Index, Integer, MetaData, String, UniqueConstraint, false
from sqlalchemy.engine import Dialect
from sqlalchemy.ext.hybrid import hybrid_method, hybrid_property
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column
from sqlalchemy.schema import SchemaItem

from cyborg.db.types import BigId, ExactText, Json, Timestamp, TypedJson, WholeSeconds, choice
from cyborg.objects import allocations, profiles
from cyborg.objects.bitstreams import Bitstream
from cyborg.objects.ids import (
    ID_TYPES,
    DeployableId,
    DeviceId,
    HandleId,
    HostId,
    OperationId,
    ProfileId,
    RequestId,
)
from cyborg.objects.imported import ImportedFacts
from cyborg.objects.maturity import TestedOn
from cyborg.objects.names import new_uuid
from cyborg.objects.nova_owned import LastUse
from cyborg.objects.reports import ImageReport, PoolReport
from cyborg.objects.rules.supply import HandleStatus, Supply
from cyborg.objects.states import Action, Change, DeviceStatus, HandleState, OperationState, RequestState

Uuid = Annotated[str, 36]
Name = Annotated[str, 255]
_FOR_LISTS = "for lists"


def _for_lists(*columns: str) -> list[Index]:
    """With these, a page of the rows that have one value costs the same however many have it, or lack it.

    SQLite goes without. It does not know how common a value is, and would prefer them to narrower indexes.
    """
    return [
        Index(None, one, "id", info={_FOR_LISTS: True}).ddl_if(callable_=_is_on_a_server) for one in columns
    ]


def exists_on(dialect: Dialect, item: SchemaItem, *facts: object) -> bool:
    """As alembic's `include_object`, once the dialect is filled in."""
    return dialect.name != "sqlite" or _FOR_LISTS not in item.info


def _is_on_a_server(*facts: Any, dialect: Dialect, **more: Any) -> bool:
    return dialect.name != "sqlite"


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        Uuid: ExactText(36),
        Name: ExactText(255),
        str: ExactText(),
        datetime: Timestamp,
        list[str]: Json(),
        dict[str, str]: Json(),
        list[dict[str, str]]: Json(),
        list[int]: Json(),
        list[list[str]]: Json(),
        **{kind: TypedJson(kind) for kind in (Bitstream, ImageReport, ImportedFacts, PoolReport)},
        **dict.fromkeys(ID_TYPES, Integer),
        TestedOn: choice(TestedOn),
        LastUse: choice(LastUse),
        Change: choice(Change),
        **{enum: choice(enum) for enum in (Action, DeviceStatus, HandleState, OperationState, RequestState)},
    }


class Record(Base):
    __abstract__ = True

    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-2)
    uuid: Mapped[Uuid] = mapped_column(unique=True, default=new_uuid, sort_order=-1)
    created_at: Mapped[datetime]
    updated_at: Mapped[datetime | None]


class Service(Record):
    """A process that sends heartbeats."""

    __abstract__ = True

    name: Mapped[Name] = mapped_column(unique=True)
    version: Mapped[Name]
    heard_at: Mapped[datetime]
    alive_until: Mapped[datetime]

    @hybrid_method
    def is_alive(self, now: datetime) -> bool:
        return self.alive_until >= now

    @classmethod
    def is_down(cls, now: datetime) -> ColumnElement[bool]:
        return cls.alive_until < now


class Host(Service):
    """An agent. `uuid` is the id that it keeps on its disk."""

    __tablename__ = "host"
    __table_args__ = (Index(None, "silent", "alive_until"),)

    id: Mapped[HostId] = mapped_column(primary_key=True, sort_order=-2)
    provider_names: Mapped[list[str]]
    # The one of those that Placement has; the first until one is found.
    hostname: Mapped[Name] = mapped_column(index=True)
    root_provider_uuid: Mapped[Uuid | None]
    standalone: Mapped[bool]
    # Empty for an imported host, until its agent reports.
    boot_id: Mapped[Name] = mapped_column(index=True)
    digest: Mapped[Name]
    report_sequence: Mapped[int]
    heartbeat_interval: Mapped[int]
    # Down for so long that its devices are withdrawn.
    silent: Mapped[bool]
    # True while it has imported holders whose handles no report has shown yet.
    has_unmatched_holders: Mapped[bool] = mapped_column("inherits", default=False, server_default=false())
    # Of the agent's holder records, when they were last compared with the requests. Null if there were none.
    holders_digest: Mapped[Name | None]
    # Null unless a card of it is withheld, since an imported holder may have it under another host's name.
    renaming_check_due: Mapped[datetime | None] = mapped_column(index=True)
    # Whether its root provider has OWNER_NOVA. Null until that is read, which it is only if it has mdevs.
    nova_attaches_mdevs: Mapped[bool | None] = mapped_column(index=True)
    # Both are null unless it is drained. The reason is empty if none was given.
    drained_at: Mapped[datetime | None] = mapped_column(index=True)
    drain_reason: Mapped[str | None]

    @classmethod
    def goes_by(cls, name: str) -> ColumnElement[bool]:
        """Operators know a host by its agent's name or by its root provider's."""
        return (cls.name == name) | (cls.hostname == name)

    @classmethod
    def is_drained(cls) -> ColumnElement[bool]:
        """A range, which every database answers from the index."""
        return cls.drained_at.between(datetime(2000, 1, 1), datetime(9000, 1, 1))

    @classmethod
    def is_down(cls, now: datetime) -> ColumnElement[bool]:
        """It names both values of `silent`, since the index starts with that column."""
        return cls.silent.in_((False, True)) & ~cls.is_alive(now)


class Device(Record):
    __tablename__ = "device"
    __table_args__ = (
        UniqueConstraint("host_id", "address"),
        *_for_lists("type", "vendor", "model", "status"),
    )

    id: Mapped[DeviceId] = mapped_column(primary_key=True, sort_order=-2)
    host_id: Mapped[HostId] = mapped_column(ForeignKey(Host.id))
    # Null once another device has taken its place.
    address: Mapped[Name | None]
    last_address: Mapped[Name]
    ids: Mapped[Name]
    serial: Mapped[Name | None] = mapped_column(index=True)
    driver: Mapped[Name]
    # Null until the device's agent has reported it.
    tested_on: Mapped[TestedOn | None]
    type: Mapped[Name]
    vendor: Mapped[Name]
    model: Mapped[Name]
    model_name: Mapped[Name | None]
    std_board_info: Mapped[str]
    vendor_board_info: Mapped[str]
    capabilities: Mapped[list[str]]
    reset_cleans: Mapped[bool]
    pending_layout: Mapped[str | None]
    layout_error: Mapped[str | None]
    # Null unless it can be programmed.
    image: Mapped[ImageReport | None]
    # These five are as in its report.
    numa_node: Mapped[int | None]
    pcie_path: Mapped[list[str] | None]
    linked_sets: Mapped[list[list[str]] | None]
    is_fabric_switch: Mapped[bool] = mapped_column(default=False, server_default=false())
    has_rival_parts: Mapped[bool] = mapped_column(default=False, server_default=false())
    # Its host's drain disables it too.
    status: Mapped[DeviceStatus] = mapped_column(default=DeviceStatus.ENABLED)
    disabled_reason: Mapped[str | None]
    missing: Mapped[bool] = mapped_column(default=False)
    problem: Mapped[str | None]
    # Why a slice or a volume could not be made. It stands until an operator's clean.
    prepare_error: Mapped[str | None]
    # How to give it a class of its own. Null unless it offers VGPU without having been told to.
    class_advice: Mapped[str | None]
    # For such a device, a provider on which Nova offers VGPU too. Empty if none does, and null until known.
    nova_vgpu_provider: Mapped[Name | None] = mapped_column(index=True)
    # Nova sells it. A card that changes owners gets another record.
    owned_by_nova: Mapped[bool] = mapped_column(default=False, server_default=false())
    # Why Nova would not keep such a device reserved until it is clean.
    nova_problem: Mapped[str | None]
    # Such a device is still in its place, and no longer delegated.
    is_left_to_nova: Mapped[bool] = mapped_column(default=False, server_default=false())
    # When `missing` or `problem` last changed, or a quarantine ended.
    condition_since: Mapped[datetime]
    # Only an index for searches: the words of its concerns. Null from each lock until they are noted again.
    concerns: Mapped[Name | None] = mapped_column(index=True)
    # The generation that its host's summaries show. Null from each lock until they are made again.
    summed_generation: Mapped[int | None] = mapped_column(BigId, index=True)
    # Raising it is the lock on the device's deployables, handles and operations.
    generation: Mapped[int] = mapped_column(BigId, default=0)


class Deployable(Record):
    """A part of a device, or a pool of such parts. A pool has no handles, and is filed under any one card."""

    __tablename__ = "deployable"
    __table_args__ = (
        UniqueConstraint("device_id", "key"),
        Index(None, "publish_urgent", "publish_due"),
        Index(None, "has_size_classes", "resource_class"),
        *_for_lists("resource_class"),
    )

    id: Mapped[DeployableId] = mapped_column(primary_key=True, sort_order=-2)
    device_id: Mapped[DeviceId] = mapped_column(ForeignKey(Device.id))
    key: Mapped[Name]
    name: Mapped[Name] = mapped_column(index=True)
    provider_uuid: Mapped[Uuid] = mapped_column(unique=True)
    driver_name: Mapped[Name]
    resource_class: Mapped[Name]
    num_accelerators: Mapped[int]
    # Null unless its class is a sized one.
    sizing: Mapped[PoolReport | None] = mapped_column("pool")
    is_pool: Mapped[bool] = mapped_column(default=False, server_default=false())
    # The pool whose provider offers it, and the one that its report names. It moves once it is idle.
    pool_id: Mapped[DeployableId | None] = mapped_column(index=True)
    wanted_pool_id: Mapped[DeployableId | None]
    # What a part of its device that excludes it is in use as.
    rival_state: Mapped[HandleState | None]
    # For an elastic GPU: whether Placement has a class for each size. Null while it is to have none yet.
    has_size_classes: Mapped[bool | None]
    bitstream_id: Mapped[Uuid | None]
    # Null unless a take-over imported it.
    imported: Mapped[ImportedFacts | None] = mapped_column("inherited")
    # The values of its trait attributes, the driver's and the operator's.
    traits: Mapped[list[str]]
    # What we may have put on the provider, and so may take off it again.
    owned_traits: Mapped[list[str]]
    owned_classes: Mapped[list[str]]
    # Held units (gigabytes, of a sized class) for which Placement had no allocation when it was last asked.
    unallocated: Mapped[int] = mapped_column(default=0)
    revision: Mapped[int] = mapped_column(BigId, default=0)
    publish_due: Mapped[datetime | None] = mapped_column(index=True)
    # While it is due: when it first changed. Each retry puts `publish_due` off.
    unpublished_since: Mapped[datetime | None]
    # Which of the publisher's two queues it is in, while it is due.
    publish_urgent: Mapped[bool] = mapped_column(default=False, server_default=false())
    # Only conductors of release 19 use it, during a rolling upgrade.
    capacity_revision: Mapped[int | None] = mapped_column(BigId)
    # Failures in a row of the publisher, or of the keeper if Nova owns it. They lengthen the next pause.
    publish_failures: Mapped[int] = mapped_column(default=0)
    # A hash of what was last published and of the provider's generation then. Null if work was left.
    published_digest: Mapped[Name | None]
    # That generation alone. Null if release 19 was the last to publish it.
    published_generation: Mapped[int | None]
    published_at: Mapped[datetime | None]
    # Null until it has been published once.
    audit_due: Mapped[datetime | None] = mapped_column(index=True)
    # As its device's. It is then never published, and `nova_due` is when Nova's provider is next looked at.
    owned_by_nova: Mapped[bool] = mapped_column(default=False, server_default=false(), index=True)
    nova_due: Mapped[datetime | None] = mapped_column(index=True)
    # That provider, and the generation up to which its handle's record accounts for what Nova has done.
    nova_provider_uuid: Mapped[Uuid | None]
    nova_generation: Mapped[int | None]

    @classmethod
    def offered_by(cls, ids: "Collection[DeployableId]") -> ColumnElement[bool]:
        """Those whose handles the providers of these deployables offer."""
        return (cls.id.in_(ids) & cls.pool_id.is_(None)) | cls.pool_id.in_(ids)

    @property
    def has_provider(self) -> bool:
        """A card that has been in a pool since it was found has none of its own."""
        if self.owned_by_nova:
            return False
        return self.pool_id is None or self.audit_due is not None or self.publish_due is not None

    @property
    def makes_handles(self) -> bool:
        """Whether its handles are made at bind and go at release, as volumes do."""
        return self.sizing is not None and self.sizing.template is not None

    def supply(self, handles: "Iterable[Handle]") -> Supply:
        return Supply(self.sizing, (one.status for one in handles), self.rival_state)


class HostSummary(Base):
    """One aspect of a host's capacity. It is valid while all of the host's devices are marked as summed."""

    __tablename__ = "host_summary"

    host_id: Mapped[HostId] = mapped_column(primary_key=True)
    aspect: Mapped[str] = mapped_column(String(32), primary_key=True)
    digest: Mapped[str] = mapped_column(String(32))
    content: Mapped[str]


class Attribute(Record):
    __tablename__ = "attribute"
    __table_args__ = (*_for_lists("key"),)

    deployable_id: Mapped[DeployableId] = mapped_column(ForeignKey(Deployable.id), index=True)
    key: Mapped[Name]
    value: Mapped[str]
    from_driver: Mapped[bool]


class Handle(Record):
    __tablename__ = "attach_handle"
    __table_args__ = (UniqueConstraint("deployable_id", "key"), *_for_lists("state"))

    id: Mapped[HandleId] = mapped_column(primary_key=True, sort_order=-2)
    deployable_id: Mapped[DeployableId] = mapped_column(ForeignKey(Deployable.id))
    key: Mapped[Name]
    type: Mapped[Name]
    info: Mapped[dict[str, str]]
    needs_agent: Mapped[bool]
    stateful: Mapped[bool]
    managed: Mapped[bool]
    numa_node: Mapped[int | None]
    amount: Mapped[int] = mapped_column(default=1, server_default="1")
    cells: Mapped[list[int] | None]
    compute: Mapped[int | None]
    is_alternative: Mapped[bool] = mapped_column(default=False, server_default=false())
    companion: Mapped[bool] = mapped_column(default=False, server_default=false())
    # What its prepare added to `info`.
    prepared_info: Mapped[dict[str, str] | None]
    state: Mapped[HandleState]
    # Gone from the reports, though its device is there.
    missing: Mapped[bool]
    withheld: Mapped[str | None]
    # Why its last prepare, clean or restore failed.
    error: Mapped[str | None]
    # New at each bind, so that the host can tell two binds of one request apart without a clock.
    tenancy: Mapped[Uuid | None]
    # The request that has released it, until it is clean. Null after a bind that failed.
    released_by: Mapped[Uuid | None]
    # A request and its consumer that the host has recorded for it, and that the database lacks.
    unknown_request: Mapped[Uuid | None]
    unknown_consumer: Mapped[Uuid | None]
    # Since its last clean, its host has lost its holder records, or the card has been in another host.
    is_in_doubt: Mapped[bool] = mapped_column(default=False, server_default=false())
    # If Nova owns its device: the server that holds it, or had it last, with its project.
    nova_server: Mapped[Uuid | None] = mapped_column(index=True)
    nova_project: Mapped[Name | None]
    nova_last_use: Mapped[LastUse | None]

    @hybrid_property
    def is_usable(self) -> bool:
        return not self.missing and self.withheld is None

    @is_usable.inplace.expression
    @classmethod
    def _is_usable(cls) -> ColumnElement[bool]:
        return ~cls.missing & cls.withheld.is_(None)

    @property
    def status(self) -> HandleStatus:
        return HandleStatus(
            self.state,
            self.is_usable,
            self.companion,
            self.amount,
            frozenset(self.cells or ()),
            self.compute,
            bool(self.is_alternative),
        )


class Profile(Record):
    __tablename__ = "device_profile"

    id: Mapped[ProfileId] = mapped_column(primary_key=True, sort_order=-2)
    name: Mapped[Name] = mapped_column(unique=True)
    folded_name: Mapped[Name] = mapped_column(unique=True)
    description: Mapped[str | None]
    groups: Mapped[list[dict[str, str]]] = mapped_column("request_groups")


class Project(Base):
    """One row per project, locked while its unbound requests are counted."""

    __tablename__ = "project"

    id: Mapped[Name] = mapped_column(primary_key=True)
    generation: Mapped[int] = mapped_column(BigId)


class Request(Record):
    __tablename__ = "accelerator_request"
    __table_args__ = (
        Index(None, "project_id", "state"),
        Index(None, "deployable_id", "state"),
        *_for_lists("project_id", "state", "profile_name", "hostname", "provider_uuid", "of_server"),
    )

    id: Mapped[RequestId] = mapped_column(BigId, primary_key=True, sort_order=-2)
    project_id: Mapped[Name | None]
    state: Mapped[RequestState]
    profile_id: Mapped[ProfileId] = mapped_column(ForeignKey(Profile.id), index=True)
    profile_name: Mapped[Name]
    group_index: Mapped[int]
    group: Mapped[dict[str, str]] = mapped_column("request_group")
    resource_class: Mapped[Name]
    amount: Mapped[int]
    # What its bind said of the consumer.
    settings: Mapped[dict[str, str] | None]
    # The image that its bind was allowed.
    bitstream: Mapped[Bitstream | None]
    hostname: Mapped[Name | None]
    provider_uuid: Mapped[Uuid | None]
    instance_uuid: Mapped[Uuid | None] = mapped_column(index=True)
    device_id: Mapped[DeviceId | None]
    deployable_id: Mapped[DeployableId | None]
    # Unique: a handle has one holder, whatever the code does.
    handle_id: Mapped[HandleId | None] = mapped_column(ForeignKey(Handle.id), unique=True)
    # On a fabric: what names this bind of a linked set, and the addresses of the set's devices.
    set_uuid: Mapped[Uuid | None]
    set_addresses: Mapped[list[str] | None]
    # Bound with a service token.
    by_nova: Mapped[bool] = mapped_column(default=False)
    # True if the consumer is a Nova server, even when Nova did not bind this request.
    of_server: Mapped[bool] = mapped_column(default=False)
    # Bound with the token of a user who can act only on the own project's servers.
    by_tenant: Mapped[bool] = mapped_column(default=False, server_default=false())
    additive: Mapped[bool] = mapped_column(default=False)
    failure_reason: Mapped[str | None]
    # When a bind in progress fails, or a request without a device is deleted.
    deadline: Mapped[datetime | None] = mapped_column(index=True)
    event_due: Mapped[datetime | None] = mapped_column(index=True)
    leak_check_due: Mapped[datetime | None] = mapped_column(index=True)
    # For one that was imported: when Nova is next asked whose its server is.
    owner_check_due: Mapped[datetime | None] = mapped_column(index=True)
    # The node on which Nova then had that server, if on any, and when it said so.
    server_node: Mapped[Name | None]
    located_at: Mapped[datetime | None]
    # A claim's name. No other claim of its project has it.
    consumer_name: Mapped[Name | None] = mapped_column(index=True)
    # The same for the requests that were added to their consumer together.
    addition_uuid: Mapped[Uuid | None]
    # While there is a change: whose allocation has the request, or is about to, and on which provider.
    change: Mapped[Change | None] = mapped_column("pending_change")
    change_consumer: Mapped[Uuid | None] = mapped_column(index=True)
    change_provider: Mapped[Uuid | None]
    # Once it is removed and released: when it is next taken out of that allocation, and then deleted.
    shrink_due: Mapped[datetime | None] = mapped_column(index=True)
    # The id of the action in which Nova defines its server's guest without it, and when that is next read.
    nova_action: Mapped[Name | None]
    nova_action_due: Mapped[datetime | None] = mapped_column(index=True)
    # Every update and delete is conditional on it, so a request read before a lock is safe to act on.
    generation: Mapped[int] = mapped_column()

    __mapper_args__: dict[str, Any] = {"version_id_col": generation}  # noqa: RUF012

    @property
    def comes_with_set(self) -> bool:
        """It is for a switch, and was made by the bind. So it takes nothing of an allocation."""
        return self.amount == 0

    @property
    def released_with(self) -> str | DeployableId | None:
        """The same for the requests of a linked set, and for those of a card's two functions."""
        return self.set_uuid or (self.deployable_id if profiles.asks_for_pairs(self.group) else None)

    @classmethod
    def of_consumer(cls, uuid: str) -> ColumnElement[bool]:
        """With the additions that are not bound yet, and the removals that are still allocated."""
        return (cls.instance_uuid == uuid) | (cls.change_consumer == uuid)

    def resources(self, handle: Handle | None) -> dict[str, int]:
        """What it takes of an allocation. A companion comes with its card's first function."""
        amount = 0 if handle and handle.companion else self.amount
        return allocations.taken_by(self.group, self.resource_class, amount)


class Operation(Record):
    __tablename__ = "operation"
    __table_args__ = (
        Index(None, "host_id", "state"),
        Index(None, "device_id", "state"),
        *_for_lists("action", "state"),
    )

    id: Mapped[OperationId] = mapped_column(BigId, primary_key=True, sort_order=-2)
    # No foreign keys: checking one would wait for the host's heartbeat, and history outlives handles.
    host_id: Mapped[HostId]
    device_id: Mapped[DeviceId]
    # The UUID of a handle, or of the whole device.
    target: Mapped[Uuid] = mapped_column(index=True)
    action: Mapped[Action]
    arguments: Mapped[dict[str, str]]
    # For the whole device: the UUIDs of the handles that are set aside meanwhile.
    handles: Mapped[list[str]]
    bitstream: Mapped[Bitstream | None]
    holder: Mapped[Uuid | None]
    consumer: Mapped[Uuid | None]
    # As its holder's.
    set_uuid: Mapped[Uuid | None]
    set_addresses: Mapped[list[str] | None]
    # The requests and consumers whose hold the operator has overridden by name.
    discard_holders: Mapped[list[str] | None]
    # If Nova owns the device: its provider's generation, when that was reserved and had no allocation.
    nova_generation: Mapped[int | None]
    # Who asked; null for the work of binds and releases.
    user_id: Mapped[Name | None]
    project_id: Mapped[Name | None]
    state: Mapped[OperationState]
    stage: Mapped[str | None]
    # The stages that its last attempt went through.
    steps: Mapped[list[str] | None]
    percent: Mapped[int] = mapped_column(default=0, server_default="0")
    attempt: Mapped[int] = mapped_column(default=0)
    token: Mapped[Uuid | None]
    # When a running one times out, or the agent is nudged again for a queued one.
    deadline: Mapped[datetime | None] = mapped_column(index=True)
    error: Mapped[str | None]
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None] = mapped_column(index=True)


class BindFailure(Record):
    """Nova shows its user no reason, and deletes the failed requests at once."""

    __tablename__ = "bind_failure"
    __table_args__ = (Index(None, "created_at"),)

    id: Mapped[int] = mapped_column(BigId, primary_key=True, sort_order=-2)
    project_id: Mapped[Name | None] = mapped_column(index=True)
    instance_uuid: Mapped[Uuid] = mapped_column(index=True)
    hostname: Mapped[Name | None]
    reason: Mapped[str]


class UsageRecord(Record):
    """One hold of a handle. It has copies of all that it names, since it outlives those things."""

    __tablename__ = "usage_record"
    __table_args__ = (Index(None, "project_id", "started_at"), *_for_lists("resource_class", "address"))

    id: Mapped[int] = mapped_column(BigId, primary_key=True, sort_order=-2)
    started_at: Mapped[datetime] = mapped_column(WholeSeconds, index=True)
    ended_at: Mapped[datetime | None] = mapped_column(WholeSeconds, index=True)
    # Null once it has ended.
    held_handle_id: Mapped[HandleId | None] = mapped_column(index=True)
    consumer_uuid: Mapped[Uuid] = mapped_column(index=True)
    of_server: Mapped[bool]
    project_id: Mapped[Name | None] = mapped_column(index=True)
    # When Nova is next asked whose the server is.
    project_check_due: Mapped[datetime | None] = mapped_column(index=True)
    # These two are null for a hold that no request made.
    request_uuid: Mapped[Uuid | None]
    profile_name: Mapped[Name | None]
    resource_class: Mapped[Name]
    amount: Mapped[int]
    hostname: Mapped[Name] = mapped_column(index=True)
    device_uuid: Mapped[Uuid] = mapped_column(index=True)
    address: Mapped[Name]
    model: Mapped[Name]


class UsageDay(Base):
    """The sum of one project's records of one class, on a day that is over."""

    __tablename__ = "usage_day"
    __table_args__ = (Index(None, "project_id", "day"),)

    day: Mapped[datetime] = mapped_column(WholeSeconds, primary_key=True)
    # Empty for the records that have none.
    project_id: Mapped[Name] = mapped_column(primary_key=True)
    resource_class: Mapped[Name] = mapped_column(primary_key=True)
    # Amounts times seconds.
    used: Mapped[int] = mapped_column(BigId)
    held_at_end: Mapped[int] = mapped_column(BigId)


class UsageProgress(Base):
    """The one row says which days' sums are valid. Only summing and changes of the past lock it."""

    __tablename__ = "usage_progress"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    generation: Mapped[int] = mapped_column(BigId)
    # Both are midnights.
    kept_since: Mapped[datetime] = mapped_column(WholeSeconds)
    summed_until: Mapped[datetime] = mapped_column(WholeSeconds)


class RetiredProvider(Record):
    """A provider that is to be removed from Placement. `uuid` is its own."""

    __tablename__ = "retired_provider"

    name: Mapped[Name]
    # The root that was made for a standalone host.
    is_root: Mapped[bool] = mapped_column(default=False)
    owned_traits: Mapped[list[str]] = mapped_column(default=list)
    owned_classes: Mapped[list[str]] = mapped_column(default=list)
    due: Mapped[datetime] = mapped_column(index=True)
    # Why the last try failed.
    error: Mapped[str | None] = mapped_column("obstacle")
    # True once it is removed. It is checked once more, since a publisher may have made it again.
    is_done: Mapped[bool] = mapped_column(default=False)


class RetiredCard(Record):
    """A device that was retired before it was clean."""

    __tablename__ = "retired_card"

    ids: Mapped[Name] = mapped_column(index=True)
    serial: Mapped[Name | None]
    host_name: Mapped[Name]
    address: Mapped[Name]


class Takeover(Record):
    """The one row says that Cyborg 17's tables have been imported."""

    __tablename__ = "takeover"

    # A hash of those tables as they were at the import.
    fingerprint: Mapped[Name]


class ConductorRecord(Service):
    __tablename__ = "conductor"

    # When it last began to look for providers that others have changed.
    drift_checked_at: Mapped[datetime | None]
