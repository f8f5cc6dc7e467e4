---
fixes:
  - |
    A new API process no longer answers 500 when several of its first requests arrive at once.
  - |
    A handle that is released after its host's reboot no longer waits behind other hosts' reports. A conductor
    that is behind with heartbeats asks for no reports until it has caught up.
security:
  - |
    Each API process remembers a valid token for one second, so a revoked token is accepted for up to a second
    longer. See ``doc/security.md``.
other:
  - |
    The API needs ``cachetools``.
