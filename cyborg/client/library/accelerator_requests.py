"""The calls that read, change and delete a consumer's accelerator requests."""

from collections.abc import Iterable, Sequence
from typing import Any, Final

from cyborg.client.library.rest import ClaimError, Rest

REQUESTS: Final = "/accelerator_requests"


def requests_of(cyborg: Rest, uuid: str) -> Any:
    return cyborg.call_with_codes("GET", REQUESTS, instance=uuid, standalone="true")["arqs"]


def delete_requests(cyborg: Rest, uuids: Iterable[str]) -> None:
    try:
        cyborg.call("DELETE", REQUESTS, arqs=",".join(uuids))
    except ClaimError as error:
        if error.status != 404:
            raise


def all_requests_of(cyborg: Rest, consumer: str) -> Any:
    try:
        return cyborg.at("2.8").call("GET", REQUESTS, consumer_uuid=consumer)["arqs"]
    except ClaimError as error:
        if error.status == 406:
            raise ClaimError(f"This needs an API of release 20 or later. {error}", 406) from None
        raise


def request_change(cyborg: Rest, action: str, uuids: Sequence[str]) -> bool:
    cyborg.at("2.8").call("POST", "/request_changes", {"action": action, "arqs": uuids})
    return True
