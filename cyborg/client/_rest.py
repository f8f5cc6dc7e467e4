"""Calls through openstacksdk, with errors that say what the service said."""

import json
from typing import Any

import openstack.connection
import openstack.exceptions
import requests
from keystoneauth1 import exceptions as keystoneauth_errors


class ClaimError(Exception):
    """A claim could not be made, read or deleted. `status` is the HTTP status, if a service refused."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class NoCandidate(ClaimError):
    """No host has what the profile asks for."""


class NoSuchClaim(ClaimError):
    """There is no claim with this UUID."""


class Rest:
    def __init__(
        self, connection: openstack.connection.Connection, service_type: str, microversion: str
    ) -> None:
        self._connection = connection
        self._service_type = service_type
        self._microversion = microversion

    def call(self, method: str, path: str, body: object = None, **query: str) -> Any:
        try:
            proxy = getattr(self._connection, self._service_type)
            response = proxy.request(
                path, method, json=body, params=query, microversion=self._microversion, raise_exc=False
            )
        except (keystoneauth_errors.ClientException, openstack.exceptions.SDKException) as error:
            raise ClaimError(f"The {self._service_type} service cannot be reached: {error}") from error
        if not response.ok:
            raise ClaimError(_reason(response), response.status_code)
        return response.json() if response.content else None


def _reason(response: requests.Response) -> str:
    try:
        body = response.json()
        said = (
            body["errors"][0]["detail"]
            if "errors" in body
            else json.loads(body["error_message"])["faultstring"]
        )
        return " ".join(said.split())
    except (ValueError, LookupError, TypeError):
        return f"{response.url} answered {response.status_code} {response.reason}."
