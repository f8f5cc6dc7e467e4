"""From the old records to the rows of our tables, and a finding for each one that differs. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from oslo_config import cfg

from cyborg.objects.old_rows import OldRecords
from cyborg.objects.states import DeviceStatus, HandleState
from cyborg.takeover import profiles, requests, twins
from cyborg.takeover.findings import Damage, Findings, Row, label
from cyborg.takeover.handles import HandlePlan
from cyborg.takeover.hardware import HardwarePlan
from cyborg.upgrade import fleet


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    hosts: Sequence[Row]
    devices: Sequence[Row]
    deployables: Sequence[Row]
    attributes: Sequence[Row]
    handles_by_deployable: Mapping[int, Sequence[Row]]
    profiles: Sequence[Row]
    requests: Sequence[Row]
    findings: Findings

    @property
    def handles(self) -> list[Row]:
        return [handle for handles in self.handles_by_deployable.values() for handle in handles]

    def handles_of(self, deployable: Row) -> Sequence[Row]:
        return self.handles_by_deployable.get(deployable["id"], ())

    def as_fleet(self) -> fleet.Fleet:
        return fleet.of_rows(
            hosts=self.hosts,
            devices=self.devices,
            deployables=self.deployables,
            handles=self.handles,
            requests=self.requests,
            release=fleet.CYBORG_17,
        )


def make(old: OldRecords, root_names: Mapping[str, str], now: datetime, conf: cfg.ConfigOpts) -> Plan:
    findings, request_expiry = Findings(now), timedelta(seconds=conf.conductor.request_expiry)
    for kind, orphan in old.orphans:
        findings.add(Damage.MALFORMED, label(kind, orphan), "What it was part of is gone. It is set aside.")
    profile_rows = profiles.plan(old.profiles, old.requests, findings)
    held_classes = {
        one.attach_handle_id: requests.asked_class(one, profile_rows[one.device_profile_id])
        for one in old.requests
    }
    handles = HandlePlan(old, findings)
    hardware = HardwarePlan(handles, findings, conf.periodic_interval)
    hardware.add_all(twins.merge(old.devices, root_names, findings), held_classes)
    request_rows = [
        requests.plan(
            one,
            profile_rows[one.device_profile_id],
            handles.held_by.get(one.id),
            hardware.deployables,
            request_expiry,
            findings,
        )
        for one in old.requests
    ]
    plan = Plan(
        hosts=list(hardware.hosts.values()),
        devices=list(hardware.devices.values()),
        deployables=list(hardware.deployables.values()),
        attributes=hardware.attributes,
        handles_by_deployable=handles.by_deployable,
        profiles=list(profile_rows.values()),
        requests=request_rows,
        findings=findings,
    )
    for deployable in plan.deployables:
        if _must_be_reserved(hardware.devices[deployable["device_id"]], plan.handles_of(deployable)):
            deployable["publish_due"] = now
    return plan


def _must_be_reserved(device: Row, handles: Sequence[Row]) -> bool:
    """Whether its provider must be published at once. Any other provider can wait for its audit."""
    return (
        device["missing"]
        or device["status"] is not DeviceStatus.ENABLED
        or any(one["state"] is HandleState.QUARANTINED for one in handles)
        or any(one["state"] is HandleState.HELD and one["stateful"] for one in handles)
    )
