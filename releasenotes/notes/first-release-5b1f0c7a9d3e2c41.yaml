prelude: >
  Release 19 is the first release of an independent implementation of Cyborg. It takes over a running Cyborg 17. It has
  the REST API at microversions 2.0 to 2.7, and drivers for GPUs, FPGAs, NICs, QuickAssist, NVMe disks, LVM, SPDK, and
  any PCI function or mdev.
upgrade:
  - |
    It cannot share a virtual environment with ``openstack-cyborg``.
  - |
    No driver is enabled by default, and an unknown key in a ``device_spec`` is an error.
  - |
    Agents download bitstreams with an account of their own, which has only the ``member`` role. Add it to ``[glance]``.
  - |
    A profile that requires ``CUSTOM_FPGA_XILINX`` gets an Alveo's management function too, so it binds only where the
    ``device_spec`` says ``allow_management_function``. For the user function alone, require ``CUSTOM_FPGA_AMD``.
  - |
    A newly delegated NVMe disk is off offer until an operator has asked for its first clean.
  - |
    For ports with a device profile, let members read ``binding:profile`` in Neutron's policy, as ``doc/admin/nova.md`` shows.
    Otherwise Nova does not release a deleted server's VF, and only the audit does.
security:
  - |
    Devices, deployables and attributes are readable only by managers and admins, under both policy defaults.
