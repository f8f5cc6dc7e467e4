# The hosts of `cyborg-local --simulate`. doc/simulator.md describes the format.
hosts:
  sim1:
    options:
      agent: {enabled_drivers: pci_driver}
      pci:
        device_spec:
          - {vendor_id: 10de, product_id: 20b5}
    devices:
      - {address: "0000:03:00.0", ids: "102b:0536", pci_class: "0300", driver: mgag200, boot_vga: true}
      - {address: "0000:18:00.0", ids: "8086:1572", pci_class: "0200", driver: i40e, interface: eno1, used_by_host: true}
      - {address: "0000:3b:00.0", ids: "10de:20b5", pci_class: "0302", driver: nouveau, serial: a1001, numa_node: 0}
      - {address: "0000:af:00.0", ids: "10de:20b5", pci_class: "0302", driver: nouveau, serial: a1002, numa_node: 1}
  sim2:
    options:
      agent: {enabled_drivers: [pci_driver, fake_driver]}
      pci:
        device_spec:
          - {vendor_id: 10de, product_id: 1eb8}
          - {vendor_id: 10ee, product_id: 5004}
    devices:
      - {address: "0000:18:00.0", ids: "8086:1572", pci_class: "0200", driver: i40e, interface: eno1, used_by_host: true}
      - {address: "0000:3b:00.0", ids: "10de:1eb8", pci_class: "0302", driver: nouveau, serial: b2001, numa_node: 0}
      - {address: "0000:d8:00.0", ids: "10ee:5004", pci_class: "1200", numa_node: 1}
  sim3:
    options:
      agent: {enabled_drivers: [pci_driver, mdev_driver]}
      pci:
        device_spec:
          - {address: "0000:5e:00.0", num_vfs: 4, resource_class: CUSTOM_NIC_VF, physical_network: physnet1}
      mdev:
        device_spec:
          - {address: "0000:3b:00.0", mdev_type: nvidia-230}
          - {address: "0000:3b:00.0", mdev_type: nvidia-233}
    devices:
      - {address: "0000:3b:00.0", ids: "10de:1eb8", pci_class: "0302", driver: nvidia, mdev_pool: 16,
         mdev_types: "nvidia-230=2,nvidia-233=8"}
      - {address: "0000:5e:00.0", ids: "8086:158b", pci_class: "0200", driver: i40e, total_vfs: 8, vf_product_id: 154c}
