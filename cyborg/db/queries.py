"""What the API reads. Each call takes a fixed number of statements, however many rows it returns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

import sqlalchemy as sa
from oslo_db.exception import DBError
from sqlalchemy.orm import Session

from cyborg.db import old_tables, tenancy
from cyborg.db.device_state import DEVICE_STATE
from cyborg.db.engine import Database
from cyborg.db.listing import EVERYTHING, Filters, Page, narrow, only_columns
from cyborg.db.migration import Schema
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
)
from cyborg.db.tenancy import failures_visible_to, of_instance, visible_to
from cyborg.objects.commands import Caller
from cyborg.objects.errors import Unavailable
from cyborg.objects.states import DeviceState

_DATABASE_ERRORS = (DBError, sa.exc.DBAPIError)


class DeviceRow(NamedTuple):
    device: Device
    hostname: str
    state: DeviceState
    # Of any one handle that has them.
    handle_error: str | None
    handle_error_at: datetime | None
    withheld: str | None
    has_usable_handle: bool


class DeployableRow(NamedTuple):
    """Plain values, since the ORM's objects would make a long list much slower."""

    id: int
    uuid: str
    created_at: datetime
    updated_at: datetime | None
    device_id: int
    name: str
    provider_uuid: str
    driver_name: str
    resource_class: str
    num_accelerators: int
    bitstream_id: str | None
    traits: list[str]
    was_published: bool
    is_due: bool
    device_uuid: str
    hostname: str
    # One pair in each.
    attributes: list[dict[str, str]]


class RequestRow(NamedTuple):
    request: Request
    handle: Handle | None
    # Another device now has the address that the handle had.
    displaced: bool
    host_id: int | None = None

    @property
    def trouble(self) -> str | None:
        if self.displaced:
            return "Its device is gone, and another one has that address now."
        return self.handle.error if self.handle else self.request.failure_reason


class OperationRow(NamedTuple):
    operation: Operation
    device_uuid: str
    hostname: str


class ServiceRow(NamedTuple):
    uuid: str
    binary: str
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
_DEVICES = sa.select(Device, Host.hostname, DEVICE_STATE, *_HANDLE_TROUBLES, _HAS_USABLE_HANDLE).join(Host)
_OWN_FIELDS = DeployableRow._fields[: DeployableRow._fields.index("was_published")]
_DEPLOYABLES = (
    sa.select(*(getattr(Deployable, name) for name in _OWN_FIELDS))
    .add_columns(Deployable.audit_due.is_not(None), Deployable.publish_due.is_not(None))
    .add_columns(Device.uuid, Host.hostname)
    .select_from(Deployable)
    .join(Device)
    .join(Host)
)
# Its rows outlive their session, so it must name every column that the API reads.
_REQUESTS = (
    sa.select(Request, Handle, Device.address, Device.host_id)
    .outerjoin(Handle, Handle.id == Request.handle_id)
    .outerjoin(Device, Device.id == Request.device_id)
    .options(
        only_columns(
            Request,
            "uuid created_at updated_at project_id state profile_name group_index hostname provider_uuid "
            "instance_uuid additive failure_reason",
        ),
        only_columns(Handle, "uuid type info prepared_info stateful managed numa_node error"),
    )
)
# What every allocation reads is built once: building a statement costs more than running it.
_PROFILES_NAMED = sa.select(Profile).where(Profile.name.in_(sa.bindparam("names"))).order_by(Profile.id)


@cache
def _instances_requests(kind: tenancy.Kind) -> sa.Select[*tuple[Any, ...]]:
    return _REQUESTS.where(of_instance(kind, sa.bindparam("uuid"))).order_by(Request.id)


@cache
def _listed_requests(kind: tenancy.Kind) -> sa.Select[*tuple[Any, ...]]:
    return _REQUESTS.where(visible_to(kind), Request.uuid.in_(sa.bindparam("uuids"))).order_by(Request.id)


def _only(filters: Filters, field: str) -> object:
    return filters.get(field) if len(filters) == 1 else None


