upgrade:
  - |
    **Pools and affinity**

    - ``accel:affinity`` in a profile was free text, which nothing read. It must now be ``switch`` or ``numa``, and is
      enforced. Replace any profile that uses the key for something else.
    - Pools take effect once every conductor runs this release. Before you pool a host's cards, change the flavors that ask
      for several of them from ``group_policy=isolate`` to ``none``. In the API, a pool is a deployable whose ``device_id``
      is null.
features:
  - |
    **Pools.** ``"pool": "NAME"`` in the ``device_spec`` of any PCI driver makes one provider of a host's like cards. A profile
    can then ask for several of them in one group, and the bind chooses the most compact set, with the nearest of the
    profile's NICs and disks. ``accel:affinity=switch`` or ``numa`` makes that nearness a requirement. ``device tree`` shows
    each device's NUMA node and PCIe switch. See ``doc/admin/pools.md``.
  - |
    **NVLink.** ``nvidia_gpu_driver`` sells the GPUs of HGX and DGX boards. With ``"fabric": "shared"`` in their
    ``device_spec``, a bind of 1, 2, 4 or 8 GPUs or vGPUs activates Fabric Manager's partition, and the release deactivates it.
    Held partitions come back after a reboot, and after a restart of Fabric Manager, whose address is the new option
    ``[nvidia_gpu_driver] fabric_manager``. With ``"fabric": "whole"``, one tenant gets the board with its switches. Both are
    experimental. The simulator's default rack has such a host, ``ai1``, and rack files have the new keys ``pcie_switch``,
    ``module_id`` and ``fabric``. See ``doc/admin/devices/nvlink.md``.
