"""cyborg-manage audit: a paced walk over the providers."""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from typing import Final

import sqlalchemy as sa
from oslo_config import cfg

from cyborg.conductor import work_queue
from cyborg.conductor.nova.leaks import has_left
from cyborg.conductor.placement.loading import load
from cyborg.db.engine import Database
from cyborg.db.models import Deployable, Device, Host, Request, RetiredProvider
from cyborg.manage.auditing import nova_owned, placement_settings
from cyborg.manage.auditing.comparison import Difference, Kind, Published, compare
from cyborg.manage.retire import still_there
from cyborg.objects import names, orphans
from cyborg.objects.errors import CyborgError, NotFound, Unavailable, quoted
from cyborg.objects.maintenance import AuditNow
from cyborg.objects.states import HOLDING_STATES
from cyborg.openstack.nova import Nova, Server
from cyborg.openstack.placement import Gone, Placement, Provider, Refused
from cyborg.rpc import calls
from cyborg.rpc.client import ConductorClient

COULD_NOT_LOOK: Final = 1
DIFFERS: Final = 3
_BATCH = 100
_FIX_TIMEOUT = 30
# Nova may fail for one server alone, as when its cell is down. After so many in a row, it is left in peace.
_NOVA_FAILURES = 3
_UNKNOWN = "It has OWNER_CYBORG, but the database has no device for it. If none will come, delete it."


@dataclass(slots=True)
class Result:
    providers: int = 0
    differences: list[Difference] = field(default_factory=list)
    fixed: list[Difference] = field(default_factory=list)
    could_not_look: list[str] = field(default_factory=list)
    could_not_fix: list[str] = field(default_factory=list)
    # About Placement's own settings. They are inferred, so they leave the exit code alone.
    warnings: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        if self.could_not_look or self.could_not_fix:
            return COULD_NOT_LOOK
        return DIFFERS if self.differences else 0

    def as_json(self) -> str:
        return json.dumps(asdict(self), indent=2)

    def as_text(self) -> str:
        lines = [
            *(f"{one.provider}: fixed: {one.detail}" for one in self.fixed),
            *(f"{one.provider}: {one.detail}" for one in self.differences),
            *(f"Could not look: {reason}" for reason in self.could_not_look),
            *(f"Could not fix: {reason}" for reason in self.could_not_fix),
            *(f"Warning: {warning}" for warning in self.warnings),
        ]
        summary = f"Providers compared: {self.providers}."
        if self.differences:
            fixable = sum(one.fixable for one in self.differences)
            summary += f" Differences: {len(self.differences)}, of which --fix is for {fixable}."
        if self.could_not_look:
            summary += " The audit is incomplete."
        elif not self.differences:
            summary += " Nothing differs."
        return "\n".join([*lines, summary])


