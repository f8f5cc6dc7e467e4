"""TLS for cyborg-api, from oslo.service's [ssl] options."""

import logging
import socket
import ssl

from cheroot.server import HTTPConnection
from cheroot.ssl.builtin import BuiltinSSLAdapter
from oslo_config import cfg
from oslo_service import sslutils

from cyborg.objects.errors import ConfigError

LOG = logging.getLogger(__name__)


class Adapter(BuiltinSSLAdapter):
    """cheroot shakes hands in its one accepting thread, where a silent client would stall all others."""

    def wrap(self, sock: socket.socket) -> tuple[ssl.SSLSocket, dict[str, str]]:
        wrapped = self.context.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
        return wrapped, {"wsgi.url_scheme": "https", "HTTPS": "on"}


class Connection(HTTPConnection):
    """Does the handshake that `Adapter` left."""

    def communicate(self) -> bool:
        try:
            self.socket.do_handshake()
        except OSError as error:
            LOG.debug("No TLS session with %s: %s", self.remote_addr, error)
            return False
        return bool(super().communicate())  # type: ignore[no-untyped-call]


def adapter(conf: cfg.ConfigOpts) -> Adapter | None:
    if not conf.api.enable_ssl_api:
        return None
    try:
        if not sslutils.is_enabled(conf):
            raise RuntimeError("it needs cert_file and key_file")
        tls = Adapter(conf.ssl.cert_file, conf.ssl.key_file, certificate_chain=conf.ssl.ca_file)
        if conf.ssl.ciphers:
            tls.context.set_ciphers(conf.ssl.ciphers)
    except (RuntimeError, OSError) as error:
        raise ConfigError.about("[api] enable_ssl_api", f"[ssl] cannot be used: {error}") from None
    if conf.ssl.ca_file:
        # As in oslo.service, naming a CA means that clients need a certificate from it.
        tls.context.verify_mode = ssl.CERT_REQUIRED
    return tls
