prelude: >
  Release 19 is the first release of an independent implementation of Cyborg. It has the REST API at microversions 2.0 to
  2.7, and drivers for GPUs, FPGAs, NICs, QuickAssist, NVMe disks, LVM, SPDK, and any PCI function or mdev. These notes say
  how it differs from Cyborg 17.
upgrade:
  - |
    It cannot share a virtual environment with ``openstack-cyborg``. To take over a running Cyborg 17, follow
    ``doc/install/takeover.md``.
  - |
    No driver is enabled by default, and an unknown key in a ``device_spec`` is an error.
  - |
    The agent refuses a misspelt section or option in a delegation, and an empty ``device_spec`` for a driver that would then
    take all of its models. The API refuses a policy rule that has no check, or an unquoted ``!``. Run
    ``cyborg-manage check-config`` to find these before a restart.
  - |
    Agents download bitstreams with an account of their own, which has only the ``member`` role. Add it to ``[glance]``.
  - |
    A profile that requires ``CUSTOM_FPGA_XILINX`` gets an Alveo's management function too, so it binds only where the
    ``device_spec`` has ``allow_management_function``. For the user function alone, require ``CUSTOM_FPGA_AMD``.
  - |
    A newly delegated NVMe disk is off offer until an operator has asked for its first clean.
  - |
    For ports with a device profile, let calls with a service token read ``binding:profile`` in Neutron's policy, as
    ``doc/admin/nova.md`` shows. Otherwise Nova does not release a deleted server's VF, and only the audit does.
  - |
    Conductors read a queue that Cyborg 17 lacks, ``cyborg-reports``. Broker permissions and policies that name queues must
    allow it.
  - |
    The sample configuration and the DevStack plugin use quorum queues, but the options' defaults are oslo.messaging's. To
    switch, see ``doc/admin/scaling.md``.
security:
  - |
    Only managers and admins can read devices, deployables and attributes, under both policy defaults.
features:
  - |
    ``cyborg-dbsync upgrade`` imports the records of Cyborg's releases 4 to 17, and leaves their tables as they were. With
    ``--dry-run`` it reports what it would do, and the damage that it finds.
  - |
    Services may be up to two releases apart. They follow the oldest running conductor by themselves, and
    ``[upgrade_levels]`` overrides that. ``cyborg-status upgrade check`` checks each step of an upgrade.
  - |
    ``openstack accelerator`` has the commands ``device tree``, ``device profile explain``, ``device drain``, ``device reset``,
    ``device clean``, ``operation list``, ``operation show``, ``operation create``, ``service list``, ``service rescan`` and
    ``bitstream list``. They take names wherever they take UUIDs. ``claim show --attach`` prints libvirt's XML or QEMU's
    arguments.
  - |
    ``cyborg-manage`` has the commands ``audit``, ``retire``, ``check-config`` and ``discover``. The last lists a host's devices
    and volume groups, and names the driver that fits each.
  - |
    Microversion 2.7 adds ``GET /hosts``, ``GET /capacity``, ``POST /services/{uuid}/rescan``, and ``sort_dir`` on
    ``GET /operations``. Devices have the field ``experimental``, which is true if their driver has met only the simulator.
    The new policy rules are ``cyborg:capacity:get_all`` and ``cyborg:service:rescan``.
  - |
    ``GET /v2/openapi.json`` gives an OpenAPI 3.1 document for the microversion that the call asks for. Its policy rule is
    ``cyborg:openapi:get``.
  - |
    Binds and releases go ahead of heartbeats, reports and audits. Agents spread their heartbeats, and back off by
    themselves. ``[conductor] publisher_threads`` sets how many hosts are published at once.
