"""openstack accelerator claim ..."""

import argparse
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from cliff import columns
from osc_lib import exceptions
from osc_lib.cli import format_columns
from osc_lib.command import command

from cyborg.client import Claim, ClaimError, Claims

_SUMMARY = ("uuid", "state", "device_profile_name", "hostname", "addresses")


class _Attachments(columns.FormattableColumn[list[dict[str, Any]]]):
    def human_readable(self) -> str:
        return "\n".join(
            f"{one['type'] or one['state']} {one['failure_reason'] or json.dumps(one['info'])}"
            for one in self._value
        )


def _claims(running: command.Command) -> Claims:
    return Claims(running.app.client_manager.sdk_connection)


def _summary(claim: Claim) -> tuple[object, ...]:
    addresses = format_columns.ListColumn([one.address for one in claim.attachments if one.address])
    return claim.uuid, claim.state, claim.device_profile_name, claim.hostname, addresses


def _details(claim: Claim) -> tuple[Sequence[str], Iterable[object]]:
    return (*_SUMMARY, "attachments"), (
        *_summary(claim),
        _Attachments([asdict(one) for one in claim.attachments]),
    )


class CreateClaim(command.ShowOne):
    """Claim the accelerators of a device profile, without Nova"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("profile", metavar="<device-profile>", help="Name or UUID of the device profile")
        parser.add_argument("--host", metavar="<host>", help="Take the devices from this host")
        parser.add_argument("--host-nqn", metavar="<nqn>", help="The consumer's NQN, for an NVMe-oF volume")
        parser.add_argument(
            "--timeout",
            metavar="<seconds>",
            type=float,
            default=300,
            help="Give up after this long (default: 300)",
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Sequence[str], Iterable[object]]:
        return _details(
            _claims(self).create(
                parsed_args.profile,
                host=parsed_args.host,
                timeout=parsed_args.timeout,
                host_nqn=parsed_args.host_nqn,
            )
        )


class ListClaims(command.Lister):
    """List accelerator claims"""

    def take_action(
        self, parsed_args: argparse.Namespace
    ) -> tuple[Sequence[str], Iterable[tuple[object, ...]]]:
        return _SUMMARY, [_summary(claim) for claim in _claims(self).list()]


class ShowClaim(command.ShowOne):
    """Show an accelerator claim and how to attach its devices"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("claim", metavar="<claim>", help="UUID of the claim")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Sequence[str], Iterable[object]]:
        return _details(_claims(self).get(parsed_args.claim))


class DeleteClaim(command.Command):
    """Release accelerator claims"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("claims", metavar="<claim>", nargs="+", help="UUIDs of the claims")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        failures = []
        for uuid in parsed_args.claims:
            try:
                _claims(self).delete(uuid)
            except ClaimError as error:
                failures.append(str(error))
        if failures:
            raise exceptions.CommandError("\n".join(failures))
