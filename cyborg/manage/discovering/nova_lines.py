"""The lines of nova.conf and cyborg.conf that let Nova sell a host's cards, and Cyborg clean them."""

import json
from collections.abc import Iterator, Sequence

from oslo_config import cfg

from cyborg.drivers.framework import loading
from cyborg.drivers.framework.delegation import BusSurvey, Owner
from cyborg.drivers.framework.nova_owned import why_not_for_nova
from cyborg.host.pci import Function
from cyborg.manage.discovering.installed import Installed
from cyborg.manage.discovering.suggestions import ids_of, is_wanted

POINTER = "# If Nova is to sell a card, so that its servers can move, 'discover --owner nova' has the lines."
_NOTHING = "Nothing here can be left to Nova: it takes a whole card or disk that Cyborg does not sell."
_Card = tuple[Function, Owner]


def has_any(installed: Installed, configured: BusSurvey) -> bool:
    return any(_cards(installed, configured))


def as_text(conf: cfg.ConfigOpts, installed: Installed, configured: BusSurvey) -> str:
    if not (cards := list(_cards(installed, configured))):
        return _NOTHING
    new = [(function, owner) for function, owner in cards if not configured.owner_of(function.address)]
    return "\n".join(
        (
            "# nova.conf on this host",
            "[pci]",
            "report_in_placement = true",
            *(f"device_spec = {_entry(function, one_time_use='true')}" for function, _ in cards),
            "",
            "# nova.conf on this host and on the controllers",
            "[pci]",
            *dict.fromkeys(f"alias = {_alias(function)}" for function, _ in cards),
            "[filter_scheduler]",
            "pci_in_placement = true",
            *(("", "# cyborg.conf on this host", *_cyborgs_lines(conf, installed, new)) if new else ()),
        )
    )


def _cards(installed: Installed, configured: BusSurvey) -> Iterator[_Card]:
    """Those that Nova owns already, and those that it could."""
    for address, decision in installed.survey.decisions.items():
        function = decision.function
        if owner := configured.owner_of(address):
            is_chosen = owner.terms.is_novas and not configured.decisions[address].goes_with
        elif owner := decision.owner:
            is_safe = installed.driver_for(function) and not owner.driver.why_unsafe(
                installed.survey.examine(function, owner)
            )
            is_chosen = bool(is_safe) and is_wanted(owner.driver, function)
        else:
            continue
        if is_chosen and not why_not_for_nova(
            function, owner.driver, owner.terms, installed.survey.group_of(function)
        ):
            yield function, owner


def _cyborgs_lines(conf: cfg.ConfigOpts, installed: Installed, cards: Sequence[_Card]) -> Iterator[str]:
    drivers = {owner.driver.name: owner.driver for _, owner in cards}
    enabled = dict.fromkeys(filter(None, (*conf.agent.enabled_drivers, *drivers)))
    yield "[agent]"
    yield f"enabled_drivers = {', '.join(enabled)}"
    for name, driver in drivers.items():
        yield f"[{loading.spec_section(type(driver))}]"
        for function in (one for one, owner in cards if owner.driver.name == name):
            # A name from the host must not end the comment.
            yield " ".join(f"# {installed.name_of(function)}".split())
            for member in installed.survey.group_of(function):
                yield f"device_spec = {_entry(member, owner='nova')}"


def _entry(function: Function, **keys: str) -> str:
    """By its address alone, Nova would take a card's VFs in its place."""
    return json.dumps({**ids_of(function), "address": str(function.address), **keys})


def _alias(function: Function) -> str:
    kind = "type-PF" if function.total_vfs() else "type-PCI"
    return json.dumps({"name": function.ids.replace(":", "-"), **ids_of(function), "device_type": kind})
