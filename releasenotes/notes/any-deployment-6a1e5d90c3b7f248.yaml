prelude: >
  Release 20 sells several cards to one server, with their NVLink partitions and their nearest NICs. It can clean the
  devices that Nova sells, and it adds usage records, quota for claims, a dashboard, a scheduler plugin and microversion 2.8.
  It also has safer defaults, which take some devices off offer until you act. No default takes a device from its holder.
  Read the steps below for the kinds of device that you have. The new ``cyborg-status upgrade check`` names the hosts and
  cards of yours that each default concerns.
upgrade:
  - |
    **Every deployment**

    - Release 20 runs beside release 19, so you can upgrade a cloud while it serves. Follow ``doc/install/upgrades.md``.
      There are no data migrations.
    - The schema can be upgraded only from version 0006, which is release 19's. If ``cyborg-dbsync version`` prints a lower
      number, first run release 19's ``cyborg-dbsync upgrade``.
    - The options of ``[upgrade_levels]`` take ``auto``, ``19`` or ``20``. Remove any other value.
    - Run NTP on the database server before the upgrade. The APIs, the conductors and the tools now tell the time by that
      server's clock, while release 19 uses each machine's own. Until its last conductor has stopped,
      ``cyborg-dbsync upgrade`` and the services refuse to start on a machine whose clock is more than 30 s from the database
      server's.
    - ``cyborg.conf`` is now read by oslo.config's own parser. A file is refused if it is UTF-16 or has a byte order mark, if
      an option, a section or a comment is indented, or if a name has a space or an invisible character. Before you restart
      a machine's services, run the new ``cyborg-manage check-config`` there, and correct the lines that it names. Rack files
      must be UTF-8 too.
    - With no log file and no journal configured, logs now go to stderr. To keep them on stdout, set
      ``[DEFAULT] use_stderr = false``.
    - The services no longer limit glibc's heaps themselves. The shipped units set ``MALLOC_ARENA_MAX=1``. Set it in your own
      units and containers, to keep the services as small as they were.
  - |
    **Packages**

    - The extra ``nvidia`` is gone, since ``nvidia-ml-py`` is always installed. Remove the extra from your install commands.
    - If you package Cyborg, it now also requires ``nvidia-ml-py``, ``os-resource-classes``, ``prometheus-client`` and
      ``pydantic``, and no longer ``msgspec``.
    - The settings of the sample generators have moved from ``etc/cyborg`` to ``tools/config``, where kolla looks for them.
  - |
    **The database and the broker**

    - An SQLite database inside the installed package is refused. It was there if you had set neither
      ``[database] connection`` nor ``[DEFAULT] state_path``. Before you install this release, stop the services, move
      ``cyborg.sqlite`` and any ``cyborg.sqlite-wal`` to ``/var/lib/cyborg``, and set ``state_path = /var/lib/cyborg``.
    - ``[database] max_retries`` and ``retry_interval`` were ignored, and now take effect. If you have set ``max_retries``,
      the API, the conductor and ``cyborg-dbsync`` retry that often as they start, and then exit. Remove the option to have
      the services wait for the database without a limit, as before.
    - ``[database] slave_connection`` was ignored. It now serves some reads if ``synchronous_reader`` is false and
      ``mysql_wsrep_sync_wait`` is 1. If you have set all three, check that it names a node of your Galera cluster.
    - With ``[oslo_messaging_rabbit] ssl = true`` and no port in ``transport_url``, the services now wait for the broker on
      port 5672, where oslo.messaging connects. If your broker serves TLS on 5671, put that port in the URL.
features:
  - |
    **Upgrade checks.** ``cyborg-status upgrade check`` and ``cyborg-dbsync upgrade --dry-run`` name the hosts and cards that
    each changed default concerns, with the step to take. They read the database of release 19, of this release, or of
    Cyborg 17. In a large cloud, the dry run's ``--all-cards`` names all of the cards.
  - |
    **Platforms.** Cyborg installs under the upper constraints of OpenStack 2026.1 and later, and is tested on MySQL 8. Its
    ``openstack accelerator`` commands work with OpenStackClient 9, even without python-cyborgclient.
  - |
    **Large fleets.** A provider that is edited or deleted by hand is mended within a minute, in a fleet of any size. For that, one
    conductor lists Cyborg's providers every ``[conductor] drift_interval``. A host's reboot is recorded from its report alone,
    without a task for each holder that its agent has already restored. With ``[conductor] role``, binds can have conductors of
    their own. See ``doc/admin/scaling.md``.
fixes:
  - |
    A missing configuration, a database that is read-only or full, a damaged state file, and a lack of memory or threads are
    each reported with the remedy. A closed pipe ends a program without a traceback.
  - |
    A faulty SQL statement, or a constraint that keeps failing, is logged as the error that it is, and the API answers 500.
    It used to be reported as a busy or unavailable database, with 503.
  - |
    An indented line such as ``boto=INFO`` continues a list such as ``default_log_levels``, as it does for oslo.config.
    ``cyborg-manage check-config`` works in any locale, and says so when a comment after a value is what spoils that value.
  - |
    A service refuses an RPC message that lacks a field, or has a value of the wrong type.
  - |
    An agent whose heartbeat has timed out no longer sends the next one to the queue of the binds.
other:
  - |
    A conductor asks for no more reports while 64 background calls are pending, where the limit was 100. Background calls,
    the audit and the deadlines no longer pause while a bind is under way.
