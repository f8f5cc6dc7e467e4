"""The plan for attach handles. Bound requests decide which are held, whatever `in_use` says. No I/O."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count

from cyborg.drivers.imported import ImportedDevice, ImportedHandle
from cyborg.objects import imported
from cyborg.objects.handle_info import pci_address
from cyborg.objects.old_rows import OldDeployable, OldHandle, OldRecords, json_object
from cyborg.objects.states import DeviceStatus, HandleState, RequestState
from cyborg.takeover.findings import Damage, Findings, Row, derived_uuid, label

_LEAKED = "Cyborg 17 had it marked as in use, but no request held it."


class HandlePlan:
    def __init__(self, old: OldRecords, findings: Findings) -> None:
        self.by_deployable: dict[int, list[Row]] = defaultdict(list)
        # By the id of the request.
        self.held_by: dict[int, Row] = {}
        self._findings = findings
        self._holders: dict[int | None, list[int]] = defaultdict(list)
        for request in old.requests:
            if request.state == RequestState.BOUND:
                self._holders[request.attach_handle_id].append(request.id)
        ids = (one.id for device in old.devices for part in device.deployables for one in part.handles)
        self._new_ids = count(max(ids, default=0) + 1)

    def add_all(self, deployable: OldDeployable, known: ImportedDevice | None, device: Row) -> None:
        if known is None:
            for handle in deployable.handles:
                self._add_stand_ins(deployable, handle, self._holders.get(handle.id, ()))
            return
        keys = set()
        # Of duplicates, the one that may be in use is kept.
        for handle in sorted(deployable.handles, key=lambda one: (not one.is_held, not one.in_use)):
            described, holders = known.handles.get(handle.id), self._holders.get(handle.id, [])
            if described is not None and described.key not in keys:
                keys.add(described.key)
                self._add_described(deployable, handle, described)
                holders = holders[1:]
            elif not holders:
                damage = Damage.DUPLICATE if described else Damage.MALFORMED
                flaw = "Another row describes the same" if described else "It describes no part of its device"
                self._findings.add(damage, _label(deployable, handle), f"{flaw}. It is set aside.")
            if holders:
                # Nobody can say which of the device's handles are really free.
                self._add_stand_ins(deployable, handle, holders)
                flaw = "Several requests hold it" if described else "It is held, but cannot be identified"
                reason = f"Handle {handle.uuid}: {flaw}."
                device.update(status=DeviceStatus.MAINTAINING, disabled_reason=reason)
                self._findings.add(
                    Damage.SHARED_HANDLE if described else Damage.MALFORMED,
                    _label(deployable, handle),
                    f"{flaw}. Every holder keeps it, and device {device['uuid']} is disabled.",
                )

    def _add_described(self, deployable: OldDeployable, handle: OldHandle, described: ImportedHandle) -> None:
        row = self._add(deployable, handle, described, self._findings.common_columns("handle", handle))
        if handle.is_held:
            row["state"] = HandleState.HELD
            self.held_by[self._holders[handle.id][0]] = row
            if not handle.in_use:
                text = "A Bound request has it, but it was not marked as in use. It is held."
                self._findings.add(Damage.UNMARKED_HANDLE, _label(deployable, handle), text)
            return
        reason = described.unclean or (_LEAKED if handle.in_use and described.needs_agent else None)
        if reason:
            row.update(state=HandleState.QUARANTINED, error=reason)
        outcome = "It is quarantined until its device is cleaned." if reason else "It is free."
        if handle.in_use:
            self._findings.add(Damage.LEAKED_HANDLE, _label(deployable, handle), f"{_LEAKED} {outcome}")
        elif reason:
            self._findings.add(Damage.UNKNOWN_CONTENTS, _label(deployable, handle), f"{reason} {outcome}")

    def _add_stand_ins(self, deployable: OldDeployable, handle: OldHandle, holders: Sequence[int]) -> None:
        """Give each holder a handle that only records its address. It is never cleaned or offered."""
        for request_id in holders:
            common = self._findings.common_columns("handle", handle) if self._is_first(handle) else None
            common = common or {
                "id": next(self._new_ids),
                "uuid": derived_uuid("handle of request", request_id),
                "created_at": self._findings.now,
                "updated_at": None,
            }
            # No report has this key, but the agent keeps off the address in it.
            address = pci_address(json_object(handle.attach_info) or {})
            key = imported.unmatched_key(handle.attach_type, address, common["uuid"])
            row = self._add(deployable, handle, ImportedHandle(key=key, needs_agent=False), common)
            row.update(state=HandleState.HELD, missing=True)
            self.held_by[request_id] = row

    def _is_first(self, handle: OldHandle) -> bool:
        return self._holders[handle.id][0] not in self.held_by

    def _add(
        self, deployable: OldDeployable, handle: OldHandle, described: ImportedHandle, common: Row
    ) -> Row:
        info = json_object(handle.attach_info) or {}
        row = {
            **common,
            "deployable_id": deployable.id,
            "key": described.key,
            "type": handle.attach_type,
            "info": {name: str(value) for name, value in info.items() if value is not None},
            "needs_agent": described.needs_agent,
            "stateful": described.stateful,
            "managed": True,
            "companion": described.companion,
            "state": HandleState.FREE,
            "missing": False,
            "error": None,
        }
        self.by_deployable[deployable.id].append(row)
        return row


def _label(deployable: OldDeployable, handle: OldHandle) -> str:
    return f"{label('handle', handle)} of {deployable.name!r}"
