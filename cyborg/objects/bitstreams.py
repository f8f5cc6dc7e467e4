"""The images that devices are programmed with."""

from cyborg.objects.base import Message


class Bitstream(Message):
    """An image as it was when a caller was found to be allowed it. The agent takes only this content."""

    VERSION = "1.0"
    uuid: str
    name: str
    function_id: str | None
    # What it says it is for: interface ids and board names, each as `fit_name` gives it.
    fits: list[str]
    public: bool
    size: int
    # As hashlib names it.
    hash_algorithm: str
    hash: str
    # Its accel:* and signature properties.
    properties: dict[str, str]


def fit_name(text: str) -> str:
    """The form in which interface ids, function ids and board names are compared."""
    return "".join(filter(str.isalnum, text.lower()))
