"""What the commands for claims and for servers share: showing requests, and adding and removing them."""

import argparse
import io
import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from osc_lib import exceptions

from cyborg.client import Attachment, ClaimError
from cyborg.client.library.claiming.attempt import UNDO_TIME
from cyborg.client.library.rest import Deadline
from cyborg.client.osc import signals
from cyborg.client.osc.command import Command, Lines, ShowOne, printable, seconds

REQUEST_HELP = "UUID of an accelerator request, or the PCI address of what it holds"
_CHANGES = {"adding": "unfinished addition", "removing": "leaves at the next hard reboot"}


def shown_attachments(attachments: Sequence[Attachment]) -> Lines:
    lines = []
    for one in attachments:
        origin = f"{'added' if one.is_addition else 'of'} {one.device_profile_name}"
        lines.append(
            f"{one.request_uuid} ({', '.join(filter(None, (origin, _CHANGES.get(one.change or ''))))})"
        )
        lines.append(f"  {one.type or one.state} {one.failure_reason or json.dumps(one.info)}")
    return Lines([asdict(one) for one in attachments], lines)


def _add_timeout(parser: argparse.ArgumentParser, then: str) -> None:
    parser.add_argument(
        "--timeout",
        metavar="<seconds>",
        type=seconds,
        default=300,
        help=f"Give up after this long{then} (default: 300)",
    )


class Taking(ShowOne):
    """A command that takes devices. They never expire, so it gives back those that it could not tell of."""

    time_for_calls = 0
    # What it says once a signal has ended it.
    undone: str
    # Set once it has taken them: the advice if they cannot be given back.
    made: str | None

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        _add_timeout(parser, f", and undo it within {UNDO_TIME} s more")
        return parser

    def give_back(self) -> None:
        raise NotImplementedError

    def run(self, parsed_args: argparse.Namespace) -> int:
        self.made = None
        try:
            with signals.interrupting():
                try:
                    return super().run(parsed_args)
                except BaseException:
                    self._undo()
                    raise
        except signals.Interrupted as interruption:
            self.tell(f"{interruption} {self.undone}")
            return interruption.exit_status

    def produce_output(self, parsed_args: argparse.Namespace, column_names: Any, data: Any) -> int:
        """In one write, so that a reader such as `head -1` cannot leave between two and undo the work."""
        stdout, self.app.stdout = self.app.stdout, (text := io.StringIO())
        try:
            status = super().produce_output(parsed_args, column_names, data)
        finally:
            self.app.stdout = stdout
        if stdout is None:
            raise ClaimError("The standard output is closed.")
        stdout.write(text.getvalue())
        return status

    def _undo(self) -> None:
        if self.made is None:
            return
        try:
            Deadline(UNDO_TIME).run(self.give_back, "the release")
        except ClaimError as error:
            raise exceptions.CommandError(printable(f"{self.made}: {error}")) from error


def unshown_addition(attachments: Sequence[Attachment]) -> str:
    uuids = ", ".join(one.request_uuid for one in attachments)
    return f"The addition could be neither shown nor undone, so remove {uuids}"


class Removing(Command):
    time_for_calls = 0

    def add_requests(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("requests", metavar="<request>", nargs="+", help=REQUEST_HELP)
        _add_timeout(parser, "")
