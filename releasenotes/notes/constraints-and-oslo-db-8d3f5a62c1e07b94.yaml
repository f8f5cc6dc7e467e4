---
features:
  - |
    Cyborg installs under the upper constraints of OpenStack 2026.1 and later, and is tested on MySQL 8.
  - |
    Cyborg's ``openstack accelerator`` commands work with OpenStackClient 9, even without python-cyborgclient.
upgrade:
  - |
    ``[database] max_retries`` and ``retry_interval`` were ignored, and now take effect. If you have set
    ``max_retries``, the API, the conductor and ``cyborg-dbsync`` retry that often as they start, and then exit.
    Remove the option to have the services wait for the database without a limit, as before.
  - |
    ``[database] slave_connection`` was ignored. It now serves some reads if ``synchronous_reader`` is false and
    ``mysql_wsrep_sync_wait`` is 1. If you have set all three, check that it names a node of your Galera cluster.
  - |
    The schema can be upgraded only from version 0006, which is release 19's. If ``cyborg-dbsync version`` prints
    a lower number, first run release 19's ``cyborg-dbsync upgrade``.
fixes:
  - |
    A faulty SQL statement, or a constraint that keeps failing, is now logged as the error that it is, and the API
    answers 500. It used to be reported as a busy or unavailable database, with 503.
