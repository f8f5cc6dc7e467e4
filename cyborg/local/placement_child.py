"""A real Placement on SQLite, without Keystone, in a child process that ends with its parent."""

import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable
from pathlib import Path
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from cheroot import wsgi

from cyborg.objects.errors import ConfigError

LOOPBACK = "127.0.0.1"
_BACKLOG = 256


class PlacementChild:
    """Its port accepts connections at once; the first answer comes when Placement has loaded."""

    def __init__(self, directory: Path, port: int, *, durable: bool = True) -> None:
        if importlib.util.find_spec("placement") is None:
            raise ConfigError("cyborg-local needs Placement: install cyborg-accel[local].")
        directory.mkdir(parents=True, exist_ok=True)
        self.log_path = directory / "placement.log"
        with self.log_path.open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(port), str(durable)],
                cwd=directory,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        assert self._process.stdout is not None
        with self._process.stdout as output:
            answer = output.readline().strip()
        if not answer.isdecimal():
            self.stop()
            raise ConfigError(f"--placement-port: cannot listen on {LOOPBACK}:{port}: {answer}")
        self.port = int(answer)
        self.url = f"http://{LOOPBACK}:{self.port}"

    def is_running(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        self._process.kill()
        self._process.communicate()


def _exit_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)


def _load(durable: str) -> WSGIApplication:
    # Not beside the database, whose path may hold a $ that oslo.config would expand.
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "placement.conf").write_text(
            "[api]\nauth_strategy = noauth2\n"
            "[placement_database]\nconnection = sqlite:///placement.sqlite\nsync_on_startup = true\n"
            f"sqlite_synchronous = {durable}\n"
        )
        os.environ["OS_PLACEMENT_CONFIG_DIR"] = directory
        application: WSGIApplication = importlib.import_module("placement.wsgi.api").application
    return application


def _serve(port: int, durable: str) -> None:
    def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # As with our own noauth, every caller is an admin.
        environ["HTTP_X_AUTH_TOKEN"] = "admin"
        return placement(environ, start_response)

    # One thread: on SQLite, concurrent writes fail.
    server = wsgi.Server((LOOPBACK, port), application, numthreads=1, request_queue_size=_BACKLOG)
    server.keep_alive_conn_limit = _BACKLOG
    try:
        server.prepare()
    except OSError as error:
        print(error, flush=True)
        os._exit(1)
    print(server.bind_addr[1], flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    try:
        placement = _load(durable)
        server.serve()
    finally:
        server.stop()


if __name__ == "__main__":
    # Ctrl-C reaches the whole process group, but the parent still needs us while it stops.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _serve(int(sys.argv[1]), sys.argv[2])
