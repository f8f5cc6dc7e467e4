"""A deployable's attributes. The driver's and the operator's are kept apart."""

from collections.abc import Iterable, Sequence

import sqlalchemy as sa

from cyborg.conductor import publishing, takeover
from cyborg.conductor.transaction import Transaction, unless_retired
from cyborg.db.models import Attribute, Deployable
from cyborg.objects import names
from cyborg.objects.commands import CreateAttribute, Created, DeleteAttribute, Done
from cyborg.objects.errors import AttributeFromDriver, Invalid, NotFound, TooManyAttributes, quoted
from cyborg.objects.ids import DeployableId
from cyborg.objects.reports import DeployableReport

MAX_PER_DEPLOYABLE = 256


def create(transaction: Transaction, command: CreateAttribute) -> Created:
    deployable, attributes = _locked_deployable(transaction, DeployableId(command.deployable_id))
    if len(attributes) >= MAX_PER_DEPLOYABLE:
        raise TooManyAttributes(f"A deployable may have at most {MAX_PER_DEPLOYABLE} attributes.")
    if command.key == "rc" and command.value != deployable.resource_class:
        raise Invalid("The resource class comes from the driver; set 'resource_class' in the device_spec.")
    if _is_trait(command.key) and not names.is_publishable_trait(command.value):
        raise Invalid(
            f"A key that starts with 'trait' is published, so {quoted(command.value)} must be a standard "
            f"trait other than {names.NOVA_TRAIT}, or {names.CUSTOM_RULE}."
        )
    attribute = add(transaction, deployable, command.key, command.value, from_driver=False)
    refresh_traits(transaction, deployable, [*attributes, attribute])
    return Created(uuid=attribute.uuid, created_at=transaction.now.isoformat())


def delete(transaction: Transaction, command: DeleteAttribute) -> Done:
    unknown = NotFound(f"There is no attribute {command.uuid}.")
    query = sa.select(Attribute.deployable_id).where(Attribute.uuid == command.uuid)
    if (deployable_id := transaction.session.scalar(query)) is None:
        raise unknown
    deployable, attributes = _locked_deployable(transaction, deployable_id)
    if (doomed := next((one for one in attributes if one.uuid == command.uuid), None)) is None:
        raise unknown
    if doomed.from_driver:
        raise AttributeFromDriver(
            f"The attribute {quoted(doomed.key)} comes from the driver, and cannot be deleted."
        )
    transaction.session.delete(doomed)
    refresh_traits(transaction, deployable, (one for one in attributes if one is not doomed))
    return Done()


def follow_report(
    transaction: Transaction,
    deployable: Deployable,
    attributes: Sequence[Attribute],
    report: DeployableReport,
) -> None:
    traits = dict.fromkeys((names.OWNER_TRAIT, *report.traits))
    wanted = {"rc": report.resource_class, **{f"trait{index}": trait for index, trait in enumerate(traits)}}
    kept = []
    for attribute in attributes:
        if attribute.from_driver and attribute.key not in wanted:
            transaction.session.delete(attribute)
            continue
        if attribute.from_driver and (value := wanted.pop(attribute.key)) != attribute.value:
            attribute.value, attribute.updated_at = value, transaction.now
        kept.append(attribute)
    added = [add(transaction, deployable, key, value, from_driver=True) for key, value in wanted.items()]
    refresh_traits(transaction, deployable, [*kept, *added])


def _locked_deployable(
    transaction: Transaction, deployable_id: DeployableId
) -> tuple[Deployable, Sequence[Attribute]]:
    device_id = transaction.session.scalar(
        sa.select(Deployable.device_id).where(Deployable.id == deployable_id)
    )
    if device_id is None:
        raise NotFound(f"There is no deployable with the id {deployable_id}.")
    transaction.lock([device_id])
    attributes = transaction.session.scalars(
        sa.select(Attribute).where(Attribute.deployable_id == deployable_id)
    )
    return unless_retired(transaction.session.get(Deployable, deployable_id)), attributes.all()


def add(
    transaction: Transaction, deployable: Deployable, key: str, value: str, *, from_driver: bool
) -> Attribute:
    attribute = Attribute(
        uuid=names.new_uuid(),
        created_at=transaction.now,
        deployable_id=deployable.id,
        key=key,
        value=value,
        from_driver=from_driver,
    )
    transaction.session.add(attribute)
    return attribute


def _is_trait(key: str) -> bool:
    return key.startswith("trait")


def refresh_traits(transaction: Transaction, deployable: Deployable, attributes: Iterable[Attribute]) -> None:
    traits = sorted(
        {*(one.value for one in attributes if _is_trait(one.key)), *takeover.unlisted_traits(deployable)}
    )
    if traits != deployable.traits:
        deployable.traits = traits
        publishing.republish(transaction, deployable)
