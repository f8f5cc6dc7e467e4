"""In a large fleet, listing every provider takes seconds. So Cyborg counts them, and names a few hosts."""

from collections.abc import Sequence
from typing import Any, Final

from cyborg.client.library.rest import ClaimError, Rest
from cyborg.objects import profiles

# Of the largest fleet that is still listed.
MOST_PROVIDERS: Final = 2000


def is_large(cyborg: Rest) -> bool:
    try:
        classes = cyborg.at("2.8").call("GET", "/capacity/classes")["classes"]
    except ClaimError as error:
        # A policy file may forbid it, and an API of release 19 cannot say.
        if error.status in (403, 406):
            return False
        raise
    return bool(sum(one["providers"] for one in classes) > MOST_PROVIDERS)


def fit(cyborg: Rest, groups: Sequence[profiles.Group], **where: str) -> Any:
    """How many fit by Cyborg's own records. None if it cannot count them."""
    try:
        return cyborg.at("2.8").call("POST", "/capacity/fits", {"groups": groups}, **where)
    except ClaimError as error:
        # A profile that was taken over may have keys that a new one cannot, or its image may be gone.
        if error.status in (400, 404):
            return None
        raise
