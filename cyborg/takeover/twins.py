"""Cyborg 17 never purges a device, so one provider may be recorded twice. No I/O."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from cyborg.objects import names
from cyborg.objects.old_rows import OldDeployable, OldDevice
from cyborg.objects.states import DeviceStatus
from cyborg.takeover.findings import Damage, Findings, label


def provider_of(deployable: OldDeployable) -> str:
    return names.as_uuid(deployable.rp_uuid) or names.provider_uuid(deployable.name)


def has_holder(*deployables: OldDeployable) -> bool:
    return any(handle.is_held for deployable in deployables for handle in deployable.handles)


def may_be_in_use(*deployables: OldDeployable) -> bool:
    return any(handle.is_held or handle.in_use for deployable in deployables for handle in deployable.handles)


def is_disabled(device: OldDevice) -> bool:
    return device.status not in (None, DeviceStatus.ENABLED)


def merge(devices: Sequence[OldDevice], root_names: Mapping[str, str], findings: Findings) -> list[OldDevice]:
    """Leave one deployable for each provider. `root_names` are by provider, as far as Placement has said."""
    by_provider: dict[str, list[tuple[OldDevice, OldDeployable]]] = defaultdict(list)
    for device in devices:
        for deployable in device.deployables:
            by_provider[provider_of(deployable)].append((device, deployable))
    kept: dict[int, OldDeployable] = {}
    hostnames: dict[int, str] = {}
    disabled: set[int] = set()
    for provider, twins in by_provider.items():
        device, survivor = max(twins, key=lambda twin: (has_holder(twin[1]), twin[1].id))
        others = [deployable for _, deployable in twins if deployable is not survivor]
        for other in others:
            outcome = "its holders move there" if has_holder(other) else "is set aside"
            text = f"It has the provider of {label('deployable', survivor)}, and {outcome}."
            findings.add(Damage.DUPLICATE, label("deployable", other), text)
        moved = [handle for other in others for handle in other.handles if handle.is_held or handle.in_use]
        kept[survivor.id] = replace(survivor, handles=(*survivor.handles, *moved)) if moved else survivor
        if not is_disabled(device) and any(is_disabled(one) for one, _ in twins):
            disabled.add(device.id)
        if len(candidates := dict.fromkeys(one.hostname for one, _ in twins)) > 1:
            # The host was renamed, and its agent will come under the name that it has now.
            root_name = root_names.get(provider, "")
            hostnames[device.id] = root_name if root_name in candidates else list(candidates)[-1]

    merged = []
    for device in devices:
        parts = tuple(kept[one.id] for one in device.deployables if one.id in kept)
        hostname = hostnames.get(device.id, device.hostname)
        if device.deployables and not parts:
            findings.add(Damage.DUPLICATE, label("device", device), "No deployable is left. It is set aside.")
            continue
        if hostname != device.hostname:
            text = f"Its host is recorded as {device.hostname!r} and as {hostname!r}. It takes the latter."
            findings.add(Damage.DUPLICATE, label("device", device), text)
        status = device.status
        if device.id in disabled:
            status, text = DeviceStatus.MAINTAINING, "Another record of it is disabled, and so it is too."
            findings.add(Damage.DUPLICATE, label("device", device), text)
        merged.append(replace(device, hostname=hostname, status=status, deployables=parts))
    return merged
