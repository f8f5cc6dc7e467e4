"""Holding back an answer while a bind is in progress. doc/admin/nova.md says why Nova needs that."""

import logging
import os
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from oslo_config import cfg

from cyborg.common.waiting import poll
from cyborg.db.queries import RequestRow
from cyborg.objects.errors import BindFailed
from cyborg.objects.states import RequestState

LOG = logging.getLogger(__name__)
# Seconds for which any call may wait. Most binds take a small part of it.
_SHORT_WAIT = 1


class BindWaiter:
    """A waiting call occupies a worker of the WSGI server, so a quarter of them wait only briefly.

    A call that stops waiting early is answered as if its time were up, and Nova then waits for an event.
    """

    def __init__(self, conf: cfg.ConfigOpts, workers: int | None) -> None:
        self._conf = conf
        self._slots = workers and max(1, workers - max(1, workers // 4))

    def wait(self, read: Callable[[], list[RequestRow]], arrived: float) -> list[RequestRow]:
        """The rows once one bind has failed or none is in progress, or when the time is up.

        The time counts from the call's arrival, since a proxy's timeout does too.
        """
        deadline = arrived + self._conf.bind_timeout
        rows = poll(read, _is_resolved, min(_SHORT_WAIT, deadline - time.monotonic()))
        if _is_resolved(rows) or time.monotonic() >= deadline:
            return rows
        with self._slot() as has_slot:
            if has_slot:
                return poll(read, _is_resolved, deadline - time.monotonic())
        LOG.warning(
            "Not waiting for a slow bind, since %d workers already wait. Give uWSGI threads.", self._slots
        )
        return rows

    @contextmanager
    def _slot(self) -> Iterator[bool]:
        if self._slots is None:
            yield True
            return
        # The name of an abstract socket is a lock between processes that needs no file, and that a worker's
        # death gives back. Nothing can connect to it. The workers of one server share a process group.
        with socket.socket(socket.AF_UNIX) as lock:
            yield any(_bind(lock, f"\0cyborg-api/{os.getpgrp()}/{slot}") for slot in range(self._slots))


def _bind(lock: socket.socket, name: str) -> bool:
    try:
        lock.bind(name)
    except OSError:
        return False
    return True


def _is_resolved(rows: Sequence[RequestRow]) -> bool:
    states = {row.request.state for row in rows}
    return RequestState.BIND_FAILED in states or RequestState.BIND_STARTED not in states


def check_none_failed(rows: Sequence[RequestRow]) -> None:
    for row in rows:
        if row.request.state is RequestState.BIND_FAILED:
            raise BindFailed(f"The bind of request {row.request.uuid} failed: {row.request.failure_reason}")
