"""What a cloud's records tell of its cards. It can read the schema of release 19 too."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Final

import sqlalchemy as sa
from sqlalchemy.orm import Session

from cyborg.db.engine import Database
from cyborg.db.migration import Schema
from cyborg.db.models import ConductorRecord, Deployable, Device, Handle, Host, Request
from cyborg.objects import imported, releases
from cyborg.objects.rules.availability import HOST_DRAINED, VGPU_CLASH
from cyborg.objects.states import DeviceStatus, HandleState

# The release of a host whose records were imported, until its agent reports.
CYBORG_17: Final = 17
_Row = Mapping[Any, Any]
# Cyborg 17's rows name no driver.
_OLD_DRIVERS: Final = {
    "NIC": "intel_nic_driver",
    "QAT": "intel_qat_driver",
    "SSD": "inspur_nvme_ssd_driver",
    "NVME": "nvme_driver",
}
_OLD_FPGA_DRIVERS: Final = {
    "8086": "intel_fpga_driver",
    "10ee": "xilinx_fpga_driver",
    "1bd4": "inspur_fpga_driver",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Card:
    """A device that is real hardware, or a store of volumes."""

    host: str
    # Of its host's agent.
    release: int
    address: str
    ids: str
    type: str
    driver: str
    is_imported: bool
    is_disabled: bool
    is_held: bool
    # A holder gets the physical function.
    is_whole: bool
    handle_types: frozenset[str]
    resource_classes: frozenset[str]
    has_default_image: bool
    # Why it, or a handle of it, is withheld or quarantined.
    reasons: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Fleet:
    cards: Sequence[Card]
    # That of the oldest conductors that are not replaced yet. None in a cloud that has never run.
    release: int | None
    # Those that have requests.
    projects: Sequence[str]


def read(database: Database) -> Fleet:
    if not Schema(database).is_upgradable():
        return Fleet(cards=[], release=None, projects=[])
    newer_columns = [Device.nova_vgpu_provider] if Schema(database).is_current() else []
    with database.autocommit() as session:
        return _read(session, database.now(), newer_columns)


def _read(session: Session, now: datetime, newer_columns: Sequence[Any]) -> Fleet:
    def rows(*columns: Any) -> Sequence[_Row]:
        return session.execute(sa.select(*columns).distinct()).mappings().all()

    hosts = rows(Host.id, Host.name, Host.version)
    devices = sa.select(Device.id, Device.host_id, Device.last_address, Device.ids, Device.type)
    devices = devices.add_columns(Device.driver, Device.status, Device.disabled_reason)
    devices = devices.add_columns(Device.missing, Device.problem, Device.image)
    devices = devices.add_columns(*newer_columns)
    is_imported = Deployable.imported.label("inherited")
    conductors = session.execute(sa.select(ConductorRecord.version, ConductorRecord.is_alive(now))).all()
    # The record of a conductor that was replaced under another name stays for ever.
    up = [releases.number_of(version) for version, is_up in conductors if is_up]
    newest = max((releases.number_of(version) for version, _ in conductors), default=None)
    return of_rows(
        hosts=hosts,
        devices=session.execute(devices).mappings().all(),
        deployables=rows(Deployable.id, Deployable.device_id, Deployable.resource_class, is_imported),
        handles=rows(
            *(Handle.deployable_id, Handle.type, Handle.stateful, Handle.state),
            *(Handle.missing, Handle.withheld, Handle.error),
        ),
        requests=rows(Request.project_id),
        release=min(up, default=newest) or (CYBORG_17 if hosts else None),
    )


def of_rows(
    *,
    hosts: Iterable[_Row],
    devices: Iterable[_Row],
    deployables: Iterable[_Row],
    handles: Iterable[_Row],
    requests: Iterable[_Row],
    release: int | None,
) -> Fleet:
    """The rows are those of our tables, whether they are stored or only planned by a take-over."""
    hosts_by_id = {host["id"]: host for host in hosts}
    deployables_of, handles_of = defaultdict(list), defaultdict(list)
    for deployable in deployables:
        deployables_of[deployable["device_id"]].append(deployable)
    for handle in (one for one in handles if not one["missing"]):
        handles_of[handle["deployable_id"]].append(handle)
    cards = []
    for device in (one for one in devices if not one["missing"]):
        parts = deployables_of[device["id"]]
        its_handles = [handle for part in parts for handle in handles_of[part["id"]]]
        card = _card(hosts_by_id[device["host_id"]], device, parts, its_handles)
        if card.handle_types != {"TEST_PCI"}:
            cards.append(card)
    cards.sort(key=lambda card: card.address)
    projects = sorted({request["project_id"] for request in requests} - {None})
    return Fleet(cards=cards, release=release, projects=projects)


def _card(host: _Row, device: _Row, deployables: Sequence[_Row], handles: Sequence[_Row]) -> Card:
    image, handles_reasons = device.get("image"), (one.get("withheld") or one["error"] for one in handles)
    clash = device.get("nova_vgpu_provider") and VGPU_CLASH
    return Card(
        host=host["name"],
        release=releases.number_of(host["version"]) or CYBORG_17,
        address=device["last_address"].removesuffix(imported.OF_ITS_VFS),
        ids=device["ids"],
        type=device["type"],
        driver=device["driver"] or _old_driver(device, deployables),
        is_imported=any(one["inherited"] for one in deployables),
        is_disabled=device["status"] is not DeviceStatus.ENABLED
        and device.get("disabled_reason") != HOST_DRAINED,
        is_held=any(one["state"] is HandleState.HELD for one in handles),
        is_whole=any(one["type"] == "PCI" and one["stateful"] for one in handles),
        handle_types=frozenset(one["type"] for one in handles),
        resource_classes=frozenset(one["resource_class"] for one in deployables),
        has_default_image=bool(image and image.default_bitstream),
        reasons=" ".join(filter(None, (device.get("problem"), clash, *handles_reasons))),
    )


def _old_driver(device: _Row, deployables: Sequence[_Row]) -> str:
    if device["type"] == "GPU":
        is_generic = any(one["resource_class"] == "CUSTOM_PCI" for one in deployables)
        return "pci_driver" if is_generic else "nvidia_gpu_driver"
    if device["type"] == "FPGA":
        return _OLD_FPGA_DRIVERS.get(device["ids"].partition(":")[0], imported.NO_DRIVER)
    return _OLD_DRIVERS.get(device["type"], imported.NO_DRIVER)
