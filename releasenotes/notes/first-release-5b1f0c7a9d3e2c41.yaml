prelude: >
  An independent implementation of Cyborg, with the REST API at microversions 2.0 to 2.6 and the drivers
  ``pci_driver``, ``mdev_driver`` and ``fake_driver``.
upgrade:
  - |
    It cannot share a virtual environment with ``openstack-cyborg``, and does not import that one's database.
  - |
    No driver is enabled by default, and an unknown key in ``[pci] device_spec`` is an error.
security:
  - |
    Devices, deployables and attributes are readable only by managers and admins, under both policy defaults.
