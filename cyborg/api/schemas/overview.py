"""The objects of /hosts and /capacity, as WSME types."""

from cyborg.api.schemas.fields import (
    TEXT,
    Field,
    Json,
    View,
    choice_field,
    date_field,
    text_field,
    uuid_field,
)
from cyborg.api.schemas.resources import Device
from cyborg.api.versions import Version
from cyborg.objects.rules.availability import OBSTACLES, Reason
from cyborg.objects.states import HandleState, RequestState


class Stock(View):
    """What one deployable has: in units, or in gigabytes of a sized class."""

    resource_class = text_field("Its class.")
    traits = Field([TEXT], "Its traits, without any that were set in Placement itself.")
    total = Field(int, "All that it has.")
    free = Field(int, "What nobody has. Not all free memory can be cut into slices.")
    held = Field(int, "What requests hold.")
    cleaning = Field(int, "What was released and is not clean yet, or is set aside for an operation.")
    quarantined = Field(int, "What waits for an operator's clean.")
    sizes = Field([int], "The slices that a GPU can make, or the linked sets that a pool has.", null=True)
    step = Field(int, "For volumes, what every size is a multiple of.", null=True)
    obstacle = choice_field(OBSTACLES, "Why what is free cannot be had.", null=True)


class Refusal(View):
    """Why a provider cannot give what was asked about now, whatever traits are asked for."""

    reason = choice_field(
        [one for one in Reason if one is not Reason.WRONG_TRAITS], "The first that applies."
    )
    detail = text_field("The same in words, which may change.")


class Capacity(View):
    """Deployables that are alike in all that decides what they can give."""

    stock = Field(Stock, "What each of them has.")
    providers = Field({TEXT: TEXT}, "Their providers' names, by UUID.")
    count = Field(int, "How many they are. With `examples`, not all are named.", since=Version.ERROR_CODES)
    refusal = Field(
        Refusal,
        "Null if each can give the `amount`, or none was named.",
        null=True,
        since=Version.ERROR_CODES,
    )


class Holder(View):
    """A request that holds part of a deployable, or waits for one."""

    request_uuid = uuid_field("The request.")
    state = choice_field((RequestState.BIND_STARTED, RequestState.BOUND), "How far its bind has come.")
    instance_uuid = uuid_field("Its server or claim.")
    standalone = Field(bool, "Whether that is no server of Nova's.")
    consumer_name = text_field("Its claim's name.", null=True, since=Version.ERROR_CODES)
    project_id = text_field("Its owner.", null=True)
    amount = Field(int, "How much it takes.")
    handle_type = text_field("Such as `PCI` or `MDEV`. Null while it waits.", null=True)
    handle_key = text_field("What the driver calls that part of the device.", null=True)


class UnknownHolder(View):
    """A holder that the host has a record of, and that the database lacks, as after a restore."""

    request_uuid = uuid_field("Its request, which no longer exists.")
    instance_uuid = uuid_field("Its server or claim. Null if an earlier release bound it.", null=True)
    amount = Field(int, "How much it takes.")
    handle_type = text_field("Such as `PCI` or `MDEV`.")
    handle_key = text_field("What the driver calls that part of the device.")


class NovaHolder(View):
    """The server to which Nova has given a device that it owns."""

    instance_uuid = uuid_field("The server; or its migration, if that was seen first.")
    project_id = text_field("Its owner.", null=True)


class Slice(View):
    """A part of a GPU that is not free. Those that are set aside or quarantined together may overlap."""

    handle_key = text_field("As its holder's.")
    amount = Field(int, "Its gigabytes.")
    cells = Field([int], "Those that it occupies, counted from 0.")
    state = choice_field([one for one in HandleState if one is not HandleState.FREE], "Why it is not free.")


class DeployableNode(View):
    """A deployable, and who holds its parts."""

    uuid = uuid_field("Its identity.")
    name = text_field("The provider's name.")
    provider_uuid = uuid_field(
        "The provider that offers it, which may be its pool's. Null if Nova owns it.",
        null=True,
        since=Version.ERROR_CODES,
    )
    pool = text_field("The name of the pool that it is in.", null=True, since=Version.ERROR_CODES)
    wanted_pool = text_field(
        "That of the pool that it is delegated to. It moves once it is idle and clean.",
        null=True,
        since=Version.ERROR_CODES,
    )
    stock = Field(Stock, "What it has.")
    cell_count = Field(int, "Null unless it is cut into slices.", null=True, since=Version.ERROR_CODES)
    slices = Field([Slice], "Those that are not free, whoever has them.", since=Version.ERROR_CODES)
    holders = Field([Holder], "Those that the caller may see.")
    unknown_holders = Field([UnknownHolder], "Empty but for admins.", since=Version.ERROR_CODES)
    nova_holder = Field(
        NovaHolder, "Null unless it has one that the caller may see.", null=True, since=Version.ERROR_CODES
    )


class PoolNode(View):
    """Like cards of a host, which are one provider. Their own nodes have the holders."""

    uuid = uuid_field("Its identity as a deployable.")
    name = text_field("The provider's name.")
    provider_uuid = uuid_field("The provider.")
    stock = Field(Stock, "What its cards have. Only those that are on offer count as free.")


class DeviceNode(View):
    """A device and its deployables."""

    address = text_field("Where its host has it, or last had it.")
    device = Field(Device, "The device.")
    deployables = Field([DeployableNode], "Its deployables.")
    linked_sets = Field(
        Json(type="array", items={"type": "array", "items": {"type": "string"}}),
        "On a fabric, the sets in which it can be given out, as lists of addresses.",
        since=Version.ERROR_CODES,
    )
    is_fabric_switch = Field(bool, "Whether it only comes with a linked set.", since=Version.ERROR_CODES)


class Drain(View):
    """While it lasts, none of the host's devices is offered, whenever they came."""

    reason = text_field("The operator's.", null=True)
    since = date_field("When it began.")


class Host(View):
    """An agent and its devices."""

    uuid = uuid_field("The agent's identity.")
    name = text_field("The agent's name.")
    hostname = text_field("The name of its root provider.")
    state = choice_field(("up", "down"), "Whether its last heartbeat is recent.")
    drain = Field(Drain, "Null unless it is drained.", null=True, since=Version.ERROR_CODES)
    devices = Field([DeviceNode], "Those that the filters chose.")
    pools = Field([PoolNode], "All that it has.", since=Version.ERROR_CODES)
