"""The objects of /usage, as WSME types."""

from cyborg.api.schemas.fields import Field, Json, View, date_field, text_field, uuid_field


class UsageRecord(View):
    """One hold of a device, or of a part of one. It names things as they were when the hold began."""

    uuid = uuid_field("Its identity.")
    project_id = text_field("Whose it is. For a server, that server's project.", null=True)
    consumer_uuid = uuid_field("The server or claim.")
    standalone = Field(bool, "Whether that is no server of Nova's.")
    consumer_name = text_field("The claim's name, for as long as it holds this.", null=True)
    request_uuid = uuid_field("The request. Null for a device that Nova owns.", null=True)
    device_profile_name = text_field("That request's profile.", null=True)
    hostname = text_field("The name of the host's root provider.")
    device_uuid = uuid_field("The device.")
    address = text_field("Where its host had it.")
    model = text_field("Its model's name if that is known, and else its ids.")
    resource_class = text_field("What was held.")
    amount = Field(
        int, "Units or gigabytes. It is 0 for a switch or a second function that came with a card."
    )
    started_at = date_field("When the bind succeeded.")
    ended_at = date_field("When it was released. Null while it is held.", null=True)


class UsageSum(View):
    """What one project held of one class."""

    project_id = text_field("The project.", null=True)
    resource_class = text_field("The class.")
    hours = Field(float, "Amounts times hours, to six places: device-hours, or gigabyte-hours.")
    hours_by_period = Field(Json(type="array", items={"type": "number"}), "The same for each of `periods`.")


class Period(View):
    """A stretch of time, with its start and without its end."""

    since = date_field("Its start.")
    until = date_field("Its end.")
