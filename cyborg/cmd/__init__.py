"""Internal: entry points; wiring only."""

from cyborg.common.concurrency import use_threading_backend

use_threading_backend()
