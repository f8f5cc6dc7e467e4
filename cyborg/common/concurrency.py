"""Services run on threads, never on eventlet."""

import warnings

from oslo_service import backend


def use_threading_backend() -> None:
    """Call it before anything imports oslo.messaging, which up to 2026.2 would choose eventlet."""
    # In 2026.2 oslo.service still installs eventlet, and futurist imports it without using it.
    warnings.filterwarnings("ignore", r"\s*Eventlet is deprecated")
    # Unlike init_backend, this loads it only for a program that uses it.
    backend.register_backend_default_hook(lambda: backend.BackendType.THREADING)
