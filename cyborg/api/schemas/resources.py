"""The objects that the API shows, as WSME types. The OpenAPI document is made from these."""

from typing import Any, Final

from cyborg.api.schemas.fields import (
    SINCE,
    TEXT,
    Field,
    Json,
    View,
    choice_field,
    date_field,
    text_field,
    uuid_field,
)
from cyborg.api.versions import Version
from cyborg.objects.nova_owned import Owner
from cyborg.objects.reports import Capability
from cyborg.objects.rules import availability
from cyborg.objects.states import Action, Change, DeviceState, DeviceStatus, OperationState, RequestState

_V2_6 = Version.OWN_ADDITIONS
_PCIE_PATH = "Its PCIe root, as `pci0000:10`, and then each bridge above it. Null if it has none."


LINK: Final = {
    "type": "object",
    "properties": {"href": {"type": "string"}, "rel": {"type": "string"}},
    "required": ["href", "rel"],
    "additionalProperties": False,
}


class Resource(View):
    uuid = uuid_field("Its identity.")
    created_at = date_field("When it was made.")
    updated_at = date_field("When it last changed.", null=True)
    links = Field(Json(type="array", items=LINK), "Its own URL, as `self`.")


class Profile(Resource):
    """A named list of what a server or another consumer needs."""

    name = text_field("Unique, whatever its case.")
    description = text_field("Free text.", null=True)
    groups = Field([{TEXT: TEXT}], "Request groups, with `resources:`, `trait:` and `accel:` keys.")
    placement_groups = Field(
        [{TEXT: TEXT}],
        "The same, with the class of each slice's size, as Placement is to be asked.",
        since=Version.ERROR_CODES,
    )


class Health(View):
    """Whether a device is fit to be offered."""

    status = choice_field(
        ("healthy", "unhealthy", "new"), "`new`, from 2.8, is a disk that only awaits its first clean."
    )
    reason = text_field("Why it is not healthy.", null=True)
    since = date_field("When this began.", null=True)


class Concern(View):
    """One thing that keeps a device, or a part of it, off offer."""

    reason = choice_field(availability.Concern, "Each has its own way back.")
    detail = text_field("The operator's reason, or the fault in words.", null=True)


class Device(Resource):
    """A card, disk or volume group on one host."""

    type = text_field("Its kind, such as `GPU`, `FPGA`, `NIC` or `NVME`.")
    vendor = text_field("Its maker; for a card, the PCI vendor id.")
    model = text_field("Its model, in the driver's words.")
    std_board_info = text_field("Facts from the driver: JSON in a string, or plain text.")
    vendor_board_info = text_field("The vendor's own facts: JSON in a string, or plain text.")
    hostname = text_field("The name of its host's root provider.")
    status = choice_field(
        DeviceStatus, "The operator's decision, for it or for its host.", since=Version.DEVICE_STATUS
    )
    device_state = choice_field(DeviceState, "A summary of its handles.", since=Version.DEVICE_STATE)
    disabled_reason = text_field("Why the operator disabled it.", null=True, since=_V2_6)
    missing = Field(bool, "Whether its host no longer has it.", since=_V2_6)
    capabilities = Field(
        [TEXT], "What it can do.", since=_V2_6, items={"enum": [str(one) for one in Capability]}
    )
    health = Field(Health, "Whether it is fit to be offered.", since=_V2_6)
    notices = Field([TEXT], "Why a part is withheld, or a new layout is not applied.", since=_V2_6)
    experimental = Field(
        bool,
        "Whether this way of using it has met only the simulator. Null until an upgrade has filled it in.",
        null=True,
        since=Version.OPERATOR_TOOLS,
    )
    numa_node = Field(int, "Null if its host does not say.", null=True, since=Version.ERROR_CODES)
    pcie_path = Field([TEXT], _PCIE_PATH, null=True, since=Version.ERROR_CODES)
    name = text_field("`HOST:ADDRESS`, which stands for its UUID.", since=Version.ERROR_CODES)
    model_name = text_field("Its model for people, if that is known.", null=True, since=Version.ERROR_CODES)
    serial = text_field("Its serial number, if it has one.", null=True, since=Version.ERROR_CODES)
    owner = choice_field(Owner, "Who sells it. Cyborg only cleans those of Nova.", since=Version.ERROR_CODES)
    attention = Field([Concern], "Empty if it is in service.", since=Version.ERROR_CODES)


class Retirement(View):
    """What a retirement did."""

    messages = Field([TEXT], "For people: what was retired, and what is left to do.")
    provider_uuids = Field([TEXT], "The providers that the conductor now removes from Placement.")


class Deployable(Resource):
    """The part of a device that is sold as one class, or a pool of such parts."""

    name = text_field("The provider's name.")
    parent_id = Field(int, "Always null.", null=True)
    root_id = Field(int, "Always null.", null=True)
    num_accelerators = Field(int, "The total of its inventory.")
    device_id = Field(int, "Its device's number. Null for a pool.", null=True)
    attributes_list = text_field("Its attributes: a JSON array of one-pair objects, in a string.")
    rp_uuid = uuid_field("Its own provider, once Placement has it. A pooled card needs none.", null=True)
    driver_name = text_field("The driver that reported it.")
    bitstream_id = uuid_field("The image that is loaded.", null=True)
    device_uuid = uuid_field("Its device. Null for a pool.", null=True, since=_V2_6)
    hostname = text_field("The name of its host's root provider.", since=_V2_6)
    resource_classes = Field([TEXT], "The classes of its inventory.", since=_V2_6)
    traits = Field([TEXT], "Its traits.", since=_V2_6)
    pool_uuid = uuid_field("The deployable that is its pool.", null=True, since=Version.ERROR_CODES)


