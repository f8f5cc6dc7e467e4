"""A claim: a Placement allocation, and the accelerator requests that are bound under it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby, islice
from operator import itemgetter

import openstack.connection

from cyborg.client.library import lookup
from cyborg.client.library.accelerator_requests import (
    REQUESTS,
    delete_requests,
    requests_of,
)
from cyborg.client.library.allocations import Allocations
from cyborg.client.library.claiming.attempt import Attempt
from cyborg.client.library.claiming.changes import Changes
from cyborg.client.library.claiming.claimant import Claimant
from cyborg.client.library.claiming.limits import Limits
from cyborg.client.library.leftovers import Leftovers
from cyborg.client.library.records import Attachment, Claim, claim_of, claims_of
from cyborg.client.library.rest import ClaimError, Deadline, NoSuchClaim, Rest
from cyborg.objects import names, profiles
from cyborg.objects.errors import ConsumerNameTaken


class Claims:
    """Needs the admin or service role. Every method raises ClaimError when it fails.

    A claim is given by its UUID or, in the caller's own project, by its name.
    """

    def __init__(self, connection: openstack.connection.Connection) -> None:
        self._cyborg = Rest.cyborg(connection)
        self._placement = Rest.placement(connection)
        self._allocations = Allocations(self._placement)

    def create(
        self,
        profile: str,
        *,
        name: str | None = None,
        host: str | None = None,
        timeout: float = 300,
        host_nqn: str | None = None,
        progress: Callable[[str], None] = lambda remark: None,
    ) -> Claim:
        """Bind what a device profile (a name or a UUID) asks for. A failure leaves nothing behind.

        Undoing may take 10 s beyond `timeout`. `host_nqn` is the consumer's own, to which an NVMe-oF volume
        is opened. `progress` is told of each wait for a clean, and of each attempt that failed.
        """
        deadline = Deadline(timeout)
        found = lookup.profile(self._cyborg.until(deadline), profile)
        # What could not be undone should not be started.
        Allocations(self._placement.until(deadline)).check_access()
        settings = {"host_nqn": host_nqn} if host_nqn else {}
        if name is not None:
            _check_name(self._cyborg.until(deadline), name)
            settings["consumer_name"] = name
        attempt = Attempt(self._cyborg, self._placement, found, deadline)
        limits = Limits(
            self._placement.until(deadline), self._cyborg.until(deadline).project_id(), found["groups"]
        )
        return Claimant(self._cyborg, self._placement, attempt, limits, progress).claim(host, settings)

    def add(
        self,
        claim: str,
        profile: str,
        *,
        timeout: float = 300,
        host_nqn: str | None = None,
        progress: Callable[[str], None] = lambda remark: None,
    ) -> tuple[Attachment, ...]:
        """Add what a profile asks for, on the claim's host and near its devices, and return only that.

        A failure leaves the claim as it was. If a killed client has left an addition of the same profile,
        this finishes that one. The other arguments are as for `create`.
        """
        changes = self._changes(claim, Deadline(timeout))
        return changes.add(profile, {"host_nqn": host_nqn} if host_nqn else {}, progress)

    def remove(self, claim: str, *requests: str, timeout: float = 300) -> None:
        """Release some of its devices, and shrink its allocation. Each request is a UUID or a PCI address."""
        changes = self._changes(claim, Deadline(timeout))
        changes.remove(changes.find(requests))

    def list(self, *, host: str | None = None) -> Sequence[Claim]:
        """The claims whose requests the caller sees, and then its project's that were never bound."""
        where = {"hostname": host} if host else {}
        # Read first, so that one that is bound meanwhile is not missed.
        initial = {claim.uuid: claim for claim in self._initial()}
        requests = self._cyborg.call_with_codes("GET", REQUESTS, standalone="true", **where)["arqs"]
        claims = {claim.uuid: claim for claim in claims_of(requests)}
        for uuid in Leftovers(self._cyborg, self._placement).claims(requests, host, initial):
            if claim := self._with_allocation(uuid, initial.get(uuid)):
                claims[uuid] = claim
        return [*claims.values(), *(one for one in initial.values() if not (host or one.uuid in claims))]

    def get(self, uuid: str) -> Claim:
        consumer = _uuid_of(self._cyborg, uuid)
        claim = self._with_requests(consumer)
        if claim is None or claim.state == "Initial":
            claim = self._with_allocation(consumer, claim) or claim
        if claim is None:
            raise NoSuchClaim(f"There is no claim {uuid}.")
        return claim

    def delete(self, uuid: str) -> None:
        """Release the devices; each is reset before it is on offer again. Safe to repeat after a failure."""
        consumer = _uuid_of(self._cyborg, uuid)
        if claim := self._with_requests(consumer):
            # Requests first, so that nobody is sent to a device that is still held.
            delete_requests(self._cyborg, (one.request_uuid for one in claim.attachments))
            self._allocations.remove(consumer)
        # Another project's requests are invisible, but its allocation is not.
        elif not self._allocations.remove(consumer, only_of_project=self._cyborg.project_id()):
            raise NoSuchClaim(f"There is no claim {uuid}.")

    def _changes(self, claim: str, deadline: Deadline) -> Changes:
        cyborg = self._cyborg.until(deadline)
        if not requests_of(cyborg, consumer := _uuid_of(cyborg, claim)):
            raise NoSuchClaim(f"There is no claim {claim} that has devices.")
        return Changes(self._cyborg, self._placement, consumer, deadline)

    def _with_requests(self, uuid: str) -> Claim | None:
        if requests := requests_of(self._cyborg, uuid):
            return claim_of(uuid, requests)
        return next((claim for claim in self._initial() if claim.uuid == uuid), None)

    def _initial(self) -> Iterator[Claim]:
        """The project's requests that were never bound, in the batches in which they were made."""

        @cache
        def batch_size(name: str) -> int:
            return sum(
                demand.count for demand in profiles.demands(lookup.profile(self._cyborg, name)["groups"])
            )

        own = {"project_id": project_id} if (project_id := self._cyborg.project_id()) else {}
        initial = self._cyborg.call_with_codes("GET", REQUESTS, state="Initial", **own)["arqs"]
        requests = (one for one in initial if not one.get("change"))
        for (name, _), together in groupby(requests, itemgetter("device_profile_name", "created_at")):
            remaining = iter(tuple(together))
            while batch := tuple(islice(remaining, batch_size(name))):
                yield claim_of(batch[0]["uuid"], batch)

    def _with_allocation(self, uuid: str, initial: Claim | None) -> Claim | None:
        try:
            providers = self._allocations.providers_of(uuid, self._cyborg.project_id())
        except ClaimError as error:
            # Whoever may not read allocations has made none.
            if error.status == 403:
                return None
            raise
        if not providers:
            return None
        return replace(initial or Claim(uuid, "", "", ()), hostname=self._allocations.host_of(providers[0]))


def _uuid_of(cyborg: Rest, text: str) -> str:
    if uuid := names.as_uuid(text) or lookup.claim_named(cyborg, text):
        return uuid
    raise NoSuchClaim(f"There is no claim {text!r}: give its UUID or, in your own project, its name.")


def _check_name(cyborg: Rest, name: str) -> None:
    """The bind checks it too, but only once devices are free, and would be tried again on others."""
    if not 0 < len(name) <= profiles.MAX_TEXT or names.as_uuid(name):
        raise ClaimError(f"A claim's name has 1 to {profiles.MAX_TEXT} characters, and is not a UUID.", 400)
    if other := lookup.claim_named(cyborg, name):
        raise ClaimError(f"The claim {other} already has the name {name!r}.", 409, ConsumerNameTaken.code)