class Audit:
    def __init__(self, conf: cfg.ConfigOpts, database: Database, *, rate: float, pause: float) -> None:
        """`rate` is in providers a second. Only what still differs after `pause` seconds is reported."""
        self._database = database
        self._placement = Placement(conf)
        self._nova = Nova(conf)
        self._interval = 1 / rate
        self._pause = pause
        self._next_look = 0.0
        self._nova_failures = 0
        self._found: dict[str, list[Difference]] = {}
        self._result = Result()
        # A host's deployables mostly follow one another.
        self._tree_of = lru_cache(maxsize=1)(self._read_tree)

    def run(
        self, host_name: str | None, progress: Callable[[int], None], conductor: ConductorClient | None
    ) -> Result:
        """With a conductor, it asks that to fix what it may, and waits while that makes headway."""
        result, host = self._result, self._host(host_name) if host_name else None
        try:
            self._placement.check()
            for uuid in self._provider_uuids(host):
                self._look_at(uuid)
                result.providers += 1
                progress(result.providers)
            for uuid in self._others(host):
                self._look_at(uuid)
            # A bind or a release in progress looks like a difference.
            self._look_again(list(self._found))
            if conductor:
                self._fix(conductor)
            if host is None:
                result.warnings += placement_settings.check(self._database, self._placement)
        except (Unavailable, Refused) as error:
            result.could_not_look.append(error.detail)
        result.differences = self._differences()
        return result

    def _differences(self) -> list[Difference]:
        return [one for found in self._found.values() for one in found]

    def _fix(self, conductor: ConductorClient) -> None:
        before = [one for one in self._differences() if one.fixable]
        waiting = list(dict.fromkeys(one.provider_uuid for one in before))
        try:
            for start in range(0, len(waiting), _BATCH):
                conductor.call(calls.AUDIT_NOW, AuditNow(provider_uuids=waiting[start : start + _BATCH]))
        except CyborgError as error:
            self._result.could_not_fix.append(error.detail)
            return
        deadline = time.monotonic() + _FIX_TIMEOUT
        while waiting and time.monotonic() < deadline:
            self._look_again(waiting)
            left = [uuid for uuid in waiting if any(one.fixable for one in self._found.get(uuid, ()))]
            if len(left) < len(waiting):
                deadline = time.monotonic() + _FIX_TIMEOUT
            waiting = left
        remaining = {(one.provider_uuid, one.kind) for one in self._differences()}
        self._result.fixed = [one for one in before if (one.provider_uuid, one.kind) not in remaining]
        if waiting:
            self._result.could_not_fix.append("The conductor has made no headway; its log says why.")

    def _look_again(self, uuids: Sequence[str]) -> None:
        if uuids:
            time.sleep(self._pause)
        self._tree_of.cache_clear()
        for uuid in uuids:
            self._look_at(uuid)

    def _look_at(self, uuid: str) -> None:
        time.sleep(max(self._next_look - time.monotonic(), 0))
        self._next_look = time.monotonic() + self._interval
        if found := self._compare(uuid):
            self._found[uuid] = found
        else:
            self._found.pop(uuid, None)

    def _compare(self, uuid: str) -> list[Difference]:
        with self._database.autocommit() as session:
            deployable_id = session.scalar(sa.select(Deployable.id).where(Deployable.provider_uuid == uuid))
            query = sa.select(Request).join(Deployable, Deployable.id == Request.deployable_id)
            query = query.where(Deployable.offered_by([deployable_id] if deployable_id else []))
            requests = session.scalars(
                query.where(Request.state.in_(HOLDING_STATES)).order_by(Request.id)
            ).all()
        records = next(iter(load(self._database, [deployable_id])), None) if deployable_id else None
        if records and records.deployable.owned_by_nova:
            with self._database.autocommit() as session:
                work = work_queue.unfinished_on_device(session, records.device.id)
            return nova_owned.compare(self._placement, records, work)
        twice = (
            nova_owned.sold_twice(records, self._tree_of(records.host.root_provider_uuid)) if records else []
        )
        published = self._published(uuid)
        if records and not (published or records.deployable.has_provider):
            return twice
        if records is None:
            return [self._stray(published)] if published else []
        consumers = {str(one.instance_uuid) for one in requests if one.of_server}
        strangers = (
            published.allocations.keys() - {one.instance_uuid for one in requests} if published else set()
        )
        claims = self._unbound_claims(strangers)
        if not records.host.standalone:
            consumers |= strangers - claims.keys()
        servers, now = self._servers(sorted(consumers)), self._database.now()
        with self._database.autocommit() as session:
            departed = [one for one in servers if has_left(session, one, servers[one], records.host, now)]
        unanswered = consumers - servers.keys()
        return [*twice, *compare(records, requests, published, servers, departed, unanswered, claims)]

    def _read_tree(self, root_uuid: str | None) -> list[Provider]:
        return self._placement.providers(in_tree=root_uuid) if root_uuid else []

    def _unbound_claims(self, consumers: Iterable[str]) -> dict[str, str]:
        claims = {}
        for consumer in consumers:
            with self._database.autocommit() as session:
                has_request = session.scalar(sa.select(sa.exists().where(Request.instance_uuid == consumer)))
            kind, project_id = self._placement.owner_of(consumer)
            if kind == orphans.CONSUMER_TYPE and not has_request:
                claims[consumer] = project_id
        return claims

    def _stray(self, published: Published) -> Difference:
        name, uuid = published.provider.name, published.provider.uuid
        with self._database.autocommit() as session:
            retired = session.scalars(sa.select(RetiredProvider).where(RetiredProvider.uuid == uuid)).first()
        if retired:
            return Difference(retired.name, uuid, Kind.RETIRED_PROVIDER, still_there(retired), False)
        return Difference(
            name if name.isprintable() else quoted(name), uuid, Kind.UNKNOWN_PROVIDER, _UNKNOWN, False
        )

    def _published(self, uuid: str) -> Published | None:
        placement = self._placement
        try:
            provider, (traits, _) = placement.provider(uuid), placement.traits(uuid)
            return Published(provider, traits, placement.inventories(uuid), placement.consumers_of(uuid))
        except Gone:
            return None

    def _servers(self, consumers: Iterable[str]) -> dict[str, Server | None]:
        servers = {}
        for consumer in consumers:
            if self._nova_failures == _NOVA_FAILURES:
                break
            try:
                servers[consumer], self._nova_failures = self._nova.server(consumer), 0
            except Unavailable as error:
                self._nova_failures += 1
                if error.detail not in self._result.could_not_look:
                    self._result.could_not_look.append(error.detail)
        return servers

    def _host(self, name: str) -> Host:
        query = sa.select(Host).where(Host.goes_by(name))
        with self._database.autocommit() as session:
            if host := max(session.scalars(query), key=lambda one: one.name == name, default=None):
                return host
        raise NotFound(f"There is no host {quoted(name)}.")

    def _provider_uuids(self, host: Host | None) -> Iterator[str]:
        query = sa.select(Deployable.id, Deployable.provider_uuid).order_by(Deployable.id).limit(_BATCH)
        if host:
            query = query.join(Device).where(Device.host_id == host.id)
        last = 0
        while True:
            with self._database.autocommit() as session:
                rows = session.execute(query.where(Deployable.id > last)).all()
            if not rows:
                return
            last = rows[-1].id
            yield from (row.provider_uuid for row in rows)

    def _others(self, host: Host | None) -> list[str]:
        """The providers that are marked as ours, or wait to be removed, and have no deployable."""
        if host and not host.root_provider_uuid:
            return []
        tree = {"in_tree": str(host.root_provider_uuid)} if host else {}
        try:
            marked = {one.uuid for one in self._placement.providers(required=names.OWNER_TRAIT, **tree)}
        except Unavailable as error:
            # The one answer that grows with the fleet must not cost the rest.
            self._result.could_not_look.append(f"The list of all providers: {error.detail}")
            marked = set()
        with self._database.autocommit() as session:
            if not host:
                marked.update(
                    session.scalars(sa.select(RetiredProvider.uuid).where(~RetiredProvider.is_done))
                )
            return sorted(marked.difference(session.scalars(sa.select(Deployable.provider_uuid))))
