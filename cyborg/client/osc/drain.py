"""openstack accelerator device drain, undrain and retire"""

import argparse
from collections.abc import Sequence
from functools import partial
from typing import Any

from cyborg.client.library import lookup
from cyborg.client.library.lookup import Device
from cyborg.client.library.rest import ClaimError
from cyborg.client.osc import device_choice, device_words, waiting
from cyborg.client.osc.command import (
    Command,
    Lister,
    Rows,
    add_long_option,
    given,
    is_brief,
    printable,
    segment,
)
from cyborg.objects.rules.availability import HOST_DRAINED
from cyborg.objects.states import DeviceStatus

_OF_HOLDER = ("instance_uuid", "project_id", "request_uuid", "state", "amount")
_UNDO = "To undo: openstack accelerator device undrain"


class DrainDevices(Lister):
    """Stop offering accelerator devices, and list who still holds them"""

    unbroken = ("holder",)

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        device_choice.add_arguments(parser, "This host, also with the devices that it gets later")
        parser.add_argument("--reason", metavar="<text>", help="Why (default: the reason that it has)")
        add_long_option(parser)
        waiting.add_options(parser, "nobody holds them, and they are cleaned")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> Rows:
        device_choice.check_given(parsed_args, "drain")
        # All are looked up before any is changed.
        named = device_choice.named(self.cyborg, parsed_args)
        device_choice.check_hosts(self.cyborg, parsed_args)
        for host in parsed_args.hosts:
            body = given(reason=parsed_args.reason or None)
            self.cyborg.at("2.8").call("POST", f"/hosts/{segment(host)}/drain", body)
            self.tell(f"{host} is drained. {_UNDO} --host {host}")
        for device in named:
            earlier = device.node["device"]["disabled_reason"]
            reason = parsed_args.reason or (earlier != HOST_DRAINED and earlier) or "drained"
            self.cyborg.call("POST", f"/devices/{device.uuid}/disable", {"reason": reason})
            self.tell(f"{device.name} is disabled. {_UNDO} {device.name}")
        # Read again, since a bind may have come just before the device was disabled.
        now = _now(self, named, parsed_args)
        if waiting.is_wanted(parsed_args):
            now = self._wait(now, parsed_args.timeout)
        for device in now:
            if device.amount("quarantined"):
                self.tell(f"{device.name} is not clean: {device.node['device']['health']['reason']}")
        facts = _OF_HOLDER[:2] if is_brief(parsed_args) else _OF_HOLDER
        rows = [
            [device.name, _kind(holder), *(holder.get(name) for name in facts)]
            for device in now
            for holder in _holders(device)
        ]
        return ("device", "holder", *facts), rows

    def _wait(self, devices: list[Device], timeout: float | None) -> list[Device]:
        for device in devices:
            for holder in _holders(device):
                self.tell(f"Waiting for {_kind(holder)} {lookup.holder_uuid(holder)} to leave {device.name}.")
        now, at_first = devices, max(sum(map(_in_use, devices)), 1)
        with waiting.progress_bar(self.app.stderr) as show:
            for now in waiting.readings(partial(device_choice.read_again, self.cyborg, devices), timeout):
                if enabled := [one for one in now if one.node["device"]["status"] == DeviceStatus.ENABLED]:
                    self.failures.append(f"Somebody has enabled {enabled[0].name} again.")
                    return now
                left = sum(map(_in_use, now))
                show(_stage(now), max(100 * (at_first - left) // at_first, 0))
                if not left:
                    return now
        self.failures.append(f"The time is up: {_stage(now)}. The devices stay disabled.")
        return now


class UndrainDevices(Lister):
    """End a drain of accelerator devices or of a host, and list what stays off offer"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        device_choice.add_arguments(parser, "This host. A device that is disabled itself stays so")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> Rows:
        device_choice.check_given(parsed_args, "undrain")
        named = device_choice.named(self.cyborg, parsed_args)
        device_choice.check_hosts(self.cyborg, parsed_args)
        for host in parsed_args.hosts:
            self.cyborg.at("2.8").call("POST", f"/hosts/{segment(host)}/undrain")
        for device in named:
            self.cyborg.call("POST", f"/devices/{device.uuid}/enable")
        rows: list[list[object]] = [
            [device.name, concern]
            for device in _now(self, named, parsed_args)
            for concern in device_words.concerns(device.node["device"])
        ]
        return ("device", "still_off_offer"), rows


class RetireDevices(Command):
    """Forget accelerator devices, or hosts, that are gone for good"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        device_choice.add_arguments(parser, "This host, whose agent is down, with all of its devices")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        device_choice.check_given(parsed_args, "retire")
        for collection, names in (("devices", parsed_args.devices), ("hosts", parsed_args.hosts)):
            for name in dict.fromkeys(names):
                try:
                    retired = self.cyborg.at("2.8").call("POST", f"/{collection}/{segment(name)}/retire")
                except ClaimError as error:
                    self.failures.append(f"{name}: {error}")
                else:
                    print(*map(printable, retired["messages"]), sep="\n", file=self.app.stdout)


def _now(command: Command, named: list[Device], options: argparse.Namespace) -> list[Device]:
    cyborg = command.cyborg
    return device_choice.distinct(
        [*device_choice.read_again(cyborg, named), *device_choice.of_hosts(cyborg, options)]
    )


def _holders(device: Device) -> list[Any]:
    return [*device.holders, *device.unknown_holders]


def _kind(holder: Any) -> str:
    if "standalone" not in holder:
        return "unknown holder"
    return "claim" if holder["standalone"] else "server"


def _in_use(device: Device) -> int:
    """A guest may still have a released device open. It then counts as `cleaning`."""
    awaited = sum(one["amount"] for one in device.holders if not one["handle_type"])
    unknown = sum(one["amount"] for one in device.unknown_holders)
    return int(device.amount("held") + device.amount("cleaning") + awaited + unknown)


def _stage(devices: Sequence[Device]) -> str:
    if held := [one.name for one in devices if one.amount("held") or _holders(one)]:
        return f"{', '.join(held)} still held"
    if busy := [one.name for one in devices if one.amount("cleaning")]:
        return f"{', '.join(busy)} still to be closed and cleaned"
    return "empty"
