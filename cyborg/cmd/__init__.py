"""Internal: entry points; wiring only."""

from oslo_service import backend

# Before anything imports oslo.messaging, which up to 2026.2 would choose eventlet.
backend.init_backend(backend.BackendType.THREADING)
