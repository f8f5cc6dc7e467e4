---
features:
  - |
    Binds and releases go ahead of heartbeats, reports and audits, and agents spread their heartbeats and back
    off by themselves. ``[conductor] publisher_threads`` hosts are published at once. See ``doc/admin/scaling.md``.
upgrade:
  - |
    Conductors read a queue that Cyborg 17 lacks, ``cyborg-reports``. Broker permissions and policies that name
    queues must allow it.
  - |
    The sample configuration and the DevStack plugin use quorum queues. The options' defaults are oslo.messaging's,
    and ``doc/admin/scaling.md`` says how to switch.
