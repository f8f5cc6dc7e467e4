"""Microversions. doc/reference/rest.md says what each one changed."""

import logging
import re
from enum import IntEnum

import microversion_parse
from oslo_config import cfg

from cyborg.conf import upgrade_levels
from cyborg.objects.errors import CyborgError, UnsupportedVersion, quoted

LOG = logging.getLogger(__name__)
HEADER = "OpenStack-API-Version"
SERVICE_TYPE = "accelerator"
_NUMBER = re.compile(r"([0-9]{1,9})\.([0-9]{1,9})")


class Version(IntEnum):
    """The value is the minor version."""

    BASE = 0
    BIND_PROJECT_ID = 1
    PROFILE_BY_NAME = 2
    DEVICE_STATUS = 3
    HANDLE_FLAGS = 4
    DEVICE_STATE = 5
    OWN_ADDITIONS = 6
    OPERATOR_TOOLS = 7
    ERROR_CODES = 8

    def __str__(self) -> str:
        return f"2.{self.value}"

    def status_of(self, error: type[CyborgError]) -> int:
        return (self < Version.OWN_ADDITIONS and error.legacy_status) or error.status


MINIMUM, MAXIMUM = min(Version), max(Version)


class Unparsable(UnsupportedVersion):
    """Answered without version headers."""


class TooNew(UnsupportedVersion):
    """The client knows more than this server does."""


def offered(conf: cfg.ConfigOpts) -> Version:
    """The highest that this server takes."""
    pinned = upgrade_levels.level(conf, "api")
    return next(one for one in Version if str(one) == pinned.api) if pinned else MAXIMUM


def range_headers(maximum: Version) -> dict[str, str]:
    return {
        "OpenStack-API-Minimum-Version": str(MINIMUM),
        "OpenStack-API-Maximum-Version": str(maximum),
        "Vary": HEADER,
    }


def negotiate(header: str, maximum: Version) -> Version:
    wanted = microversion_parse.get_version({HEADER: header}, SERVICE_TYPE)
    if wanted is None:
        if len(header.split()) != 1:
            return MINIMUM
        wanted = header.strip()
        LOG.warning("A client sent %s without the service type: %s", HEADER, quoted(wanted))
    if wanted.lower() == "latest":
        return maximum
    if not (number := _NUMBER.fullmatch(wanted)):
        raise Unparsable(f"{HEADER} must be like '{SERVICE_TYPE} {maximum}', not {quoted(header)}.")
    major, minor = int(number[1]), int(number[2])
    if major != 2 or minor > maximum:
        refusal = UnsupportedVersion if major < 2 else TooNew
        raise refusal(f"Version {wanted} is not supported; this API has {MINIMUM} to {maximum}.")
    return Version(minor)


def for_errors(header: str, maximum: Version) -> Version:
    """The version that shapes an error which comes before, or from, the negotiation."""
    try:
        return negotiate(header, maximum)
    except TooNew:
        return maximum
    except UnsupportedVersion:
        return MINIMUM
