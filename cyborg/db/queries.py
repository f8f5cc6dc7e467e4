"""What the API reads. Each call takes a fixed number of statements, however many rows it returns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session, aliased

from cyborg.db.device_state import DEVICE_STATE
from cyborg.db.engine import Database
from cyborg.db.listing import EVERYTHING, Filters, Page, narrow
from cyborg.db.models import (
    Attribute,
    BindFailure,
    ConductorRecord,
    Deployable,
    Device,
    Handle,
    Host,
    Operation,
    Profile,
    Request,
    Service,
)
from cyborg.db.readiness import Readiness
from cyborg.db.tenancy import failures_visible_to, of_instance, private_image, visible_to
from cyborg.objects import names
from cyborg.objects.commands import Caller
from cyborg.objects.ids import DeployableId, DeviceId, HostId
from cyborg.objects.profiles import MEMORY_CLASS
from cyborg.objects.rules.availability import Concern, concerns_of
from cyborg.objects.states import DeviceState


class DeviceRow(NamedTuple):
    device: Device
    hostname: str
    state: DeviceState
    # Of any one handle that has them.
    handle_error: str | None
    handle_error_at: datetime | None
    withheld: str | None
    has_usable_handle: bool
    # Its host's.
    drain_reason: str | None
    alive_until: datetime

    @property
    def name(self) -> str:
        return names.device_name(self.hostname, self.device.last_address)

    @property
    def why_unusable(self) -> str | None:
        return (
            None if self.has_usable_handle else self.withheld and (self.device.layout_error or self.withheld)
        )

    def concerns(self, now: datetime) -> dict[Concern, str | None]:
        return concerns_of(
            self.device,
            drain_reason=self.drain_reason,
            is_silent=self.alive_until < now,
            is_quarantined=self.state is DeviceState.ERROR,
            handle_error=self.handle_error,
            why_unusable=self.why_unusable,
        )


class AttributeRow(NamedTuple):
    attribute: Attribute
    # The UUID of the tenant's image that its deployable runs.
    private_image: str | None


class DeployableRow(NamedTuple):
    """Plain values, since the ORM's objects would make a long list much slower."""

    # One pair in each.
    attributes: list[dict[str, str]]
    # As an attribute's.
    private_image: str | None
    id: DeployableId
    bitstream_id: str | None
    uuid: str
    created_at: datetime
    updated_at: datetime | None
    # None for a pool.
    device_id: DeviceId | None
    name: str
    # None until Placement has the provider, since existing scripts take a UUID to mean that.
    provider_uuid: str | None
    driver_name: str
    num_accelerators: int
    # These are empty unless it was read in detail.
    resource_class: str = ""
    traits: Sequence[str] = ()
    pool_uuid: str | None = None
    device_uuid: str = ""
    hostname: str = ""

    @property
    def is_pool(self) -> bool:
        return self.device_id is None


class RequestRow(NamedTuple):
    request: Request
    handle: Handle | None
    # Another device now has the address that the handle had.
    displaced: bool
    host_id: HostId | None
    pcie_path: list[str] | None

    @property
    def trouble(self) -> str | None:
        if self.displaced:
            return "Its device is gone, and another one has that address now."
        return self.handle.error if self.handle else self.request.failure_reason


class OperationRow(NamedTuple):
    operation: Operation
    device_uuid: str
    hostname: str
    address: str


class ServiceRow(NamedTuple):
    binary: str
    uuid: str
    name: str
    version: str
    heard_at: datetime
    is_alive: bool


