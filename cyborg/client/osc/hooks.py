"""What we add to OpenStackClient's own accelerator commands, through cliff's command hooks.

The API may be Cyborg 17's, whose devices have none of the added fields.
"""

import argparse
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cliff import hooks
from osc_lib import exceptions

from cyborg.client.library import lookup
from cyborg.client.library.rest import LATEST, ClaimError, Rest
from cyborg.client.osc import device_words, profile_files, streams
from cyborg.client.osc.command import Lines, given, is_brief, printable, segment, shown_fields, shown_rows

_BRIEF = ("uuid", "name", "type", "model_name", "state")
_ADDED = ("name", "model_name", "serial", "state", "numa_node")


class _Hook(hooks.CommandHook):
    def get_parser(self, parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
        return parser

    def get_epilog(self) -> str | None:
        return None

    def before(self, parsed_args: argparse.Namespace) -> argparse.Namespace:
        return parsed_args

    def after(self, parsed_args: argparse.Namespace, return_code: Any) -> Any:
        return return_code

    def call(self, method: str, path: str, **query: str) -> Any:
        app: Any = self.cmd.app
        try:
            return Rest.cyborg(app.client_manager.sdk_connection).at(LATEST).call(method, path, **query)
        except ClaimError as error:
            raise exceptions.CommandError(printable(str(error))) from error


class DisableDevice(_Hook):
    """The SDK ignores a refusal of this call, and the command would exit with 0. So it is made twice."""

    action = "disable"

    def before(self, parsed_args: argparse.Namespace) -> argparse.Namespace:
        self.call("POST", f"/devices/{segment(parsed_args.device)}/{self.action}")
        return parsed_args


class EnableDevice(DisableDevice):
    action = "enable"

    def after(self, parsed_args: argparse.Namespace, return_code: Any) -> Any:
        device = self.call("GET", f"/devices/{segment(parsed_args.device)}")
        if device.get("attention"):
            remark = f"{device['name']} is still off offer: {'; '.join(device_words.concerns(device))}"
            streams.remark(self.cmd.app.stderr, printable(remark))
        return return_code


def _takes_more_fields(options: argparse.Namespace) -> bool:
    """Scripts read these two formats by position."""
    return bool(options.columns) or options.formatter not in ("value", "csv")


def _with_words(device: Mapping[str, Any]) -> dict[str, Any]:
    return {**device, "model_name": device_words.model(device), "state": device_words.summary(device)}


class ShowDevice(_Hook):
    def after(self, parsed_args: argparse.Namespace, return_code: Any) -> Any:
        columns, values = return_code
        fields = dict(zip(columns, values, strict=True))
        if _takes_more_fields(parsed_args) and "name" in (
            device := self.call("GET", f"/devices/{fields['uuid']}")
        ):
            (host,) = self.call("GET", "/hosts", device_uuid=device["uuid"])["hosts"]
            found = lookup.Device(host, host["devices"][0])
            holders = list(dict.fromkeys(map(lookup.holder_uuid, (*found.holders, *found.unknown_holders))))
            fields |= {name: value for name, value in _with_words(device).items() if name in _ADDED}
            fields |= {
                "health": device["health"]["status"],
                "attention": Lines(device["attention"], device_words.concerns(device)),
                "holders": Lines(holders, holders),
            }
            if is_brief(parsed_args) and fields.get("vendor_board_info") == "miss_vb_info":
                del fields["vendor_board_info"]
            return tuple(fields), shown_fields(parsed_args, tuple(fields), fields.values())
        return tuple(fields), list(fields.values())


class ListDevices(_Hook):
    def get_parser(self, parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
        add = parser.add_argument
        add("--host", metavar="<host>", help="Only the devices below this root provider")
        add("--type", metavar="<type>", type=str.upper, help="Only devices of this type, such as GPU")
        add("--serial", metavar="<serial>", help="Only the device with this serial number")
        device_words.add_attention_option(parser)
        return parser

    def after(self, parsed_args: argparse.Namespace, return_code: Any) -> Any:
        """The command's own list is read lazily, so one that is replaced costs no call."""
        columns = tuple(return_code[0])
        query = given(
            hostname=parsed_args.host,
            type=parsed_args.type,
            serial=parsed_args.serial,
            attention=parsed_args.attention,
        )
        if not (query or _takes_more_fields(parsed_args)):
            return return_code
        devices = self.call("GET", "/devices", **query)["devices"]
        if _takes_more_fields(parsed_args) and all("name" in one for one in devices):
            is_table = is_brief(parsed_args) and not parsed_args.detail
            columns, devices = _BRIEF if is_table else (*columns, *_ADDED), list(map(_with_words, devices))
        return columns, shown_rows(
            parsed_args, columns, ([one.get(name) for name in columns] for one in devices)
        )


def _with_groups_in_lines(columns: Sequence[str], values: Iterable[Any]) -> list[object]:
    return [
        Lines(value, _lines(value)) if name == "groups" and isinstance(value, list) else value
        for name, value in zip(columns, values, strict=True)
    ]


def _lines(groups: list[dict[str, str]]) -> list[str]:
    return [
        f"{count} x {', '.join(f'{key}={value}' for key, value in group.items())}"
        for group, count in profile_files.runs(groups)
    ]


class ShowProfile(_Hook):
    def after(self, parsed_args: argparse.Namespace, return_code: Any) -> Any:
        if parsed_args.formatter != "table":
            return return_code
        columns, values = return_code
        return columns, shown_fields(parsed_args, columns, _with_groups_in_lines(columns, values))


class ListProfiles(_Hook):
    def after(self, parsed_args: argparse.Namespace, return_code: Any) -> Any:
        if parsed_args.formatter != "table":
            return return_code
        columns, rows = return_code
        return columns, shown_rows(
            parsed_args, columns, (_with_groups_in_lines(columns, row) for row in rows)
        )
