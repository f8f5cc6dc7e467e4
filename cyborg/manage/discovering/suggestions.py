"""The lines of cyborg.conf that would delegate what is not delegated yet."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from oslo_config import cfg

from cyborg.drivers.base import Driver, FunctionDriver
from cyborg.drivers.framework import loading
from cyborg.drivers.framework.delegation import BusSurvey, Owner
from cyborg.drivers.nic.driver import NicDriver
from cyborg.drivers.pci.driver import PciDriver
from cyborg.host.pci import Function
from cyborg.manage.discovering.installed import Installed
from cyborg.manage.discovering.sysfs_copy import unseen_use

# Processing accelerators, 3D controllers, co-processors, displays and encryption controllers.
_ACCELERATOR_CLASSES = (0x1200, 0x0302, 0x0B40, 0x0300, 0x0380, 0x1080)
_SUGGESTED_VFS = 4
_NO_ACCELERATOR = "it does not look like an accelerator"
_NOTHING = "Nothing else here is free to be delegated."
_EXAMPLE = (
    "For a PCI device that is, cyborg.conf would have:\n\n"
    "[agent]\nenabled_drivers = pci_driver\n"
    '[pci]\ndevice_spec = {"vendor_id": "VENDOR", "product_id": "PRODUCT"}'
)


@dataclass(frozen=True, slots=True)
class Suggestion:
    driver: Driver
    about: str
    entries: Sequence[Mapping[str, object]]
    # Why its lines are printed as comments.
    obstacle: str | None = None
    # Other options of its section that it needs.
    options: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class _Kind:
    """What cards have in common that get one suggestion."""

    driver: FunctionDriver
    ids: str
    name: str
    num_vfs: int | None
    obstacle: str | None


def for_functions(installed: Installed, configured: BusSurvey) -> list[Suggestion]:
    kinds: dict[_Kind, list[Function]] = defaultdict(list)
    for address, decision in installed.survey.decisions.items():
        if decision.owner and not configured.owner_of(address) and installed.driver_for(decision.function):
            kind = _kind_of(installed, decision.function, decision.owner)
            kinds[replace(kind, obstacle=kind.obstacle or _narrowing(configured, kind.driver))].append(
                decision.function
            )
    on_the_bus = Counter(function.ids for function in installed.survey.bus.functions.values())
    return [
        _suggestion(installed, kind, cards, is_all_of_them=len(cards) == on_the_bus[kind.ids])
        for kind, cards in kinds.items()
        # A chipset has hundreds of functions that could never be handed out.
        if is_wanted(kind.driver, cards[0]) or kind.obstacle == _NO_ACCELERATOR
    ]


def for_pools(installed: Installed, configured: BusSurvey) -> str:
    """Comments on the like cards that are in no pool, be they delegated already or not."""
    alike = defaultdict(list)
    for address, decision in installed.survey.decisions.items():
        function, owner = decision.function, configured.decisions[address].owner
        if owner is None and decision.owner and is_wanted(decision.owner.driver, function):
            advice = decision.owner.driver.advice_for(function)
            has_pool = advice and "pool" in advice.keys
            is_left_out = has_pool or _kind_of(installed, function, decision.owner).obstacle
            owner = None if is_left_out else decision.owner
        # An elastic GPU sells its own memory.
        if owner and not any(spec.pool or "elastic" in spec.extras for spec in owner.terms.specs):
            alike[function.ids].append(function)
    lines = [
        " ".join(f"# {len(cards)} of {installed.name_of(cards[0])}:".split())
        + f' "pool": "{ids.replace(":", "-")}"'
        for ids, cards in alike.items()
        if cards[1:]
    ]
    heading = "# If one server is to get several like cards, an optional pool keeps them near each other:"
    return "\n".join([heading, *lines]) if lines else ""


def as_text(conf: cfg.ConfigOpts, suggestions: Sequence[Suggestion]) -> str:
    if not suggestions:
        # Pasted into a working file, the example would replace its drivers.
        return _NOTHING if any(conf.agent.enabled_drivers) else f"{_NOTHING} {_EXAMPLE}"
    # Enabled without a line, some drivers would take their default models.
    ready = (one.driver.name for one in suggestions if not one.obstacle)
    enabled = dict.fromkeys(filter(None, (*conf.agent.enabled_drivers, *ready)))
    lines = ["To delegate more, put the lines that you want in cyborg.conf:", "", "[agent]"]
    lines.append(f"enabled_drivers = {', '.join(enabled)}".rstrip())
    for name, driver in {one.driver.name: one.driver for one in suggestions}.items():
        lines.append(f"[{loading.spec_section(type(driver))}]")
        if name not in enabled:
            lines.append(f"# Add {name} to enabled_drivers too.")
        lines += [line for one in suggestions if one.driver.name == name for line in _lines(one)]
    return "\n".join(lines)


def _lines(suggestion: Suggestion) -> Iterator[str]:
    obstacle = suggestion.obstacle
    # A name from the host must not end the comment.
    yield " ".join(f"# {suggestion.about}{f'; but {obstacle}' if obstacle else ''}".split())
    entries = (("device_spec", json.dumps(entry)) for entry in suggestion.entries)
    for option, value in (*entries, *suggestion.options.items()):
        yield f"{'# ' if obstacle else ''}{option} = {value}"


def _kind_of(installed: Installed, function: Function, owner: Owner) -> _Kind:
    num_vfs = None
    if (
        isinstance(owner.driver, NicDriver)
        and function.total_vfs()
        and owner.driver.why_unsafe(installed.survey.examine(function, owner))
    ):
        num_vfs = min(function.total_vfs(), _SUGGESTED_VFS)
        specs = (replace(owner.terms.spec, num_vfs=num_vfs),)
        owner = replace(owner, terms=replace(owner.terms, specs=specs, stays_on_host=True))
    delegation = installed.survey.examine(function, owner)
    obstacle = (
        delegation.problem
        or owner.driver.why_unsafe(delegation)
        or unseen_use(installed.kernel, function)
        or (None if is_wanted(owner.driver, function) else _NO_ACCELERATOR)
    )
    return _Kind(owner.driver, function.ids, installed.name_of(function), num_vfs, obstacle)


def _narrowing(configured: BusSurvey, driver: Driver) -> str | None:
    owners = (decision.owner for decision in configured.decisions.values() if decision.owner)
    if any(one.driver.name == driver.name and not one.driver.specs for one in owners):
        return f"{driver.name} would then take only what it is given, so name its present cards too"
    return None


def is_wanted(driver: Driver, function: Function) -> bool:
    return not isinstance(driver, PciDriver) or function.device_class in _ACCELERATOR_CLASSES


def _suggestion(
    installed: Installed, kind: _Kind, cards: Sequence[Function], *, is_all_of_them: bool
) -> Suggestion:
    about = f"{kind.name}: {len(cards)} found" if len(cards) > 1 else f"{kind.name} at {cards[0].address}"
    layout: Mapping[str, object] = {} if kind.num_vfs is None else {"num_vfs": kind.num_vfs}
    members = [one for card in cards for one in ([card] if layout else installed.survey.group_of(card))]
    options: Mapping[str, str] = {}
    if advice := kind.driver.advice_for(cards[0]):
        about += f", {advice.remark}"
        layout, options = advice.keys, advice.options
    if cards[0].is_nvme:
        # A line for a model of disk would also take one that is added for the host.
        about += ", off offer until a clean has erased all that is on it"
    elif is_all_of_them and len(members) == len(cards):
        return Suggestion(kind.driver, about, [{**ids_of(cards[0]), **layout}], kind.obstacle, options)
    entries = [{**ids_of(one), "address": str(one.address), **layout} for one in members]
    return Suggestion(kind.driver, about, entries, kind.obstacle, options)


def ids_of(function: Function) -> dict[str, object]:
    return {"vendor_id": function.vendor_id, "product_id": function.product_id}
