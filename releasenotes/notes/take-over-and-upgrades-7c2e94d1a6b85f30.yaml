---
features:
  - |
    ``cyborg-dbsync upgrade`` imports the records of Cyborg's releases 4 to 17, and leaves their tables as they were.
    ``--dry-run`` reports what it would do, and the damage that it finds. See ``doc/install/takeover.md``.
  - |
    Services may be up to two releases apart. They follow the oldest live conductor by themselves, and
    ``[upgrade_levels]`` overrides that. ``cyborg-status upgrade check`` checks each step. See ``doc/install/upgrades.md``.
  - |
    At microversion 2.7, devices have ``experimental``, which is true if their driver has met only the simulator, and
    ``POST /services/{uuid}/rescan``, with the policy rule ``cyborg:service:rescan``, asks an agent to scan its hardware
    at once.
