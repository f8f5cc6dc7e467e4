"""The plan for hosts, devices, deployables and attributes. No I/O."""

import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from itertools import permutations

from cyborg.drivers.imported import ImportedDevice, describe
from cyborg.objects import names, profiles
from cyborg.objects.imported import NO_DRIVER, ImportedFacts
from cyborg.objects.old_rows import OldDeployable, OldDevice
from cyborg.objects.states import DeviceStatus
from cyborg.takeover.findings import Damage, Findings, Row, derived_uuid, label
from cyborg.takeover.handles import HandlePlan
from cyborg.takeover.twins import has_holder, is_disabled, may_be_in_use, provider_of

_DRIVERS_KEY = re.compile(r"rc|traits?[0-9]+")


class HardwarePlan:
    """Rows by their id; those of hosts by their name."""

    def __init__(self, handles: HandlePlan, findings: Findings, heartbeat_interval: int) -> None:
        self.hosts: dict[str, Row] = {}
        self.devices: dict[int, Row] = {}
        self.deployables: dict[int, Row] = {}
        self.attributes: list[Row] = []
        self._handles = handles
        self._findings = findings
        self._heartbeat_interval = heartbeat_interval
        self._by_address: dict[tuple[str, str], Row] = {}

    def add_all(self, devices: Sequence[OldDevice], held_classes: Mapping[int | None, str]) -> None:
        """`held_classes` says, by handle, what its holder asked for."""
        # Of two records of one card, the first to come here gets the address.
        for device in sorted(devices, key=_precedence, reverse=True):
            if device.cpid_info is None and not has_holder(*device.deployables):
                text = "It has no control path and no holder. It is set aside, with all its parts."
                self._findings.add(Damage.MALFORMED, label("device", device), text)
                continue
            classes = {one.id: self._resource_class(one, held_classes) for one in device.deployables}
            known = self._recognise(device)
            row = self._add_device(device, known or _unknown(device), missing=known is None)
            for deployable in device.deployables:
                if resource_class := classes[deployable.id]:
                    key = known.deployable_keys[deployable.id] if known else str(deployable.id)
                    self._add_deployable(deployable, key, resource_class, known or _unknown(device))
                    self._handles.add_all(deployable, known, row)
        self._disable_namesakes({one.id: one for one in devices})

    def _disable_namesakes(self, devices: Mapping[int, OldDevice]) -> None:
        """A host's short name and its long one are probably one host, whose agent may answer to only one."""
        for (hostname, address), row in self._by_address.items():
            twin = self._by_address.get((hostname.partition(".")[0], address), row)
            if twin is row or twin["ids"] != row["ids"]:
                continue
            for one, other in permutations((devices[row["id"]], devices[twin["id"]])):
                if not is_disabled(one) and (is_disabled(other) or has_holder(*other.deployables)):
                    state = "held" if has_holder(*other.deployables) else "disabled"
                    reason = f"It may be {label('device', other)} on {other.hostname!r}, which is {state}."
                    self.devices[one.id].update(status=DeviceStatus.MAINTAINING, disabled_reason=reason)
                    text = f"{reason} It is disabled. Do not clean it while that is so."
                    self._findings.add(Damage.DUPLICATE, f"{label('device', one)} on {one.hostname!r}", text)

    def _recognise(self, device: OldDevice) -> ImportedDevice | None:
        subject = f"{label('device', device)} on {device.hostname!r}"
        if (known := describe(device)) is None:
            text = "No driver can tell which hardware it is. It is kept as missing, with its holders."
            self._findings.add(Damage.UNKNOWN_DEVICE, subject, text)
            return None
        if (twin := self._by_address.get((device.hostname, known.address))) is None:
            return known
        text = f"Device {twin['uuid']} has its address. It is kept as missing"
        if has_holder(*device.deployables):
            text += ", with its holders, and that device is disabled"
            twin.update(status=DeviceStatus.MAINTAINING, disabled_reason=f"It is also held as {device.uuid}.")
        elif is_disabled(device):
            text += ", and that device is disabled, as it was"
            twin.update(status=DeviceStatus.MAINTAINING)
        self._findings.add(Damage.DUPLICATE, subject, f"{text}.")
        return None

    def _resource_class(
        self, deployable: OldDeployable, held_classes: Mapping[int | None, str]
    ) -> str | None:
        if names.is_resource_class(deployable.resource_class or ""):
            return deployable.resource_class
        asked = next((held_classes[one.id] for one in deployable.handles if one.is_held), None)
        outcome = f"It gets its holder's, {asked!r}" if asked else "It is set aside, with all its parts"
        self._findings.add(
            Damage.MALFORMED, label("deployable", deployable), f"It has no valid resource class. {outcome}."
        )
        return asked

    def _host(self, hostname: str) -> Row:
        if hostname not in self.hosts:
            now = self._findings.now
            self.hosts[hostname] = {
                "id": len(self.hosts) + 1,
                "uuid": derived_uuid("host", hostname),
                "created_at": now,
                "name": hostname,
                "provider_names": [hostname],
                "hostname": hostname,
                "root_provider_uuid": None,
                "standalone": False,
                "version": "",
                "boot_id": "",
                "digest": "",
                "report_sequence": 0,
                "heartbeat_interval": self._heartbeat_interval,
                "heard_at": now,
                "alive_until": now - timedelta(seconds=1),
                "silent": False,
                "inherits": True,
            }
        return self.hosts[hostname]

    def _add_device(self, device: OldDevice, known: ImportedDevice, *, missing: bool) -> Row:
        row = {
            **self._findings.common_columns("device", device),
            "host_id": self._host(device.hostname)["id"],
            "address": known.address,
            "last_address": known.address,
            "ids": known.ids,
            "driver": NO_DRIVER,
            "type": device.type,
            "vendor": device.vendor,
            "model": device.model,
            "std_board_info": device.std_board_info or "",
            "vendor_board_info": device.vendor_board_info or "",
            "capabilities": [],
            "reset_cleans": False,
            "status": DeviceStatus.MAINTAINING if is_disabled(device) else DeviceStatus.ENABLED,
            "disabled_reason": None,
            "missing": missing,
            "condition_since": self._findings.now,
        }
        self.devices[device.id] = self._by_address[device.hostname, known.address] = row
        return row

    def _add_deployable(
        self, deployable: OldDeployable, key: str, resource_class: str, card: ImportedDevice
    ) -> None:
        if (provider := provider_of(deployable)) != deployable.rp_uuid:
            text = f"It has no valid provider UUID. It gets {provider}."
            self._findings.add(Damage.MALFORMED, label("deployable", deployable), text)
        traits = self._add_attributes(deployable, resource_class)
        self.deployables[deployable.id] = {
            **self._findings.common_columns("deployable", deployable),
            "device_id": deployable.device_id,
            "key": key,
            "name": deployable.name,
            "provider_uuid": provider,
            "driver_name": deployable.driver_name or "",
            "resource_class": resource_class,
            "num_accelerators": deployable.num_accelerators,
            "bitstream_id": deployable.bitstream_id,
            "inherited": ImportedFacts(card.card_address, card.ids, deployable.bitstream_id),
            "traits": traits,
            "owned_traits": traits,
            "owned_classes": [resource_class],
            "unallocated": 0,
            "publish_due": None,
            "audit_due": self._findings.now,
        }

    def _add_attributes(self, deployable: OldDeployable, resource_class: str) -> list[str]:
        """Return the traits among them."""
        traits = set()
        for attribute in deployable.attributes:
            key, value = attribute.key, attribute.value
            if len(key) > profiles.MAX_TEXT:
                flaw = f"Its key has over {profiles.MAX_TEXT} characters"
            elif key.startswith("trait") and not names.is_publishable_trait(value):
                flaw = f"Placement would refuse the trait {value[: profiles.MAX_TEXT]!r}"
            elif key == "rc" and value != resource_class:
                flaw = f"The resource class is {resource_class!r}"
            else:
                traits |= {value} if key.startswith("trait") else set()
                own = {"deployable_id": deployable.id, "key": key, "value": value}
                common = self._findings.common_columns("attribute", attribute)
                self.attributes.append({**common, **own, "from_driver": bool(_DRIVERS_KEY.fullmatch(key))})
                continue
            self._findings.add(Damage.MALFORMED, label("attribute", attribute), f"{flaw}. It is set aside.")
        return sorted(traits)


def _precedence(device: OldDevice) -> tuple[bool, bool, int]:
    return has_holder(*device.deployables), may_be_in_use(*device.deployables), device.id


def _unknown(device: OldDevice) -> ImportedDevice:
    """At an address that no agent reports."""
    return ImportedDevice(
        address=f"unknown-{device.id}", ids="", card_address="", deployable_keys={}, handles={}
    )
