"""The HTTP server of cyborg-api and cyborg-local."""

import ipaddress
import socket
import threading
from wsgiref.types import WSGIApplication

from cheroot import wsgi
from cheroot.ssl.builtin import BuiltinSSLAdapter
from oslo_config import cfg
from oslo_service import sslutils

from cyborg.api.identity import is_noauth
from cyborg.objects.errors import ConfigError

# Room for several tokens, and for the UUIDs of a full profile in the query string.
_MAX_HEADER_BYTES = 64 * 1024
_BACKLOG = 1024


def check_noauth(conf: cfg.ConfigOpts, address: str | None) -> None:
    """`address` is where the API listens; None if a WSGI server decides that."""
    if is_noauth(conf) and not conf.api.allow_remote_noauth and not (address and _is_loopback(address)):
        where = f"on {address}" if address else "under a WSGI server"
        raise ConfigError(
            f"[DEFAULT] auth_strategy: noauth makes every caller an admin, so {where} "
            "it also needs [api] allow_remote_noauth = true."
        )


def _is_loopback(address: str) -> bool:
    try:
        found = socket.getaddrinfo(address, None)
    except OSError as error:
        raise ConfigError(f"[api] host_ip: {address}: {error.strerror}.") from None
    return all(ipaddress.ip_address(entry[4][0]).is_loopback for entry in found)


def tls_adapter(conf: cfg.ConfigOpts) -> BuiltinSSLAdapter | None:
    if not conf.api.enable_ssl_api:
        return None
    try:
        if not sslutils.is_enabled(conf):
            raise RuntimeError("it needs [ssl] cert_file and key_file")
        return BuiltinSSLAdapter(conf.ssl.cert_file, conf.ssl.key_file, ciphers=conf.ssl.ciphers)
    except (RuntimeError, OSError) as error:
        raise ConfigError(f"[api] enable_ssl_api: {error}") from None


def check_port_is_free(address: str, port: int, option: str) -> None:
    """Workers share their port, so binding it would not notice another copy of the service."""
    try:
        family = socket.getaddrinfo(address, port)[0][0]
        socket.create_server((address, port), family=family).close()
    except OSError as error:
        raise ConfigError(f"{option}: cannot listen on {address}:{port}: {error.strerror}.") from None


class HttpServer:
    def __init__(
        self,
        app: WSGIApplication,
        address: tuple[str, int],
        threads: int,
        *,
        tls: BuiltinSSLAdapter | None = None,
        shares_port: bool = False,
    ) -> None:
        self._server = wsgi.Server(
            address, app, threads, "cyborg", request_queue_size=_BACKLOG, reuse_port=shares_port
        )
        self._server.max_request_header_size = _MAX_HEADER_BYTES
        self._server.keep_alive_conn_limit = _BACKLOG
        self._server.ssl_adapter = tls

    @property
    def port(self) -> int:
        return int(self._server.bind_addr[1])

    def start(self) -> None:
        self._server.prepare()
        threading.Thread(target=self._server.serve, name="HTTP server", daemon=True).start()

    def stop(self) -> None:
        self._server.stop()
