---
security:
  - |
    In release 19, each API process remembers a valid token for one second, so a revoked token is accepted for up to a
    second longer.