_HANDLE_TROUBLES = [
    sa.select(sa.func.min(column))
    .where(Deployable.device_id == Device.id, Handle.deployable_id == Deployable.id, chosen)
    .scalar_subquery()
    for column, chosen in (
        (Handle.error, Handle.error.is_not(None)),
        (Handle.updated_at, Handle.error.is_not(None)),
        (Handle.withheld, ~Handle.missing),
    )
]
_HAS_USABLE_HANDLE = sa.exists().where(
    Deployable.device_id == Device.id, Handle.deployable_id == Deployable.id, Handle.is_usable
)
_DEVICES = sa.select(
    Device,
    Host.hostname,
    DEVICE_STATE,
    *_HANDLE_TROUBLES,
    _HAS_USABLE_HANDLE,
    Host.drain_reason,
    Host.alive_until,
).join(Host)
# Parsing one is slow, so only for a deployable that runs an image of ours.
_IMAGE = sa.case((Deployable.bitstream_id.is_not(None), Device.image)).label("image")
_ATTRIBUTES = (
    sa.select(Attribute, Deployable.bitstream_id, _IMAGE).select_from(Attribute).join(Deployable).join(Device)
)
_POOL, _CARD, _CARDS_DEVICE = aliased(Deployable), aliased(Deployable), aliased(Device)
_POOLS_TOTAL = (
    sa.select(sa.cast(sa.func.coalesce(sa.func.sum(_CARD.num_accelerators), 0), sa.Integer))
    .join(_CARDS_DEVICE, _CARDS_DEVICE.id == _CARD.device_id)
    .where(_CARD.pool_id == Deployable.id, ~_CARDS_DEVICE.is_fabric_switch)
    .scalar_subquery()
)
_DEPLOYABLES = (
    sa.select(
        _IMAGE,
        Deployable.id,
        Deployable.bitstream_id,
        Deployable.uuid,
        Deployable.created_at,
        Deployable.updated_at,
        sa.case((~Deployable.is_pool, Deployable.device_id)),
        Deployable.name,
        sa.case((Deployable.audit_due.is_not(None) & ~Deployable.owned_by_nova, Deployable.provider_uuid)),
        Deployable.driver_name,
        sa.case((Deployable.is_pool, _POOLS_TOTAL), else_=Deployable.num_accelerators),
    )
    .select_from(Deployable)
    .join(Device)
)
_DEPLOYABLES_IN_DETAIL = (
    _DEPLOYABLES.add_columns(
        Deployable.resource_class, Deployable.traits, _POOL.uuid, Device.uuid, Host.hostname
    )
    .join(Host)
    .outerjoin(_POOL, _POOL.id == Deployable.pool_id)
)
_REQUESTS = (
    sa.select(Request, Handle, Device.address, Device.host_id, Device.pcie_path)
    .outerjoin(Handle, Handle.id == Request.handle_id)
    .outerjoin(Device, Device.id == Request.device_id)
)


def device_rows(
    session: Session, filters: Filters, page: Page = EVERYTHING, *chosen: sa.ColumnElement[bool]
) -> list[DeviceRow]:
    rows = session.execute(narrow(session, _DEVICES.where(*chosen), Device, filters, page))
    return [DeviceRow(device, name, DeviceState(state), *rest) for device, name, state, *rest in rows]


