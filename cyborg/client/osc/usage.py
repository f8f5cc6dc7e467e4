"""openstack accelerator usage list"""

import argparse
from datetime import datetime, timedelta
from typing import Any

import openstack.exceptions
from keystoneauth1 import exceptions as keystoneauth_errors

from cyborg.client.library import lookup
from cyborg.client.library.rest import ClaimError
from cyborg.client.osc.command import Lines, PagedLister, Rows, add_long_option, given, is_brief
from cyborg.objects import names
from cyborg.objects.periods import Interval
from cyborg.objects.profiles import SIZED_CLASSES

_OF_RECORDS = (
    *("project_id", "consumer_uuid", "device", "model", "resource_class", "amount", "started_at", "ended_at"),
    *("device_profile_name", "standalone", "hostname", "device_uuid", "request_uuid", "uuid", "seconds"),
)
_OF_SUMS = ("project_id", "resource_class", "hours", "unit", "since", "until")
_IN_A_TABLE = 100
_NONE = "No usage is recorded that matches."


class ListUsage(PagedLister):
    """List who held which device and when, or sum the hours by project and class"""

    things = "usage"
    unbroken = ("from (UTC)", "to (UTC)")

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        add = parser.add_argument
        add("--all", action="store_true", help=f"List all records in a table too, and not only {_IN_A_TABLE}")
        add("--project", metavar="<project>", help="Only this project's (name or ID)")
        add("--consumer", metavar="<consumer>", help="Only this server's or claim's (name or UUID)")
        add("--host", metavar="<host>", help="Only on this host")
        add("--device", metavar="<device>", help=f"Only of this device ({lookup.DEVICE_HELP})")
        add("--resource-class", metavar="<class>", help="Only of this class")
        add("--since", metavar="<time>", help="From this time, such as 2026-12-01 or 2026-12-01T08:00+01:00")
        add("--until", metavar="<time>", help="Up to this time, which is left out. Times are UTC by default")
        add("--sum", action="store_true", help="Give the hours by project and class (default: of this month)")
        add("--by", choices=list(map(str, Interval)), help="With --sum: give a row for each day or month")
        add_long_option(parser)
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> Rows:
        if parsed_args.by and not parsed_args.sum:
            raise ClaimError("--by needs --sum.")
        if parsed_args.sum and (parsed_args.limit or parsed_args.marker):
            raise ClaimError("Sums are not paged, so leave out --limit and --marker.")
        is_table = parsed_args.formatter == "table"
        self._unknown_names: list[str] = []
        query = self._filters(parsed_args)
        if parsed_args.sum:
            return self._sums({**query, **given(interval=parsed_args.by)}, briefly=is_brief(parsed_args))
        # An export is never cut short unasked.
        limit = parsed_args.limit or (_IN_A_TABLE if is_table and not parsed_args.all else None)
        query |= given(marker=parsed_args.marker, sort_dir="desc")
        records = self.listed(limit, query, self.cyborg.at("2.8"))
        if not records:
            self._tell_of_none()
        rows = [
            {**one, "device": names.device_name(one["hostname"], one["address"]), "seconds": _seconds(one)}
            for one in records
        ]
        if is_brief(parsed_args):
            return ("holder", "device", "from (UTC)", "to (UTC)"), list(map(_brief, rows))
        return _OF_RECORDS, [[row[name] for name in _OF_RECORDS] for row in rows]

    def _sums(self, query: dict[str, str], *, briefly: bool) -> Rows:
        answer = self.cyborg.at("2.8").call("GET", "/usage/sums", **query)
        if not (periods := answer["periods"]):
            self.tell("That period is in the future, or older than the records that are kept.")
        elif not answer["sums"]:
            self._tell_of_none()
        elif briefly:
            self.tell(f"From {_short(periods[0]['since'])} to {_short(periods[-1]['until'])} UTC.")
        rows: list[list[object]] = [
            [
                *(one["project_id"], one["resource_class"], hours),
                "GB-hours" if one["resource_class"] in SIZED_CLASSES else "device-hours",
                *([period["since"].partition("T")[0]] if briefly else [period["since"], period["until"]]),
            ]
            for one in answer["sums"]
            for period, hours in zip(periods, one["hours_by_period"], strict=True)
            if hours
        ]
        return _OF_SUMS[:-1] if briefly else _OF_SUMS, rows

    def _tell_of_none(self) -> None:
        """A misspelt name must not give a billing script an empty success."""
        if self._unknown_names:
            raise ClaimError(f"There is no {self._unknown_names[0]} now. {_NONE}")
        self.tell(_NONE)

    def _filters(self, options: argparse.Namespace) -> dict[str, str]:
        """Records outlive what they name, so a name that nothing has now is still looked for in them."""
        return given(
            project_id=options.project and self._project_id(options.project),
            consumer_uuid=options.consumer and lookup.consumer_uuid(self.cyborg, options.consumer),
            hostname=options.host and self._hostname(options.host),
            device_uuid=options.device,
            resource_class=options.resource_class,
            since=options.since,
            until=options.until,
        )

    def _hostname(self, text: str) -> str:
        try:
            return lookup.hostname(self.cyborg, text)
        except ClaimError as error:
            if error.status not in (403, 404):
                raise
            if error.status == 404:
                self._unknown_names.append(f"host {text!r}")
            return text

    def _project_id(self, text: str) -> str:
        if names.as_uuid(text) or self.cyborg.project_id() in (None, text):
            return text
        connection: Any = self.app.client_manager.sdk_connection
        try:
            project = self.deadline.run(
                lambda: connection.identity.find_project(text), "the identity service"
            )
        except openstack.exceptions.ForbiddenException:
            return text
        except (keystoneauth_errors.ClientException, openstack.exceptions.SDKException) as error:
            raise ClaimError(f"The project {text!r} cannot be looked up, so give its ID: {error}") from error
        if project is None:
            self._unknown_names.append(f"project {text!r}")
        return text if project is None else str(project.id)


def _short(time: str | None) -> str:
    return (time or "").removesuffix("+00:00").replace("T", " ")


def _seconds(record: dict[str, Any]) -> int | None:
    if record["ended_at"] is None:
        return None
    start, end = (datetime.fromisoformat(record[name]) for name in ("started_at", "ended_at"))
    return int((end - start).total_seconds())


def _brief(row: dict[str, Any]) -> list[object]:
    what = f"{row['amount']} GB" if row["resource_class"] in SIZED_CLASSES else row["resource_class"]
    holder = [row["consumer_uuid"], f"of {row['project_id'] or 'no project'}"]
    device = [row["device"], f"{what}, {row['model']}"]
    end = (
        ["still held"]
        if row["seconds"] is None
        else [_short(row["ended_at"]), f"after {timedelta(seconds=row['seconds'])}"]
    )
    return [Lines(holder, holder), Lines(device, device), _short(row["started_at"]), Lines(end, end)]
