"""Calls to an SPDK target, through its makers' client."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from cyborg.common.serialisation import Malformed, from_parsed_json
from cyborg.host.errors import DeviceUnavailable, HostError

T = TypeVar("T")
_METHOD_NOT_FOUND = -32601


class NoAnswer(HostError):
    """The target may still do it later."""


class NoSuchMethod(HostError):
    """The target was built without that part."""


@contextmanager
def short_path(socket_file: Path) -> Iterator[str]:
    """A socket's address has only 108 bytes, however deep its directory is."""
    directory = os.open(socket_file.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{directory}/{socket_file.name}"
    finally:
        os.close(directory)


class Target:
    """Each call has a connection of its own: the client would take a late answer for the next one."""

    def __init__(self, socket_file: Path, timeout: float) -> None:
        self._socket_file = socket_file
        self._timeout = timeout

    def ask(self, kind: type[T], method: str, /, **parameters: object) -> T:
        try:
            return from_parsed_json(self.call(method, **parameters), kind)
        except Malformed as error:
            raise HostError(f"SPDK's answer to {method} cannot be understood: {error}.") from None

    def call(self, method: str, extra_seconds: float = 0, /, **parameters: object) -> Any:
        try:
            from spdk.rpc.client import JSONRPCClient, JSONRPCException
        except ImportError:
            raise DeviceUnavailable("The Python package spdk is not installed on this host.") from None

        timeout = self._timeout + extra_seconds
        with ExitStack() as stack:
            # Its constructor leaves a log handler and a socket behind, also when it fails.
            client = JSONRPCClient.__new__(JSONRPCClient)
            try:
                address = stack.enter_context(short_path(self._socket_file))
                stack.callback(_dispose, client)
                # Or it tells standard error what its level is.
                logging.getLogger(f"JSONRPCClient({address})").setLevel(logging.ERROR)
                client.__init__(address, timeout=timeout)
            except (JSONRPCException, OSError):
                raise DeviceUnavailable(f"No SPDK target listens on {self._socket_file}.") from None
            try:
                return client.call(method, parameters)
            except OSError as error:
                raise NoAnswer(f"SPDK went away during {method}: {error.strerror}.") from None
            except JSONRPCException as error:
                raise _explained(method, error.message, timeout) from None


def _dispose(client: Any) -> None:
    client.get_logger().handlers.clear()
    with suppress(OSError):
        client.close()


def _explained(method: str, message: str, timeout: float) -> HostError:
    if message.startswith("Timeout"):
        return NoAnswer(f"SPDK did not answer {method} in {timeout:g} s.")
    if message.startswith("Connection closed"):
        return NoAnswer(f"SPDK went away during {method}.")
    try:
        error = json.loads(message.rpartition("\nresponse:\n")[2])
        code, said = error["code"], error["message"]
    except (ValueError, LookupError, TypeError):
        code, said = None, message
    kind = NoSuchMethod if code == _METHOD_NOT_FOUND else HostError
    return kind(f"SPDK refused {method}: {' '.join(str(said).split())}.")