class Queries:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._is_past_any_import = False

    def check_ready(self) -> None:
        """Raise Unavailable unless the database answers and has this release's tables."""
        try:
            self._database.ping()
        except _DATABASE_ERRORS as error:
            raise Unavailable("The database is not available.") from error
        try:
            Schema(self._database).check()
        except (Unavailable, *_DATABASE_ERRORS) as error:
            raise Unavailable("The database is not ready; it may need 'cyborg-dbsync upgrade'.") from error
        self._check_imported()

    def _check_imported(self) -> None:
        """Until it has passed once. Nova would take an empty list to mean that a server has no devices."""
        if not self._is_past_any_import:
            old_tables.check_imported(self._database)
            self._is_past_any_import = True

    @contextmanager
    def session(self) -> Iterator[Session]:
        try:
            self._check_imported()
            with self._database.autocommit() as session:
                yield session
        except _DATABASE_ERRORS:
            # Each database has its own error for a missing table or column.
            self.check_ready()
            raise

    def profiles(self, filters: Filters, page: Page = EVERYTHING) -> Sequence[Profile]:
        with self.session() as session:
            if page == EVERYTHING and isinstance(names := _only(filters, "name"), list):
                return session.scalars(_PROFILES_NAMED, {"names": names}).all()
            return session.scalars(narrow(session, sa.select(Profile), Profile, filters, page)).all()

    def attributes(self, filters: Filters, page: Page = EVERYTHING) -> Sequence[Attribute]:
        with self.session() as session:
            return session.scalars(narrow(session, sa.select(Attribute), Attribute, filters, page)).all()

    def devices(self, filters: Filters, page: Page = EVERYTHING) -> list[DeviceRow]:
        with self.session() as session:
            rows = session.execute(narrow(session, _DEVICES, Device, filters, page))
            return [DeviceRow(device, name, DeviceState(state), *rest) for device, name, state, *rest in rows]

    def deployables(self, filters: Filters, page: Page = EVERYTHING) -> list[DeployableRow]:
        with self.session() as session:
            query = narrow(session, _DEPLOYABLES, Deployable, filters, page)
            chosen = query.with_only_columns(Deployable.id).subquery()
            rows = session.connection().execute(query).all()
            attributes = defaultdict(list)
            for deployable_id, key, value in session.connection().execute(
                sa.select(Attribute.deployable_id, Attribute.key, Attribute.value)
                .join(chosen, chosen.c.id == Attribute.deployable_id)
                .order_by(Attribute.id)
            ):
                attributes[deployable_id].append({key: value})
        return [DeployableRow._make((*row, attributes[row.id])) for row in rows]

    def requests(
        self, caller: Caller, filters: Filters, page: Page = EVERYTHING, *, instance_uuid: str | None = None
    ) -> list[RequestRow]:
        kind, is_whole = tenancy.kind_of(caller), page == EVERYTHING
        with self.session() as session:
            if is_whole and instance_uuid and not filters:
                rows = session.execute(_instances_requests(kind), tenancy.values(caller, uuid=instance_uuid))
            elif is_whole and not instance_uuid and isinstance(uuids := _only(filters, "uuid"), list):
                rows = session.execute(_listed_requests(kind), tenancy.values(caller, uuids=uuids))
            else:
                allowed = visible_to(caller) if instance_uuid is None else of_instance(caller, instance_uuid)
                rows = session.execute(narrow(session, _REQUESTS, Request, filters, page, allowed))
            return [
                RequestRow(request, handle, handle is not None and address is None, host_id)
                for request, handle, address, host_id in rows
            ]

    def bind_failures(self, caller: Caller, filters: Filters, page: Page) -> Sequence[BindFailure]:
        allowed = failures_visible_to(caller)
        with self.session() as session:
            return session.scalars(
                narrow(session, sa.select(BindFailure), BindFailure, filters, page, allowed)
            ).all()

    def operations(self, filters: Filters, page: Page = EVERYTHING) -> list[OperationRow]:
        query = (
            sa.select(Operation, Device.uuid, Host.hostname)
            .join(Device, Device.id == Operation.device_id)
            .join(Host)
        )
        with self.session() as session:
            return [
                OperationRow(*row)
                for row in session.execute(narrow(session, query, Operation, filters, page))
            ]

    def services(self, now: datetime) -> list[ServiceRow]:
        rows: list[ServiceRow] = []
        with self.session() as session:
            for binary, table in (("cyborg-conductor", ConductorRecord), ("cyborg-agent", Host)):
                query = sa.select(table.uuid, table.name, table.version, table.heard_at, table.is_alive(now))
                for uuid, name, version, heard_at, is_alive in session.execute(query.order_by(table.id)):
                    rows.append(ServiceRow(uuid, binary, name, version, heard_at, is_alive))
        return rows
