"""The version documents, as WSME types."""

from cyborg.api.schemas.fields import Field, Json, View, text_field
from cyborg.api.schemas.resources import LINK


class MajorVersion(View):
    """A major version of the API, and its range of microversions."""

    id = text_field("Its name.")
    status = text_field("Always `CURRENT`.")
    min_version = text_field("The microversion of a call that asks for none.")
    max_version = text_field("The highest microversion that this server takes.")
    links = Field(Json(type="array", items=LINK), "Its own URL, as `self`.")


class Root(View):
    """The service and its major versions."""

    name = text_field("The API's name.")
    description = text_field("What it is for.")
    versions = Field([MajorVersion], "There is one.")
    default_version = Field(MajorVersion, "The same one.")
