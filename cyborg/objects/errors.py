"""Errors that are meant for people. They cross RPC, and the API shows their message."""

from typing import ClassVar

_QUOTED_LENGTH = 80


def quoted(value: object) -> str:
    """Quote a user's value for a message or a log line: escaped, and cut if long."""
    text = repr(value)
    return text if len(text) <= _QUOTED_LENGTH else f"{text[:_QUOTED_LENGTH]}..."


class CyborgError(Exception):
    status: ClassVar[int] = 500
    # What microversions below 2.6 answer instead, where existing clients expect it.
    legacy_status: ClassVar[int | None] = None
    # The first release that has the class. An earlier caller gets its nearest base instead.
    since: ClassVar[int] = 18

    def __init__(self, message: str) -> None:
        super().__init__(message)
        # oslo.messaging appends the remote traceback to str(error), so users are shown this.
        self.message = message

    @property
    def detail(self) -> str:
        """The message and its cause, for the log: the cause may show internals."""
        cause = str(self.__cause__ or "").partition("\n")[0]
        return f"{self.message} ({cause})" if cause else self.message


class Invalid(CyborgError):
    status = 400


class InvalidProfileName(Invalid):
    legacy_status = 500


class Unauthenticated(CyborgError):
    status = 401


class Forbidden(CyborgError):
    status = 403


class NotFound(CyborgError):
    status = 404


class NotAcceptable(CyborgError):
    status = 406


class Conflict(CyborgError):
    status = 409


class ProfileUuidTaken(Conflict):
    legacy_status = 500


class NoFreeHandle(Conflict):
    legacy_status = 404


class ProgrammingFailed(Conflict):
    legacy_status = 500


class TooOld(Conflict):
    """A service that would have to take part runs, or is pinned to, a release that cannot."""

    since = 19


class TooLarge(CyborgError):
    status = 413


class UnsupportedMediaType(CyborgError):
    status = 415


class StillBinding(CyborgError):
    status = 423


class Unavailable(CyborgError):
    """Something that this service depends on did not answer; trying again may help."""

    status = 503


class ConfigError(CyborgError):
    """An option or a file that the operator must correct. It stops the program."""
