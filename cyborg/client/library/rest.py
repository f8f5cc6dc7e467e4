"""Calls through openstacksdk, with errors that say what the service said."""

import json
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from functools import partial
from typing import Any, Self, TypeVar

import openstack.connection
import openstack.exceptions
import requests
from keystoneauth1 import exceptions as keystoneauth_errors
from keystoneauth1.identity import BaseIdentityPlugin

from cyborg.common.waiting import in_thread

T = TypeVar("T")
# For calls that show or take more at a later microversion, and work without it.
LATEST = "latest"
_RETRY_DELAY = 0.01


class ClaimError(Exception):
    """A claim could not be made, read or deleted.

    If a service refused, `status` is the HTTP status, and `code` is the service's error code if it gave one.
    """

    def __init__(self, message: str, status: int | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


class NoCandidate(ClaimError):
    """No host has what the profile asks for."""


class NoSuchClaim(ClaimError):
    """There is no claim with this UUID or name."""


class OverLimit(ClaimError):
    """The project would exceed one of its unified limits."""


class TimeIsUp(ClaimError):
    """The deadline has passed. A call that was under way may still take effect."""


class Deadline:
    """The SDK's own timeout is for one read of one request; a call may also log in, discover and retry."""

    def __init__(self, seconds: float = math.inf) -> None:
        self._at = time.monotonic() + seconds

    def run(self, work: Callable[[], T], waiting_for: str) -> T:
        if self._at == math.inf:
            return work()
        self.sleep(0, waiting_for)
        return self.result(in_thread(work, "call"), waiting_for)

    def result(self, future: futures.Future[T], waiting_for: str) -> T:
        if not futures.wait([future], self.left()).done:
            raise _time_is_up(waiting_for)
        return future.result()

    def sleep(self, seconds: float, waiting_for: str) -> None:
        time.sleep(min(seconds, self.left()))
        if not self.left():
            raise _time_is_up(waiting_for)

    def left(self) -> float:
        return min(max(self._at - time.monotonic(), 0), threading.TIMEOUT_MAX)


def _time_is_up(waiting_for: str) -> TimeIsUp:
    return TimeIsUp(f"The time is up, while waiting for {waiting_for}.")


class Rest:
    def __init__(
        self,
        connection: openstack.connection.Connection,
        service_type: str,
        microversion: str | None,
        deadline: Deadline | None = None,
    ) -> None:
        self._connection = connection
        self._service_type = service_type
        self._microversion = microversion
        self._deadline = deadline or Deadline()

    def project_id(self) -> str | None:
        """The caller's. There is none without Keystone."""
        return self._bounded(self._connection.session.get_project_id, "identity")

    def user_id(self) -> str | None:
        return self._bounded(self._connection.session.get_user_id, "identity")

    @classmethod
    def cyborg(cls, connection: openstack.connection.Connection) -> Self:
        return cls(connection, "accelerator", "2.6")

    @classmethod
    def placement(cls, connection: openstack.connection.Connection) -> Self:
        return cls(connection, "placement", "1.39")

    def nova(self) -> "Rest | None":
        return self._if_there("compute", "2.1")

    def neutron(self) -> "Rest | None":
        return self._if_there("network", None)

    def keystone(self) -> "Rest":
        return Rest(self._connection, "identity", None, self._deadline)

    def in_catalog(self, service_type: str) -> dict[str, str] | None:
        """The `service_id` of that service in our region, and its `region_id` if it has one."""
        session = self._connection.session
        if not isinstance(auth := session.auth, BaseIdentityPlugin):
            return None
        catalog = self._bounded(partial(auth.get_access, session), "identity").service_catalog
        region = self._connection.config.get_region_name(service_type) or None
        for one in catalog.get_endpoints_data(service_type, region_name=region).get(service_type, ()):
            return {
                "service_id": str(one.service_id),
                **({"region_id": one.region_name} if one.region_name else {}),
            }
        return None

    def _if_there(self, service_type: str, microversion: str | None) -> "Rest | None":
        """Without Keystone, every service seems to be at the one endpoint that is given."""
        if self.project_id() and self._bounded(
            partial(self._connection.has_service, service_type), "identity"
        ):
            return Rest(self._connection, service_type, microversion, self._deadline)
        return None

    def at(self, microversion: str) -> "Rest":
        """Only the calls that need a later one ask for it, so that the others work with an older API."""
        return Rest(self._connection, self._service_type, microversion, self._deadline)

    def until(self, deadline: Deadline) -> "Rest":
        return Rest(self._connection, self._service_type, self._microversion, deadline)

    def items(self, collection: str, page_size: int, **query: str) -> Iterator[Any]:
        """Reads each page only when it is needed."""
        while True:
            page = self.call("GET", f"/{collection}", limit=str(page_size), **query)
            page = page[collection.rpartition("/")[2]]
            yield from page
            if len(page) < page_size:
                return
            query["marker"] = page[-1]["uuid"]

    def call_with_codes(self, method: str, path: str, body: object = None, **query: str) -> Any:
        """A call at 2.8, whose error has a code, unless the API server that takes it is too old for that.

        Each call asks anew, since servers of both kinds share one address during a rolling upgrade.
        """
        try:
            return self.at("2.8").call(method, path, body, **query)
        except ClaimError as error:
            if error.status != 406:
                raise
        return self.call(method, path, body, **query)

    def call(self, method: str, path: str, body: object = None, **query: str) -> Any:
        response = self._bounded(partial(self._request, method, path, body, query), self._service_type)
        if not response.ok:
            raise _refusal(response)
        return response.json() if response.content else None

    def _request(self, method: str, path: str, body: object, query: dict[str, str]) -> Any:
        proxy = getattr(self._connection, self._service_type)
        # A server may close an idle connection just as it is used again, and a read is safe to repeat.
        retry = {"connect_retries": 1, "connect_retry_delay": _RETRY_DELAY} if method == "GET" else {}
        return proxy.request(
            path, method, json=body, params=query, microversion=self._microversion, raise_exc=False, **retry
        )

    def _bounded(self, work: Callable[[], T], service_type: str) -> T:
        try:
            return self._deadline.run(work, f"the {service_type} service")
        except (keystoneauth_errors.ClientException, openstack.exceptions.SDKException) as error:
            raise ClaimError(f"The {service_type} service cannot be reached: {error}") from error
        except UnicodeError as error:
            raise ClaimError("An argument is not valid UTF-8.") from error


def _refusal(response: requests.Response) -> ClaimError:
    """Reads Placement's form of error, Cyborg's, and the one that Nova, Neutron and Keystone share."""
    status = response.status_code
    try:
        body = response.json()
        if not body.keys() & {"errors", "error_message"}:
            return ClaimError(next(iter(body.values()))["message"], status)
        fault = body["errors"][0] if "errors" in body else json.loads(body["error_message"])
        said = fault["detail" if "errors" in body else "faultstring"]
        return ClaimError(" ".join(said.split()), status, fault.get("code"))
    except (ValueError, LookupError, TypeError, AttributeError, StopIteration):
        return ClaimError(f"{response.url} answered {status} {response.reason}.", status)
