prelude: >
  Release 19 takes over a running Cyborg 17, is upgraded from release 18 while it serves, and adds operator commands and
  microversion 2.7.
features:
  - |
    ``cyborg-dbsync upgrade`` imports the records of Cyborg's releases 4 to 17, and leaves their tables as they were.
    ``--dry-run`` reports what it would do, and the damage that it finds. See ``doc/takeover.md``.
  - |
    Services may be up to two releases apart. They follow the oldest live conductor by themselves, and
    ``[upgrade_levels]`` overrides that. ``cyborg-status upgrade check`` is new. See ``doc/upgrades.md``.
  - |
    New ``openstack accelerator`` commands: ``operation list``, ``show`` and ``create``; ``device reset``, ``clean``,
    ``drain`` and ``tree``; ``device profile explain``; ``service list``; ``bitstream list``; and
    ``claim show --attach``. See ``doc/commands.md``.
  - |
    ``cyborg-manage`` can check a configuration file, audit the database against Placement and Nova, and retire a device
    or a host. See ``doc/manage.md``.
  - |
    The API serves an OpenAPI document for each microversion, at ``/v2/openapi``.
  - |
    At microversion 2.7, devices have ``experimental``, which is true if their driver has met only the simulator, and
    ``POST /services/{uuid}/rescan`` asks an agent to scan its hardware at once. ``doc/api.md`` lists the rest.
  - |
    Conductors answer binds and releases ahead of heartbeats and reports, which get a queue of their own,
    ``cyborg-reports``. RabbitMQ's quorum queues are supported; see ``doc/scaling.md``.
  - |
    Configuration, policy and simulator files, and JSON bodies, may have a byte order mark or any line ends.
upgrade:
  - |
    Upgrade the database, the conductors, the API and the agents, in that order. Then run
    ``cyborg-dbsync online_data_migrations``; until then ``experimental`` may be null. That command now exits with 2 on a
    failure, and with 1 if rows are left.
  - |
    An agent now refuses to start for a misspelt option or section that may have been meant to delegate devices. Run
    ``cyborg-manage check-config`` on each host first.
  - |
    ``etc/sudoers.d/cyborg`` has a new line, for ``cyborg-privsep-helper``. It is needed only if ``cyborg.conf`` has a byte
    order mark or an indented first line.
  - |
    The rules ``cyborg:service:rescan``, ``cyborg:capacity:get_all`` and ``cyborg:openapi:get`` are new.
