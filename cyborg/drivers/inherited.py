"""What our drivers call the devices that Cyborg 17 recorded. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass

from cyborg.drivers import fake
from cyborg.objects.old_rows import OldDevice, OldHandle, json_object
from cyborg.objects.reports import Capability


@dataclass(frozen=True, slots=True, kw_only=True)
class InheritedHandle:
    """The fields mean what a HandleReport's do."""

    key: str
    needs_agent: bool = True
    stateful: bool = False
    managed: bool = True
    companion: bool = False
    # Why it is quarantined, unless a request holds it.
    unclean: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Inherited:
    """What the device's first report must say for the conductor to take it for the same."""

    driver: str
    address: str
    ids: str
    # By the id of the old row. Every deployable has one, and they differ.
    deployable_keys: Mapping[int, str]
    # By the id of the old row. Rows that make no sense are left out, and duplicates have the same key.
    handles: Mapping[int, InheritedHandle]
    capabilities: tuple[Capability, ...] = ()
    reset_cleans: bool = False


def describe(device: OldDevice) -> Inherited | None:
    """None if no driver of ours can tell which hardware the rows mean."""
    if any(deployable.driver_name == "fake" for deployable in device.deployables):
        return _fake(device)
    return None


def _fake(device: OldDevice) -> Inherited:
    return Inherited(
        driver=fake.FakeDriver.name,
        address=fake.ADDRESS,
        ids=fake.IDS,
        # The deployable is named after the host, so a renamed host may have left earlier ones behind.
        deployable_keys={
            one.id: "" if one is device.deployables[-1] else one.uuid for one in device.deployables
        },
        handles={
            handle.id: InheritedHandle(key=key, needs_agent=False)
            for deployable in device.deployables
            for handle in deployable.handles
            if (key := _fake_key(handle))
        },
    )


def _fake_key(handle: OldHandle) -> str | None:
    info = json_object(handle.attach_info) or {}
    try:
        return str(int(info["device"]) * fake.FUNCTIONS_PER_SLOT + int(info["function"]))
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
