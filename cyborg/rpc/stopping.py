"""Closing a stopped RPC server's connection to RabbitMQ without losing a call.

It uses private parts of oslo.messaging, which has no public way. A stopped server is still subscribed, so the
broker goes on sending it calls. As the library closes the connection it reads and acknowledges those, and
then drops them. Only a process that exits without closing would lose none, and until its exit those calls
would wait.
"""

from typing import Any


def give_back_unread_calls(server: Any) -> None:
    """Call it between the server's `stop` and `wait`. The broker sends them to another server at once."""
    for consumer in server.listener._poll_style_listener.conn._consumers:
        consumer.callback = lambda message: None
    server.listener.cleanup()
