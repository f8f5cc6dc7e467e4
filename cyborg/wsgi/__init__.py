"""Applications for WSGI servers."""

from cyborg.common.concurrency import use_threading_backend

use_threading_backend()
