---
upgrade:
  - |
    Release 20 runs beside release 19, so a cloud can be upgraded while it serves. Follow ``doc/install/upgrades.md``. There
    are no data migrations. The options of ``[upgrade_levels]`` take ``auto``, ``19`` or ``20``; remove any other value.
  - |
    With ``[oslo_messaging_rabbit] ssl = true`` and no port in ``transport_url``, the services now wait for the broker
    on port 5672, where oslo.messaging connects. If the broker serves TLS on 5671, put that port in the URL.
fixes:
  - |
    A service now refuses an RPC message that lacks a field or has a value of the wrong type.
  - |
    An agent whose heartbeat has timed out no longer sends the next one to the queue of the binds.
other:
  - |
    A conductor asks for no more reports while 64 heartbeats, reports and restores are pending, where the limit was
    100. They no longer pause while a bind is under way, and neither do the audit and the deadlines.
