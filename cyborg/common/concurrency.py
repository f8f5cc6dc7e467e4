"""Services run on threads, never on eventlet."""

from oslo_service import backend


def use_threading_backend() -> None:
    """Call it before anything imports oslo.messaging, which up to 2026.2 would choose eventlet."""
    backend.init_backend(backend.BackendType.THREADING)
