"""The attributes of an imported deployable stay as they were, since profiles name its class and traits.

What our driver says beyond them is published, but not listed. Only a change in what it says changes them.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from cyborg.conductor import publishing
from cyborg.conductor.inventory import attributes
from cyborg.conductor.transaction import Transaction
from cyborg.db.models import Attribute, Deployable, Device, Handle
from cyborg.objects import names
from cyborg.objects.imported import ImportedFacts, is_unmatched
from cyborg.objects.reports import DeployableReport
from cyborg.objects.states import HandleState


def follow_report(
    transaction: Transaction,
    device: Device,
    deployable: Deployable,
    rows: Sequence[Attribute],
    handles: Collection[Handle],
    before: ImportedFacts,
    report: DeployableReport,
) -> None:
    if before.traits is None:
        if not report.handles:
            return
        before = _before_first_report(before, deployable, rows, handles, report)
    reported, seen = {names.OWNER_TRAIT, *report.traits}, set(before.traits or ())
    # A card that is held or unwell may hide traits that it still has.
    is_at_rest = not device.problem and all(one.state is HandleState.FREE for one in handles)
    gone = seen - reported if is_at_rest else set()
    if any(map(_is_function, reported)):
        gone |= set(filter(_is_function, (*seen, *(one.value for one in rows if one.from_driver)))) - reported
    kept = [one for one in rows if not (one.from_driver and one.key != "rc" and one.value in gone)]
    for row in {*rows} - {*kept}:
        transaction.session.delete(row)
    if len(kept) < len(rows):
        kept += _add_traits(
            transaction, deployable, kept, reported - seen | set(filter(_is_function, reported))
        )

    is_reprogrammed = report.bitstream_id is not None or any(map(_is_function, gone))
    bitstream_id = None if is_reprogrammed else before.bitstream_id
    facts: dict[str, object] = {"bitstream_id": report.bitstream_id or bitstream_id, "sizing": report.pool}
    if report.resource_class != before.resource_class:
        facts["resource_class"] = report.resource_class
        for row in (one for one in kept if one.key == "rc"):
            transaction.update(row, value=report.resource_class)
    if transaction.update(deployable, **facts):
        publishing.republish(transaction, deployable)
    traits = sorted((seen | reported) - gone)
    after = replace(before, bitstream_id=bitstream_id, resource_class=report.resource_class, traits=traits)
    deployable.imported = after
    attributes.refresh_traits(transaction, deployable, kept)


def _before_first_report(
    before: ImportedFacts,
    deployable: Deployable,
    rows: Sequence[Attribute],
    handles: Collection[Handle],
    report: DeployableReport,
) -> ImportedFacts:
    """What our driver is taken to have said so far."""
    listed = [one for one in rows if one.from_driver and one.key != "rc"]
    if all(is_unmatched(one.key) for one in handles):
        # It is delegated as something else by now.
        return replace(before, resource_class=deployable.resource_class, traits=[one.value for one in listed])
    for row in listed:
        # If our driver will never say that it has gone, the operator must be able to.
        row.from_driver = row.value in (names.OWNER_TRAIT, *report.traits) or _is_function(row.value)
    return replace(before, resource_class=report.resource_class, traits=[names.OWNER_TRAIT, *report.traits])


def _is_function(trait: str) -> bool:
    return trait.startswith(names.FUNCTION_TRAIT_PREFIX)


def _add_traits(
    transaction: Transaction, deployable: Deployable, rows: Sequence[Attribute], traits: set[str]
) -> list[Attribute]:
    used = {one.key for one in rows}
    keys = (key for number in range(len(rows) + len(traits)) if (key := f"trait{number}") not in used)
    new = sorted(traits - {one.value for one in rows})
    return [attributes.add(transaction, deployable, next(keys), trait, from_driver=True) for trait in new]
