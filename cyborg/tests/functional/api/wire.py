"""Requests that an HTTP library would correct or refuse to send, and what every error must look like."""

import http.client
import json
import re
import socket
from urllib.parse import urlsplit

from cyborg.tests.support.clients import ADMIN

DATE = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\+00:00")
REQUEST_ID = re.compile(r"req-[0-9a-f-]{36}")
_INTERNALS = re.compile(r"Traceback|site-packages|sqlalchemy|SELECT |INSERT |\w+Error\b|object at 0x")


def send(url, method, target, headers=None, content=b""):
    """The status, headers and body of the answer to these very bytes. A header of None is left out."""
    address = urlsplit(url)
    defaults = {
        "Host": address.netloc,
        "X-Auth-Token": ADMIN,
        "Content-Type": "application/json",
        "Content-Length": len(content),
    }
    fields = [
        f"{name}: {value}" for name, value in {**defaults, **(headers or {})}.items() if value is not None
    ]
    head = "\r\n".join([f"{method} {target} HTTP/1.1", *fields, "", ""])
    with socket.create_connection((address.hostname, address.port), timeout=120) as connection:
        connection.sendall(head.encode("latin-1") + content)
        connection.shutdown(socket.SHUT_WR)
        with http.client.HTTPResponse(connection, method=method) as response:
            response.begin()
            return response.status, response.headers, response.read()


def message_of(status, headers, content):
    """The message of an error, once its form has been checked."""
    assert headers["Content-Type"] == "application/json"
    assert REQUEST_ID.fullmatch(headers["x-openstack-request-id"])
    (key, encoded), *others = json.loads(content).items()
    assert (key, others) == ("error_message", [])
    fault = json.loads(encoded)
    message = fault.pop("faultstring")
    # test_error_codes.py checks from which version it is there.
    fault.pop("code", None)
    assert fault == {"faultcode": "Client" if status < 500 else "Server", "debuginfo": None}
    assert not _INTERNALS.search(message)
    return message


def refused(api, method, path, body, status, cause, **options):
    """Check that a call gets this status, with a message that names the cause."""
    response = api.call(method, path, body, expect=status, **options)
    assert cause in message_of(status, response.headers, response.content), (method, path, body)
    return response
