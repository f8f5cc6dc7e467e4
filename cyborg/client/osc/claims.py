"""openstack accelerator claim ..."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cyborg.client import Attachment, Claim, ClaimError, Claims
from cyborg.client.library import lookup
from cyborg.client.library.attach import cdi, nccl, vm
from cyborg.client.library.attach.layout import Detail
from cyborg.client.library.attach.recipe import Recipe
from cyborg.client.library.claiming import changes
from cyborg.client.osc import wrapping
from cyborg.client.osc.command import Command, Fields, Lines, Lister, Rows, ShowOne, is_brief, printable
from cyborg.client.osc.holdings import REQUEST_HELP, Removing, Taking, shown_attachments, unshown_addition

_SUMMARY = ("uuid", "name", "state", "device_profile_name", "hostname", "addresses")
_CLAIM_HELP = "UUID; or in your project, its name, or else its profile or a device that it holds"
_HYPERVISORS = ("libvirt", "qemu")
_MOST_ADDRESSES = 2
_UNBROKEN = ("uuid", "state", "addresses")


def _claims(running: Command) -> Claims:
    return Claims(running.app.client_manager.sdk_connection)


def _addresses(attachments: Sequence[Attachment]) -> Lines:
    addresses = [one.address for one in attachments if one.address]
    return Lines(addresses, [", ".join(sorted(addresses))])


def _summary(claim: Claim) -> list[object]:
    facts = (claim.uuid, claim.name, claim.state, claim.device_profile_name, claim.hostname)
    return [*facts, _addresses(claim.attachments)]


def _brief(claim: Claim) -> list[str]:
    """`claim show` has all the addresses."""
    addresses = sorted(one.address for one in claim.attachments if one.address)
    lines = [addresses[0], f"and {len(addresses) - 1} more"] if addresses[_MOST_ADDRESSES:] else addresses
    return [*(printable(str(one)) for one in _summary(claim)[:-1]), "\n".join(lines)]


def _details(claim: Claim) -> Fields:
    return (*_SUMMARY, "attachments"), [*_summary(claim), shown_attachments(claim.attachments)]


def _recipe(claims: Sequence[Claim], way: str, detail: Detail | None) -> Recipe:
    # A volume that is reached over the network may be anywhere.
    hosts = {
        claim.hostname for claim in claims for one in claim.attachments if one.type not in ("", "NVMEOF")
    }
    if len(hosts) > 1:
        raise ClaimError(f"These claims are on different hosts: {', '.join(sorted(hosts))}.")
    if way == "cdi":
        return cdi.recipe(claims)
    return nccl.recipe(claims, detail) if way == "nccl" else vm.recipe(claims, way, detail)


def _alone(claim: Claim, attachments: Sequence[Attachment], hypervisor: str) -> Recipe:
    """For a guest that runs. Bridges cannot be hot-plugged, so the hypervisor picks the addresses."""
    recipe = vm.recipe([replace(claim, attachments=tuple(attachments))], hypervisor, Detail.FLAT)
    if hypervisor == "libvirt" and attachments[1:]:
        recipe.note("'virsh attach-device' takes one element. 'claim show --request' prints each by itself.")
    return recipe


class _Attaching(ShowOne):
    def attached(self, recipe: Recipe, parsed_args: argparse.Namespace) -> Fields:
        self.failures += recipe.refusals
        for note in recipe.notes:
            self.tell(note)
        if parsed_args.attach == "qemu" and parsed_args.formatter in ("json", "yaml"):
            return ("qemu",), [recipe.arguments]
        return (parsed_args.attach,), [recipe.text]

    def produce_output(self, parsed_args: argparse.Namespace, column_names: Any, data: Any) -> int:
        if parsed_args.attach and parsed_args.formatter in ("table", "value"):
            print(*data, file=self.app.stdout)
            return 0
        return super().produce_output(parsed_args, column_names, data)


def _add_profile(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("profile", metavar="<device-profile>", help="Name or UUID of the device profile")
    parser.add_argument("--host-nqn", metavar="<nqn>", help="The consumer's NQN, for an NVMe-oF volume")


class CreateClaim(Taking):
    """Claim the accelerators of a device profile, without Nova"""

    undone = "Nothing is claimed."

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        _add_profile(parser)
        parser.add_argument("--name", metavar="<name>", help="A name that no other claim of your project has")
        parser.add_argument("--host", metavar="<host>", help="Take the devices from this host")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> Fields:
        self._claim = _claims(self).create(
            parsed_args.profile,
            name=parsed_args.name,
            host=parsed_args.host,
            timeout=self.deadline.left(),
            host_nqn=parsed_args.host_nqn,
            progress=self.tell,
        )
        self.made = f"The claim {self._claim.uuid} could be neither shown nor undone, so delete it"
        return _details(self._claim)

    def give_back(self) -> None:
        _claims(self).delete(self._claim.uuid)


class AddToClaim(Taking, _Attaching):
    """Add the accelerators of a device profile to a claim, near those that it has"""

    undone = "Nothing is added."

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("claim", metavar="<claim>", help=_CLAIM_HELP)
        _add_profile(parser)
        parser.add_argument(
            "--attach", choices=_HYPERVISORS, help="Print only the new devices, for a guest that runs"
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> Fields:
        self._uuid = lookup.claim_uuid(self.cyborg, parsed_args.claim)
        self._added = added = _claims(self).add(
            self._uuid,
            parsed_args.profile,
            timeout=self.deadline.left(),
            host_nqn=parsed_args.host_nqn,
            progress=self.tell,
        )
        self.made = unshown_addition(added)
        if not parsed_args.attach:
            return ("uuid", "addresses", "attachments"), [
                self._uuid,
                _addresses(added),
                shown_attachments(added),
            ]
        recipe = _alone(Claim(self._uuid, "", "", added), added, parsed_args.attach)
        if recipe.refusals:
            raise ClaimError(f"{' '.join(recipe.refusals)} The addition is undone.")
        recipe.note(f"Added: {', '.join(one.request_uuid for one in added)}")
        return self.attached(recipe, parsed_args)

    def give_back(self) -> None:
        _claims(self).remove(self._uuid, *(one.request_uuid for one in self._added))


class RemoveFromClaim(Removing):
    """Release some of a claim's accelerators"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("claim", metavar="<claim>", help=_CLAIM_HELP)
        self.add_requests(parser)
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        uuid = lookup.claim_uuid(self.cyborg, parsed_args.claim)
        _claims(self).remove(uuid, *parsed_args.requests, timeout=self.deadline.left())


