upgrade:
  - |
    **NVMe disks and volumes**

    - The agent now writes ``/etc/udev/rules.d/*-cyborg-*.rules`` itself, and replaces the copies that you installed. The
      files are no longer in ``etc/udev``, so take them out of your packages and your configuration management. Where that
      directory is read-only, disks and volumes are withheld until you copy the file that the reason names.
    - An NVMe disk with boot partitions or replay-protected memory is withheld. So is one with a persistent memory region,
      unless it is erased by a sanitize. The agent learns of that memory at the disk's next clean or bind, and that bind
      fails. To go on offering such a disk, add ``"allow_unerased_memory": true`` to its ``device_spec``. Without that key,
      a disk's first clean needs ``vfio-pci``.
    - An NVMe disk that is erased by zeroes, or by a format without crypto erase, is now read back in full. That takes about
      an hour for each 7 TB at 2 GB/s. If you have set ``cleanup_timeout``, in ``[nvme]`` or in a ``device_spec``, remove it
      or allow for the reading.
    - ``[nvme] cleanup_timeout``, and ``erase_timeout_per_gib`` in ``[lvm]`` and ``[spdk]``, no longer have a default, so an
      erase goes on for as long as it makes progress. The new ``[nvme] stall_timeout`` ends one that makes none.
    - A disk whose holder was taken over from Cyborg 17 is no longer erased at its first release, but goes to ``error``.
      Check that it is the tenant's disk, remove its signatures with ``wipefs --all``, and ask for a clean.
    - A volume that is released while its agent has no record of it, as after the loss of the state directory, is no longer
      erased, but goes to ``error``. Ask for a clean.
    - An SPDK store is offered only if the agent can flush the disks below it. It can flush NVMe, AIO and uring bdevs, also
      under RAID, split, GPT or crypto. It must see an AIO or uring bdev's file under the same path as the SPDK target does.
      For another kind of disk that has no volatile write cache, add ``"allow_unflushed": true`` to the ``device_spec``.
security:
  - |
    ``spdk_driver`` refuses a store that lies inside a tenant's volume. An SPDK target with ``bdev_auto_examine`` on could
    load one under the name of a delegated store, and other tenants' volumes were then made inside that volume.
fixes:
  - |
    NVMe disks can be cleaned with nvme-cli 1.16 and 3, and also if they are TCG Enterprise disks. A feature, a namespace or
    the end of a disk that cannot be read is no longer taken to be absent or blank. A disk's second port is still taken into
    account while that port is being reset.
  - |
    A volume's bind that has a bad ``accel:export`` or NQN, or that finds no room, leaves its store on offer.
  - |
    ``lvm_driver`` no longer offers extents that LVM would not give out. It waits for a snapshot that is being merged and for a
    cache, and it works whatever ``lvm.conf`` says for ``log/prefix``, ``log/command_names`` and ``global/wait_for_locks``.