class Attribute(Resource):
    """A key and value on a deployable, from its driver or an operator."""

    deployable_id = Field(int, "Its deployable's number.")
    key = text_field("Need not be unique.")
    value = text_field("Free text; a trait, if the key starts with `trait`.")


# The members of `attach_handle_info` that are not the driver's own strings.
HANDLE_FLAGS: Final[dict[str, dict[str, Any]]] = {
    "stateful": {"type": "boolean", SINCE: Version.HANDLE_FLAGS},
    "numa_node": {"type": ["integer", "null"], SINCE: Version.HANDLE_FLAGS},
    "managed": {"type": "boolean", SINCE: Version.HANDLE_FLAGS},
    "pcie_path": {"type": "array", "items": {"type": "string"}, SINCE: Version.ERROR_CODES},
    **{
        name: {"type": "string", SINCE: Version.ERROR_CODES}
        for name in ("device_nodes", "lease", "lease_file", "link_speed", "link_width")
    },
}


class RequestChange(View):
    """An addition that is not finished, or a removal that is not complete."""

    kind = choice_field(Change, "Which of the two.")
    consumer_uuid = uuid_field("Whose allocation has the request, or is about to.")
    provider_uuid = uuid_field("On which provider.")


class Request(Resource):
    """An accelerator request (ARQ): one unit of a profile, and what it is bound to."""

    state = choice_field(RequestState, "How far its bind has come.")
    device_profile_name = text_field("The profile that it was made from.")
    device_profile_group_id = Field(int, "The index of its group in that profile, from 0.")
    hostname = text_field("The host that its bind named.", null=True)
    device_rp_uuid = uuid_field("The provider that its bind named.", null=True)
    instance_uuid = uuid_field("The server, or other consumer, that its bind named.", null=True)
    project_id = text_field("Its owner.", null=True)
    attach_handle_type = text_field("Such as `PCI` or `MDEV`. Empty unless it is `Bound`.")
    attach_handle_uuid = uuid_field("What it holds, while it is `Bound`.", null=True)
    attach_handle_number = Field(
        int, "While it is `Bound`, a number that no other handle has.", null=True, since=Version.ERROR_CODES
    )
    attach_handle_info = Field(
        Json(type="object", properties=HANDLE_FLAGS, additionalProperties={"type": "string"}),
        "How to attach it. Empty unless it is `Bound`. Values are strings, but for those listed here.",
    )
    failure_reason = text_field("Why its bind failed, or it cannot be attached.", null=True, since=_V2_6)
    consumer_name = text_field("Its claim's name.", null=True, since=Version.ERROR_CODES)
    addition_uuid = uuid_field(
        "The same for those that were added to a consumer together.", null=True, since=Version.ERROR_CODES
    )
    resources = Field(
        Json(type="object", additionalProperties={"type": "integer"}),
        "The most that it takes of its consumer's allocation, by class. Null in the answer that makes it.",
        null=True,
        since=Version.ERROR_CODES,
    )
    change = Field(
        RequestChange, "Null unless it is being added or removed.", null=True, since=Version.ERROR_CODES
    )


class BindFailure(View):
    """Why a bind failed. It outlives its requests."""

    uuid = uuid_field("Its identity.")
    created_at = date_field("When the bind failed.")
    instance_uuid = uuid_field("The server, or other consumer, that the bind named.")
    project_id = text_field("The project that may see it.", null=True)
    hostname = text_field("The host that the bind named.", null=True, since=Version.ERROR_CODES)
    reason = text_field("The cause.")


class Operation(Resource):
    """One piece of work on a device: its progress, and later its history."""

    action = choice_field(Action, "What is done.")
    device_uuid = uuid_field("The device.")
    device_name = text_field("Its `HOST:ADDRESS`.", since=Version.ERROR_CODES)
    deployable_uuid = uuid_field("What a `program` operation programs.", null=True)
    image_uuid = uuid_field("The image that it loads.", null=True)
    hostname = text_field("The name of its host's root provider.")
    state = choice_field(OperationState, "How far it has come.")
    stage = text_field("Its current step, for people.")
    steps = Field([TEXT], "The stages that ran, in order, once it has finished.", since=Version.ERROR_CODES)
    percent = Field(int, "Its progress.", minimum=0, maximum=100)
    error = text_field("Why it failed.", null=True)
    user_id = text_field("Who asked for it.", null=True)
    project_id = text_field("That user's project.", null=True)
    started_at = date_field("When an agent took it up.", null=True)
    finished_at = date_field("When it succeeded or failed.", null=True)


class Bitstream(View):
    """An FPGA image."""

    uuid = uuid_field("What `accel:bitstream_id` names.")
    name = text_field("The image's name.")
    function_id = text_field("What `accel:function_id` names.", null=True)
    fits = Field([TEXT], "The interface ids and boards that it is for.")
    public = Field(bool, "Whether every project may use it.")
    size = Field(int, "In bytes.")


class Service(View):
    """A conductor or an agent."""

    uuid = uuid_field("Its identity.")
    binary = text_field("`cyborg-conductor` or `cyborg-agent`.")
    host = text_field("Its `[DEFAULT] host`.")
    version = text_field("The version that it runs.")
    last_heartbeat = date_field("When it was last heard.")
    state = choice_field(("up", "down"), "Whether it was heard in time.")
