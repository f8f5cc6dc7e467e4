"""openstack accelerator device profile explain"""

import argparse
import textwrap
from collections.abc import Iterator
from typing import Any

from cyborg.client.library import lookup
from cyborg.client.library.choosing.survey import Survey
from cyborg.client.library.explaining.causes import CAUSES, how_many
from cyborg.client.library.explaining.explain import Explainer
from cyborg.client.library.explaining.group_reports import GroupReport
from cyborg.client.osc.command import Fields, Lines, ShowOne

_WIDTH = 90
_EXAMPLES = 2


class ExplainProfile(ShowOne):
    """Say whether a device profile fits any host now, and if not, why"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("profile", metavar="<device-profile>", help="Name or UUID of the device profile")
        parser.add_argument("--host", metavar="<host>", help="Look only at this host")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> Fields:
        profile = lookup.profile(self.cyborg, parsed_args.profile)
        hosts = [] if parsed_args.host is None else [lookup.hostname(self.cyborg, parsed_args.host)]
        found = Explainer(Survey(self.cyborg, self.placement, hosts)).explain(profile["groups"])
        lines = [line for group in found.groups for line in _lines(group)]
        return ("name", "fits", "answer", "groups"), [
            profile["name"],
            found.fits,
            Lines(found.answer, _wrapped(found.answer)),
            Lines([_plain(group) for group in found.groups], lines),
        ]


def _wrapped(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(
        text, _WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def _findings(group: GroupReport) -> Iterator[str]:
    yield from group.advice
    for cause, providers in group.by_cause.providers.items():
        count, examples = how_many(providers), [one.name for one in providers[:_EXAMPLES]]
        yield f"{count} {cause.phrase} ({', '.join(examples)}{', ...' * (count > len(examples))})"
    yield from (*group.mistakes, *group.remarks)


def _lines(group: GroupReport) -> Iterator[str]:
    asked = ", ".join(f"{amount} of {name}" for name, amount in group.resources.items()) or "nothing"
    yield f"Group {group.index} asks for {asked}. Providers with that class: {group.by_cause.counts.total()}"
    for finding in _findings(group):
        yield from _wrapped(f"  {finding}", "    ")


def _plain(group: GroupReport) -> dict[str, object]:
    return {
        "group": group.index,
        "resources": dict(group.resources),
        "providers": group.by_cause.counts.total(),
        **{cause: group.by_cause.counts[cause] for cause in CAUSES},
        "findings": list(_findings(group)),
    }
