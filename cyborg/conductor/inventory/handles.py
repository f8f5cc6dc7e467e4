"""Making one deployable's handles follow its report. The caller holds the device's lock."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from cyborg.conductor.allocation import transitions
from cyborg.conductor.allocation.pools import HANDLE_FACTS, makes_handles
from cyborg.conductor.transaction import LocatedHandle, Transaction
from cyborg.db.models import Deployable, Device, Handle, Host, Operation
from cyborg.objects.names import new_uuid
from cyborg.objects.reports import HandleReport
from cyborg.objects.states import Action, HandleEvent, HandleState

_WAS_AWAY = "Its contents are unknown, since it has been out of Cyborg's hands."
_STRAY = "Cyborg made it, but the database knows of no request for it."


@dataclass(frozen=True, slots=True)
class HandleSync:
    transaction: Transaction
    host: Host
    device: Device
    deployable: Deployable
    by_key: dict[str, Handle]

    def follow(self, reports: Sequence[HandleReport], *, was_away: bool) -> None:
        pool, had_any = self.deployable.pool, bool(self.by_key)
        count = pool.total if pool else sum(not (report.withheld or report.companion) for report in reports)
        changed = self.transaction.update(self.deployable, num_accelerators=count)
        if makes_handles(self.deployable):
            changed |= self._follow_made(reports)
        else:
            changed |= self._follow_static(reports, was_away=was_away)
        if changed:
            self.transaction.republish(self.deployable)
        if changed and had_any:
            transitions.serve_waiters(self.transaction, self.deployable, self.device, self.host)

    def _follow_static(self, reports: Sequence[HandleReport], *, was_away: bool) -> bool:
        changed = False
        for report in reports:
            if handle := self.by_key.get(report.key):
                facts = _facts(report)
                if self.deployable.imported:
                    # A port that was found on VFIO does not show which network it is on.
                    facts["info"] = {**handle.info, **facts["info"]}
                changed |= self.transaction.update(handle, **facts)
            else:
                handle, changed = self._add(report, new_uuid()), True
            if handle.state is HandleState.FREE:
                self._doubt(self._located(handle), report, was_away=was_away)
        for key in self.by_key.keys() - {report.key for report in reports}:
            changed |= self.transaction.update(self.by_key[key], missing=True)
        return changed

    def _doubt(self, located: LocatedHandle, report: HandleReport, *, was_away: bool) -> None:
        if report.unclean and report.clean_unasked and not self.device.problem:
            transitions.move_handle(self.transaction, located, HandleEvent.SET_ASIDE)
            transitions.enqueue(self.transaction, located, Action.CLEAN, None)
        elif report.unclean or (report.keeps_data and was_away):
            transitions.quarantine_free(self.transaction, located, report.unclean or _WAS_AWAY)

    def _follow_made(self, reports: Sequence[HandleReport]) -> bool:
        """A report may be older than a bind or a release, so it removes nothing and brings nothing back."""
        changed = False
        for report in reports:
            if handle := self.by_key.get(report.key):
                changed |= self.transaction.update(handle, withheld=report.withheld)
            elif not self._is_known(report.key):
                transitions.quarantine_free(
                    self.transaction, self._located(self._add(report, report.key)), _STRAY
                )
        return changed

    def _is_known(self, uuid: str) -> bool:
        known = sa.exists().where(Operation.target == uuid) | sa.exists().where(Handle.uuid == uuid)
        return bool(self.transaction.session.scalar(sa.select(sa.case((known, 1), else_=0))))

    def _add(self, report: HandleReport, uuid: str) -> Handle:
        handle = Handle(
            uuid=uuid,
            created_at=self.transaction.now,
            deployable_id=self.deployable.id,
            key=report.key,
            state=HandleState.FREE,
            **_facts(report),
        )
        self.transaction.session.add(handle)
        return handle

    def _located(self, handle: Handle) -> LocatedHandle:
        return LocatedHandle(handle, self.deployable, self.device, self.host)


def _facts(report: HandleReport) -> dict[str, Any]:
    fields = report.plain()
    return {"missing": False, **{name: fields[name] for name in HANDLE_FACTS}}
