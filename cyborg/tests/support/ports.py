import random
import socket

LOOPBACK = "127.0.0.1"
# Below the kernel's own range, so that no outgoing connection takes a port while its server is down.
_CANDIDATES = range(20000, 32000)
_untried = random.SystemRandom().sample(_CANDIDATES, len(_CANDIDATES))


def free_port():
    """A loopback port that is free now, and that this process has not been given before."""
    while True:
        port = _untried.pop()
        try:
            socket.create_server((LOOPBACK, port)).close()
        except OSError:
            continue
        return port