class ListClaims(Lister):
    """List accelerator claims"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("--host", metavar="<host>", help="Only those on this host")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> Rows:
        claims = _claims(self).list(host=parsed_args.host)
        if not is_brief(parsed_args):
            return _SUMMARY, list(map(_summary, claims))
        # Three of the columns are names of any length, so even names may have to be cut.
        rows = wrapping.fitted(_SUMMARY, list(map(_brief, claims)), _UNBROKEN, longest_word=1)
        return _SUMMARY, [[Lines(cell, cell.splitlines()) for cell in row] for row in rows]


class ShowClaim(_Attaching):
    """Show an accelerator claim and how to attach its devices"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("claim", metavar="<claim>", help=_CLAIM_HELP)
        parser.add_argument(
            "--attach",
            choices=("libvirt", "qemu", "nccl", "cdi"),
            help="Print libvirt's device XML, QEMU's arguments as a shell reads them, NCCL's topology file "
            "for such a guest, or a CDI spec for a container",
        )
        parser.add_argument(
            "--layout",
            choices=[one.value for one in Detail],
            help="Put a guest's devices below their NUMA nodes and PCIe switches, below their switches only, "
            "or wherever the hypervisor likes (default: the least that shows which are near each other)",
        )
        parser.add_argument(
            "--with",
            metavar="<claim>",
            dest="others",
            action="append",
            default=[],
            help="Attach this claim too, in the same layout (repeat for more)",
        )
        parser.add_argument(
            "--request",
            metavar="<request>",
            help=f"Attach only this one, to a guest that runs: {REQUEST_HELP}",
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> Fields:
        if parsed_args.layout and parsed_args.attach in (None, "cdi"):
            raise ClaimError("--layout needs --attach libvirt, qemu or nccl.")
        if parsed_args.others and not parsed_args.attach:
            raise ClaimError("--with needs --attach.")
        is_for_hot_plug = parsed_args.attach in _HYPERVISORS and not (
            parsed_args.layout or parsed_args.others
        )
        if parsed_args.request is not None and not is_for_hot_plug:
            raise ClaimError(
                "--request needs --attach libvirt or qemu, and takes neither --layout nor --with."
            )
        uuids = (lookup.claim_uuid(self.cyborg, one) for one in (parsed_args.claim, *parsed_args.others))
        claims = [_claims(self).get(uuid) for uuid in dict.fromkeys(uuids)]
        if not parsed_args.attach:
            return _details(claims[0])
        if parsed_args.request is None:
            recipe = _recipe(claims, parsed_args.attach, parsed_args.layout and Detail(parsed_args.layout))
        else:
            only = changes.named(claims[0].attachments, parsed_args.request)
            recipe = _alone(claims[0], [only], parsed_args.attach)
        return self.attached(recipe, parsed_args)


class DeleteClaim(Command):
    """Release accelerator claims"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("claims", metavar="<claim>", nargs="+", help=_CLAIM_HELP)
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        for claim in parsed_args.claims:
            try:
                _claims(self).delete(lookup.claim_uuid(self.cyborg, claim))
            except ClaimError as error:
                self.failures.append(str(error))
