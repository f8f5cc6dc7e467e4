"""Running a service under oslo.service: signals, worker processes and systemd's readiness."""

import logging
import sys
import threading
from collections.abc import Callable

from oslo_config import cfg
from oslo_service import backend, systemd

backend.init_backend(backend.BackendType.THREADING)

from oslo_service import service  # noqa: E402

LOG = logging.getLogger(__name__)


class _Service(service.ServiceBase):
    def __init__(self, name: str, start: Callable[[], None], stop: Callable[[], None]) -> None:
        self._name = name
        self._start = start
        self._stop = stop
        self._stopped = threading.Event()

    def start(self) -> None:
        self._start()
        LOG.info("%s is ready.", self._name)
        systemd.notify_once()

    def stop(self) -> None:
        self._stop()
        LOG.info("%s has stopped.", self._name)
        self._stopped.set()

    def wait(self) -> None:
        self._stopped.wait()

    def reset(self) -> None:
        """SIGHUP changes only the log level, which oslo.log sees to."""


def serve(
    conf: cfg.ConfigOpts, name: str, start: Callable[[], None], stop: Callable[[], None], workers: int = 1
) -> None:
    """Run until SIGTERM. `stop` may be called while `start` is still waiting for another service."""
    launcher = service.launch(conf, _Service(name, start, stop), workers, "mutate", no_fork=workers == 1)
    sys.exit(launcher.wait())
