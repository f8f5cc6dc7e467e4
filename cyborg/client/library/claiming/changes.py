"""What adding to a claim and adding to a server share, and likewise removing."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cyborg.client.library import lookup
from cyborg.client.library.accelerator_requests import (
    all_requests_of,
    request_change,
)
from cyborg.client.library.allocations import Allocations
from cyborg.client.library.claiming.addition import Addition, Overtaken
from cyborg.client.library.claiming.claimant import Claimant
from cyborg.client.library.claiming.limits import Limits
from cyborg.client.library.records import Attachment, attachment_of
from cyborg.client.library.rest import ClaimError, Deadline, Rest, TimeIsUp
from cyborg.objects import names

_POLL = 0.2


class Changes:
    """Of one consumer."""

    def __init__(self, cyborg: Rest, placement: Rest, consumer: str, deadline: Deadline) -> None:
        self._cyborg = cyborg
        self._placement = placement
        self._consumer = consumer
        self._deadline = deadline

    def add(
        self, profile: str, settings: Mapping[str, str], progress: Callable[[str], None]
    ) -> tuple[Attachment, ...]:
        cyborg, placement, deadline = self._cyborg, self._placement, self._deadline
        found = lookup.profile(cyborg.until(deadline), profile)
        allocations = Allocations(placement.until(deadline))
        allocations.check_access()
        held = (one for one in self._requests() if one["state"] == "Bound" and not one["change"])
        if (first := next(held, None)) is None:
            raise ClaimError(f"{self._consumer} has no Bound request, so nothing can be added to it.")
        owner = allocations.of_holder(self._consumer)["project_id"]
        if (own_project := cyborg.until(deadline).project_id()) not in (None, owner):
            settings = {**settings, "project_id": owner}
        host = allocations.host_of(first["device_rp_uuid"])
        limits = Limits(placement.until(deadline), own_project and owner, found["groups"])
        while True:
            addition = Addition(cyborg, placement, found, deadline, self._consumer)
            try:
                claimant = Claimant(cyborg, placement, addition, limits, progress)
                return claimant.claim(host, settings).attachments
            except Overtaken:
                progress("Another command has taken over this addition. Beginning a new one.")

    def find(self, texts: Sequence[str]) -> list[Attachment]:
        """Each text is a request's UUID, or the PCI address of what it holds."""
        attachments = list(map(attachment_of, self._requests()))
        return list({one.request_uuid: one for one in (named(attachments, text) for text in texts)}.values())

    def remove(self, attachments: Sequence[Attachment]) -> None:
        """Return once each is gone from the allocation, or waits for Nova."""
        cyborg, uuids = self._cyborg.until(self._deadline), {one.request_uuid for one in attachments}
        # What could not be completed should not be started.
        Allocations(self._placement.until(self._deadline)).check_access()
        request_change(cyborg, "remove", sorted(uuids))
        try:
            while any(one["uuid"] in uuids and one["state"] == "Unbound" for one in self._requests()):
                self._deadline.sleep(_POLL, "Placement")
        except TimeIsUp:
            raise TimeIsUp(
                "The devices are released, but Placement has not taken the smaller allocation yet. "
                "The conductor keeps trying."
            ) from None

    def _requests(self) -> Any:
        return all_requests_of(self._cyborg.until(self._deadline), self._consumer)


def named(attachments: Sequence[Attachment], text: str) -> Attachment:
    uuid, spellings = names.as_uuid(text), (text.lower(), f"0000:{text.lower()}")
    found = [one for one in attachments if one.request_uuid == uuid or one.address in spellings]
    if len(found) == 1:
        return found[0]
    if found:
        raise ClaimError(
            f"{text!r} could be {len(found)} requests: {', '.join(one.request_uuid for one in found)}."
        )
    has = ", ".join(one.request_uuid + (f" ({one.address})" if one.address else "") for one in attachments)
    raise ClaimError(f"There is no request {text!r} among these: {has}.", 404)
