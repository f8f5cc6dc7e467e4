"""Internal: cyborg-local, the whole system in one process, with a Placement of its own."""

from cyborg.common.concurrency import use_threading_backend

use_threading_backend()
