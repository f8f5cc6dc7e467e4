---
features:
  - |
    ``openstack accelerator`` has the commands ``device tree``, ``device profile
    explain``, ``device drain``, ``device reset``, ``device clean``,
    ``operation list``, ``show`` and ``create``, ``service list`` and
    ``rescan``, and ``bitstream list``. ``claim show --attach`` prints libvirt's
    XML or QEMU's arguments. Names are accepted wherever UUIDs are.
  - |
    Microversion 2.7 adds ``GET /hosts``, ``GET /capacity`` with the policy rule
    ``cyborg:capacity:get_all``, and ``sort_dir`` on ``GET /operations``.
