---
features:
  - |
    Binds and releases go ahead of heartbeats, reports and audits, and agents spread their heartbeats and back
    off by themselves. The audit and each allocation make fewer calls to Placement, and
    ``[conductor] publisher_threads`` hosts are published at once. See ``doc/scaling.md``.
upgrade:
  - |
    Conductors also read a new queue, ``cyborg-reports``. Broker permissions and policies that name queues
    must allow it.
  - |
    The sample configuration and the DevStack plugin use quorum queues. The options' defaults are unchanged, and
    ``doc/scaling.md`` says how to switch.
