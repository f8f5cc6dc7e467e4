---
features:
  - |
    With ``"owner": "nova"`` in a ``device_spec``, and ``one_time_use`` in Nova's, Nova sells a whole card or an NVMe
    disk, and Cyborg cleans it between tenants. Its servers can be resized, migrated cold and suspended. The disk that a
    moved server leaves is quarantined unerased, unless its ``device_spec`` has ``"erase_after_move": true``.
    ``cyborg-manage discover --owner nova`` prints the lines for both files. See ``doc/admin/nova-owned.md``.
  - |
    ``cyborg-manage audit`` reports a card that both Nova and Cyborg would sell. From microversion 2.8 a device has an
    ``owner``, and a deployable in ``GET /hosts`` has a ``nova_holder``.
