import socket

from cyborg.objects.errors import ConfigError


def check_port_is_free(address: str, port: int, option: str) -> None:
    """Before a slow start; and workers that share a port would not notice another copy of the service."""
    try:
        family = socket.getaddrinfo(address, port)[0][0]
        socket.create_server((address, port), family=family).close()
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise ConfigError.about(option, f"cannot listen on {address}:{port}: {cause}.") from None
