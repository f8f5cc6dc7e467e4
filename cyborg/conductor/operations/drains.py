"""Taking devices and hosts off offer, and back.

A host's drain disables each of its devices that is not disabled already, so all that reads a device's
status respects it, and so does release 19.
"""

from functools import partial

import sqlalchemy as sa

from cyborg.conductor import notifications, publishing
from cyborg.conductor.transaction import Transaction, TransactionRunner
from cyborg.db.engine import changed_rows
from cyborg.db.models import Device, Host
from cyborg.objects.commands import Done, SetDeviceStatus, SetHostDrain
from cyborg.objects.errors import Invalid, NotFound, quoted
from cyborg.objects.rules.availability import HOST_DRAINED, is_disabled_itself
from cyborg.objects.states import DeviceStatus

_ON_OFFER_THOUGH_DRAINED = sa.select(Host.uuid).where(
    Host.is_drained(), sa.exists().where(Device.host_id == Host.id, Device.status == DeviceStatus.ENABLED)
)


def status_on(host: Host) -> dict[str, object]:
    """The columns of a device that is not disabled itself."""
    if host.drained_at is None:
        return {"status": DeviceStatus.ENABLED, "disabled_reason": None}
    return {"status": DeviceStatus.MAINTAINING, "disabled_reason": HOST_DRAINED}


def set_status(transaction: Transaction, command: SetDeviceStatus) -> Done:
    """A disable without a reason keeps the one that the device has. An enable leaves the host's drain."""
    if command.reason == HOST_DRAINED:
        raise Invalid(f"Only a host's drain gives the reason {quoted(HOST_DRAINED)}. Choose other words.")
    device = transaction.locked_device(command.device_uuid)
    host = transaction.host_of(device)
    if command.status is DeviceStatus.ENABLED:
        facts = status_on(host)
    else:
        earlier = device.disabled_reason if is_disabled_itself(device) else None
        facts = {"status": command.status, "disabled_reason": command.reason or earlier}
    if _set(transaction, device, host, facts):
        transaction.log(f"Device {device.uuid} is now {device.status}.")
    return Done()


def set_drain(transaction: Transaction, command: SetHostDrain) -> Done:
    for uuid in sorted(command.agent_uuids):
        host = _locked_host(transaction, uuid)
        reason = (command.reason or host.drain_reason or "") if command.is_drained else None
        since = (host.drained_at or transaction.now) if command.is_drained else None
        if transaction.update(host, drained_at=since, drain_reason=reason):
            state = f"drained, for the reason {quoted(reason)}" if since else "no longer drained"
            transaction.log(f"The host {host.name} is {state}.")
        follow_drain(transaction, host)
    return Done()


def follow_drain(transaction: Transaction, host: Host) -> None:
    """The caller has locked the host against its reports."""
    transaction.lock_devices_of(host.id)
    for device in transaction.session.scalars(sa.select(Device).where(Device.host_id == host.id)).all():
        if not is_disabled_itself(device):
            _set(transaction, device, host, status_on(host))


def restore_drains(transactions: TransactionRunner) -> None:
    """A conductor of release 19 that was started after a drain may have added or enabled a device."""
    for (uuid,) in transactions.read(_ON_OFFER_THOUGH_DRAINED):
        transactions.run_apart(partial(_restore, agent_uuid=uuid))


def _restore(transaction: Transaction, agent_uuid: str) -> None:
    follow_drain(transaction, _locked_host(transaction, agent_uuid))


def _locked_host(transaction: Transaction, agent_uuid: str) -> Host:
    """A report that is under way, and may bring a new card, either ends first or is asked for again."""
    is_it = Host.uuid == agent_uuid
    lock = sa.update(Host).where(is_it).values(report_sequence=Host.report_sequence + 1)
    if not changed_rows(transaction.session, lock):
        raise NotFound(f"There is no host {agent_uuid}.")
    return transaction.session.scalars(sa.select(Host).where(is_it)).one()


def _set(transaction: Transaction, device: Device, host: Host, facts: dict[str, object]) -> bool:
    if has_changed := transaction.update(device, **facts):
        publishing.republish_devices(transaction, [device.id])
        notifications.device_changed(transaction, device, host)
    return has_changed
