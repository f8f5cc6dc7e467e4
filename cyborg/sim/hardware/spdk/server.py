"""JSON-RPC 2.0 on a Unix socket, with no framing."""

import inspect
import json
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from cyborg.drivers.storage.spdk.rpc import short_path
from cyborg.sim.hardware.spdk.methods import INVALID_PARAMS, Methods, NotYet, Refusal
from cyborg.sim.hardware.spdk.state import Files

_PARSE_ERROR, _BAD_REQUEST, _NO_METHOD = -32700, -32600, -32601
_LONGEST_REQUEST = 32 * 1024
_PAUSE = 0.05


class Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 512

    def __init__(self, files: Files) -> None:
        self._files = files
        self._stopping = threading.Event()
        files.socket.parent.mkdir(parents=True, exist_ok=True)
        files.socket.unlink(missing_ok=True)
        with short_path(files.socket) as address:
            super().__init__(address, socketserver.BaseRequestHandler)
        threading.Thread(target=self.serve_forever, args=[_PAUSE], name="simulated SPDK", daemon=True).start()

    def stop(self) -> None:
        """As in a crash, the socket's file stays."""
        self._stopping.set()
        self.shutdown()
        self.server_close()

    def finish_request(self, request: Any, client_address: object) -> None:
        with suppress(OSError):
            for reply in self._replies(request):
                request.sendall(f"{json.dumps({'jsonrpc': '2.0', **reply})}\n".encode())

    def _replies(self, connection: socket.socket) -> Iterator[dict[str, object]]:
        text = ""
        while len(text) <= _LONGEST_REQUEST:
            try:
                request, end = json.JSONDecoder().raw_decode(text := text.lstrip())
            except ValueError:
                if not (more := connection.recv(_LONGEST_REQUEST)):
                    return
                text += more.decode(errors="replace")
                continue
            text = text[end:]
            if (reply := self._reply(request)) is None:
                return
            yield reply
        yield {"id": None, "error": Refusal(_PARSE_ERROR, "Parse error").error}

    def _reply(self, request: object) -> dict[str, object] | None:
        if not (isinstance(request, dict) and isinstance(request.get("method"), str)):
            return {"id": None, "error": Refusal(_BAD_REQUEST, "Invalid request").error}
        while not self._stopping.is_set():
            try:
                return {
                    "id": request.get("id"),
                    "result": self._do(request["method"], request.get("params", {})),
                }
            except Refusal as refusal:
                return {"id": request.get("id"), "error": refusal.error}
            except NotYet:
                self._stopping.wait(_PAUSE)
        return None

    def _do(self, name: str, parameters: Any) -> object:
        with self._files.edited() as state:
            if name.startswith("_") or not hasattr(Methods, name) or name in state.absent:
                raise Refusal(_NO_METHOD, "Method not found")
            if name in state.unanswered:
                raise NotYet
            method = getattr(Methods(self._files, state), name)
            try:
                inspect.signature(method).bind(**parameters)
            except TypeError:
                raise Refusal(INVALID_PARAMS) from None
            return method(**parameters)