class Queries:
    def __init__(self, database: Database) -> None:
        self.readiness = Readiness(database)
        self.session = self.readiness.session

    def profiles(self, filters: Filters, page: Page = EVERYTHING) -> Sequence[Profile]:
        with self.session() as session:
            return session.scalars(narrow(session, sa.select(Profile), Profile, filters, page)).all()

    def all_have_size_classes(self) -> bool:
        """Until then, a profile with its size's class would be kept from the GPUs that lack it."""
        elastic = sa.select(Deployable.id).where(Deployable.resource_class == MEMORY_CLASS)
        lacks = Deployable.has_size_classes.is_(None) | (Deployable.has_size_classes == sa.false())
        some_have = elastic.where(Deployable.has_size_classes == sa.true()).correlate(None).exists()
        # One that Placement keeps refusing, while it takes others, must not hold the whole cloud back.
        is_awaited = Deployable.audit_due.is_not(None) & ((Deployable.publish_failures == 0) | ~some_have)
        with self.session() as session:
            return session.scalar(elastic.where(lacks, is_awaited).limit(1)) is None

    def attributes(self, filters: Filters, page: Page = EVERYTHING) -> list[AttributeRow]:
        with self.session() as session:
            rows = session.execute(narrow(session, _ATTRIBUTES, Attribute, filters, page))
            return [AttributeRow(attribute, private_image(uuid, image)) for attribute, uuid, image in rows]

    def images_bound_by(self, caller: Caller) -> set[str]:
        """The UUIDs of the images of the caller's requests."""
        query = sa.select(Request.bitstream).where(visible_to(caller), Request.deployable_id.is_not(None))
        with self.session() as session:
            return {image.uuid for image in session.scalars(query) if image}

    def devices(
        self, filters: Filters, page: Page = EVERYTHING, *chosen: sa.ColumnElement[bool]
    ) -> list[DeviceRow]:
        with self.session() as session:
            return device_rows(session, filters, page, *chosen)

    def devices_named(self, name: str) -> list[DeviceRow]:
        """By HOST:ADDRESS, or by a deployable's name. A card that was swapped shares its address."""
        host, addresses = names.parse_device_name(name)
        by_place = (
            sa.select(Device.id).join(Host).where(Host.goes_by(host), Device.last_address.in_(addresses))
        )
        by_part = sa.select(Deployable.device_id).where(Deployable.name == name, ~Deployable.is_pool)
        with self.session() as session:
            return device_rows(session, {"id": list(session.scalars(sa.union(by_place, by_part)))})

    def hosts_named(self, name: str) -> Sequence[Host]:
        """By an agent's UUID or name, or by a root provider's name, which agents may share."""
        is_named = Host.goes_by(name) | (Host.uuid == (names.as_uuid(name) or name))
        with self.session() as session:
            return session.scalars(sa.select(Host).where(is_named).order_by(Host.id)).all()

    def deployables(
        self, filters: Filters, page: Page = EVERYTHING, *, in_detail: bool = True
    ) -> list[DeployableRow]:
        """A filter on the host needs `in_detail`."""
        query = _DEPLOYABLES_IN_DETAIL if in_detail else _DEPLOYABLES
        if "device_uuid" in filters:
            # A pool is filed under one of its cards, but is no part of that.
            query = query.where(~Deployable.is_pool)
        with self.session() as session:
            query = narrow(session, query, Deployable, filters, page)
            rows = session.connection().execute(query).all()
            pairs = sa.select(Attribute.deployable_id, Attribute.key, Attribute.value).order_by(Attribute.id)
            if filters or page.marker or page.limit:
                chosen = query.with_only_columns(Deployable.id).subquery()
                pairs = pairs.join(chosen, chosen.c.id == Attribute.deployable_id)
            attributes = defaultdict(list)
            for deployable_id, key, value in session.connection().execute(pairs).all():
                attributes[deployable_id].append({key: value})
        return [
            DeployableRow(attributes[number], private_image(bitstream, image), number, bitstream, *rest)
            for image, number, bitstream, *rest in rows
        ]

    def requests(
        self, caller: Caller, filters: Filters, page: Page = EVERYTHING, *, instance_uuid: str | None = None
    ) -> list[RequestRow]:
        allowed = visible_to(caller) if instance_uuid is None else of_instance(caller, instance_uuid)
        with self.session() as session:
            rows = session.execute(narrow(session, _REQUESTS, Request, filters, page, allowed))
            return [
                RequestRow(request, handle, handle is not None and address is None, host_id, path)
                for request, handle, address, host_id, path in rows
            ]

    def bind_failures(self, caller: Caller, filters: Filters, page: Page) -> Sequence[BindFailure]:
        allowed = failures_visible_to(caller)
        with self.session() as session:
            return session.scalars(
                narrow(session, sa.select(BindFailure), BindFailure, filters, page, allowed)
            ).all()

    def operations(self, filters: Filters, page: Page = EVERYTHING) -> list[OperationRow]:
        query = (
            sa.select(Operation, Device.uuid, Host.hostname, Device.last_address)
            .join(Device, Device.id == Operation.device_id)
            .join(Host)
        )
        with self.session() as session:
            return [
                OperationRow(*row)
                for row in session.execute(narrow(session, query, Operation, filters, page))
            ]

    def services(self, filters: Filters, page: Page, now: datetime) -> list[ServiceRow]:
        """The conductors, and then the agents."""
        tables: dict[str, type[Service]] = {"cyborg-conductor": ConductorRecord, "cyborg-agent": Host}
        rows: list[ServiceRow] = []
        with self.session() as session:
            if page.marker and not session.scalar(sa.select(ConductorRecord.id).filter_by(uuid=page.marker)):
                del tables["cyborg-conductor"]
            for binary, table in tables.items():
                query = sa.select(table.uuid, table.name, table.version, table.heard_at, table.is_alive(now))
                if filters.get("binary", binary) != binary:
                    query = query.where(sa.false())
                if "state" in filters:
                    query = query.where(
                        table.is_alive(now) if filters["state"] == "up" else table.is_down(now)
                    )
                named = {"name": filters["host"]} if "host" in filters else {}
                found = session.execute(narrow(session, query, table, named, page))
                rows += [ServiceRow(binary, *row) for row in found]
                page = replace(page, marker=None)
        return rows[: page.limit]
