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
