# The hosts of `cyborg-local --simulate`. doc/contributor/simulator.md describes the format.
hosts:
  sim1:
    options:
      agent: {enabled_drivers: pci_driver}
      pci:
        device_spec:
          - {vendor_id: 10de, product_id: 20b5, allow_reset_only: true}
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
          - {vendor_id: 10de, product_id: 1eb8, allow_reset_only: true}
          - {vendor_id: 10ee, product_id: 5004, allow_reset_only: true}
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
  nvme1:
    options:
      agent: {enabled_drivers: nvme_driver}
      nvme:
        device_spec:
          # The first is erased unasked, and is ready in a moment. The second awaits its first clean.
          - {address: "0000:5e:00.0", clean_unasked: true}
          - {address: "0000:5f:00.0"}
    devices:
      - {address: "0000:5e:00.0", ids: "144d:a80a", pci_class: "0108", driver: nvme, numa_node: 0,
         nvme: {serial: SIM-NVME-1}}
      - {address: "0000:5f:00.0", ids: "144d:a80a", pci_class: "0108", driver: nvme, numa_node: 0,
         nvme: {serial: SIM-NVME-2, erase_seconds: 10}}
  volumes1:
    options:
      agent: {enabled_drivers: [lvm_driver, spdk_driver]}
      lvm:
        device_spec:
          - {volume_group: scratch}
      spdk:
        device_spec:
          - {lvstore: fast, exports: [vhost, nvmeof], listen_address: 127.0.0.1}
    lvm:
      volume_groups: [{name: scratch, size_gib: 500, volumes: {logs: 20}}]
    spdk:
      lvstores: [{name: fast, size_gib: 800}]
  nvidia1:
    options:
      agent: {enabled_drivers: nvidia_gpu_driver}
      nvidia_gpu_driver:
        device_spec:
          - {address: "0000:3b:00.0", elastic: mig, shapes: [10, 20, 40]}
          - {address: "0000:af:00.0", elastic: mig_vgpu, shapes: [10, 20, 40]}
          - {address: "0000:5e:00.0", vgpu_type: nvidia-232}
          - {address: "0000:d8:00.0"}
    devices:
      - {address: "0000:3b:00.0", ids: "10de:20b5", pci_class: "0302", driver: nvidia, serial: c3001, numa_node: 0,
         nvidia: {model: A100-80GB}}
      - {address: "0000:af:00.0", ids: "10de:2331", pci_class: "0302", driver: nvidia, serial: c3002, numa_node: 1,
         total_vfs: 7, nvidia: {model: H100-80GB, vgpu: mdev}}
      - {address: "0000:5e:00.0", ids: "10de:1eb8", pci_class: "0302", driver: nvidia, serial: c3003, numa_node: 0,
         nvidia: {model: T4, vgpu: mdev}}
      - {address: "0000:d8:00.0", ids: "10de:20f1", pci_class: "0302", driver: nvidia, serial: c3004, numa_node: 1,
         nvidia: {model: A100-40GB}}
  gpus1:
    options:
      agent: {enabled_drivers: [amd_gpu_driver, intel_gpu_driver, huawei_ascend_driver]}
      amd_gpu_driver:
        device_spec:
          - {vendor_id: "1002", allow_unscrubbed_memory: true}
      intel_gpu_driver:
        device_spec:
          - {product_id: 56c0, num_vfs: 3, vf_memory_mb: 4096}
    devices:
      - {address: "0000:3b:00.0", ids: "1002:73a1", pci_class: "0380", driver: gim, total_vfs: 12, vf_product_id: 73ae,
         mxgpu: {vf_num: 2}}
      - {address: "0000:5e:00.0", ids: "8086:56c0", pci_class: "0380", driver: i915, total_vfs: 7, intel_gpu: {}}
      - {address: "0000:af:00.0", ids: "19e5:d100"}
  fpgas1:
    # Its default bitstreams are among the samples that cyborg-local writes.
    options:
      agent: {enabled_drivers: [intel_fpga_driver, xilinx_fpga_driver, intel_nic_driver]}
      intel_fpga_driver:
        device_spec:
          - {product_id: 09c4, num_vfs: 1, default_bitstream: b1750000-0000-4000-8000-000000000010}
          # Without that last key, its flash would be written at the start and after each tenant.
          - {product_id: 0b30, default_bitstream: b1750000-0000-4000-8000-000000000020, allow_unknown_image: true}
      xilinx_fpga_driver:
        device_spec:
          - {product_id: 5004, default_bitstream: b1750000-0000-4000-8000-000000000030}
      intel_nic_driver:
        device_spec:
          # The N3000's NICs, and the function that its FEC image brings.
          - {product_id: 0d58, allow_physical_function: true}
          - {product_id: 0d8f}
    devices:
      - {address: "0000:1c:00.0", ids: "8086:0d58", pci_class: "0200", driver: i40e, interface: ens1f0}
      - {address: "0000:1d:00.0", ids: "8086:0b30", driver: dfl-pci, serial: f3000,
         intel_fpga: {interface: 51a7ed00-0000-4000-8000-0000000000a3, flash_seconds: 6, reload_seconds: 1,
                      nics: ["0000:1c:00.0", "0000:1e:00.0"], spare_address: "0000:1f:00.0"}}
      - {address: "0000:1e:00.0", ids: "8086:0d58", pci_class: "0200", driver: i40e, interface: ens1f1}
      - {address: "0000:5e:00.0", ids: "8086:09c4", driver: dfl-pci, serial: f1010, total_vfs: 1, vf_product_id: 09c5,
         intel_fpga: {load_seconds: 3}}
      - {address: "0000:d8:00.0", ids: "10ee:5004", driver: xclmgmt, can_reset: false, alveo: {}}
      - {address: "0000:d8:00.1", ids: "10ee:5005", driver: xocl, can_reset: false, alveo: {load_seconds: 3}}
  nics1:
    options:
      agent: {enabled_drivers: [mellanox_nic_driver, intel_qat_driver]}
      mellanox_nic_driver:
        device_spec:
          - {address: "0000:5e:00.0", physical_network: physnet1}
      intel_qat_driver:
        device_spec:
          - {address: "0000:6b:00.0", num_vfs: 4}
    devices:
      - {address: "0000:5e:00.0", ids: "15b3:a2d6", pci_class: "0200", driver: mlx5_core, interface: ens1f0, total_vfs: 8,
         vf_product_id: 101e, nic: {vfs: 2, switchdev: true, bridge: ovs-system}}
      - {address: "0000:5e:00.1", ids: "15b3:c2d3", pci_class: "0801"}
      - {address: "0000:6b:00.0", ids: "8086:4940", pci_class: "0b40", driver: 4xxx, total_vfs: 4, vf_product_id: 4941,
         qat: {services: "sym;dc"}}
  ai1:
    # Eight H100s on NVSwitches, with a NIC and a disk beside each. Module ids do not follow PCI order.
    options:
      agent: {enabled_drivers: [nvidia_gpu_driver, mellanox_nic_driver, nvme_driver]}
      nvidia_gpu_driver:
        fabric_manager: /run/nvidia-fabricmanager/socket
        device_spec:
          - {vendor_id: 10de, fabric: shared, pool: gpus}
      mellanox_nic_driver:
        device_spec:
          - {vendor_id: 15b3, pool: nics, allow_physical_function: true}
      nvme:
        device_spec:
          - {vendor_id: 144d, pool: disks, clean_unasked: true}
    fabric: {board: hgx-h100}
    devices:
      - {address: "0000:1b:00.0", ids: "10de:2330", pci_class: "0302", driver: nvidia, numa_node: 0, pcie_switch: sw0/p0,
         serial: d4000, nvidia: {model: H100-80GB, module_id: 8}}
      - {address: "0000:1c:00.0", ids: "15b3:1021", pci_class: "0200", driver: mlx5_core, numa_node: 0, pcie_switch: sw0/p0,
         interface: ens0, nic: {}}
      - {address: "0000:1d:00.0", ids: "144d:a80a", pci_class: "0108", driver: nvme, numa_node: 0, pcie_switch: sw0/p0,
         nvme: {serial: SIM-AI-0}}
      - {address: "0000:43:00.0", ids: "10de:2330", pci_class: "0302", driver: nvidia, numa_node: 0, pcie_switch: sw0/p1,
         serial: d4001, nvidia: {model: H100-80GB, module_id: 5}}
      - {address: "0000:44:00.0", ids: "15b3:1021", pci_class: "0200", driver: mlx5_core, numa_node: 0, pcie_switch: sw0/p1,
         interface: ens1, nic: {}}
      - {address: "0000:45:00.0", ids: "144d:a80a", pci_class: "0108", driver: nvme, numa_node: 0, pcie_switch: sw0/p1,
         nvme: {serial: SIM-AI-1}}
      - {address: "0000:52:00.0", ids: "10de:2330", pci_class: "0302", driver: nvidia, numa_node: 0, pcie_switch: sw1/p2,
         serial: d4002, nvidia: {model: H100-80GB, module_id: 7}}
      - {address: "0000:53:00.0", ids: "15b3:1021", pci_class: "0200", driver: mlx5_core, numa_node: 0, pcie_switch: sw1/p2,
         interface: ens2, nic: {}}
      - {address: "0000:54:00.0", ids: "144d:a80a", pci_class: "0108", driver: nvme, numa_node: 0, pcie_switch: sw1/p2,
         nvme: {serial: SIM-AI-2}}
      - {address: "0000:61:00.0", ids: "10de:2330", pci_class: "0302", driver: nvidia, numa_node: 0, pcie_switch: sw1/p3,
         serial: d4003, nvidia: {model: H100-80GB, module_id: 6}}
      - {address: "0000:62:00.0", ids: "15b3:1021", pci_class: "0200", driver: mlx5_core, numa_node: 0, pcie_switch: sw1/p3,
         interface: ens3, nic: {}}
      - {address: "0000:63:00.0", ids: "144d:a80a", pci_class: "0108", driver: nvme, numa_node: 0, pcie_switch: sw1/p3,
         nvme: {serial: SIM-AI-3}}
      - {address: "0000:9d:00.0", ids: "10de:2330", pci_class: "0302", driver: nvidia, numa_node: 1, pcie_switch: sw2/p4,
         serial: d4004, nvidia: {model: H100-80GB, module_id: 4}}
      - {address: "0000:9e:00.0", ids: "15b3:1021", pci_class: "0200", driver: mlx5_core, numa_node: 1, pcie_switch: sw2/p4,
         interface: ens4, nic: {}}
      - {address: "0000:9f:00.0", ids: "144d:a80a", pci_class: "0108", driver: nvme, numa_node: 1, pcie_switch: sw2/p4,
         nvme: {serial: SIM-AI-4}}
      - {address: "0000:c3:00.0", ids: "10de:2330", pci_class: "0302", driver: nvidia, numa_node: 1, pcie_switch: sw2/p5,
         serial: d4005, nvidia: {model: H100-80GB, module_id: 1}}
      - {address: "0000:c4:00.0", ids: "15b3:1021", pci_class: "0200", driver: mlx5_core, numa_node: 1, pcie_switch: sw2/p5,
         interface: ens5, nic: {}}
      - {address: "0000:c5:00.0", ids: "144d:a80a", pci_class: "0108", driver: nvme, numa_node: 1, pcie_switch: sw2/p5,
         nvme: {serial: SIM-AI-5}}
      - {address: "0000:d1:00.0", ids: "10de:2330", pci_class: "0302", driver: nvidia, numa_node: 1, pcie_switch: sw3/p6,
         serial: d4006, nvidia: {model: H100-80GB, module_id: 3}}
      - {address: "0000:d2:00.0", ids: "15b3:1021", pci_class: "0200", driver: mlx5_core, numa_node: 1, pcie_switch: sw3/p6,
         interface: ens6, nic: {}}
      - {address: "0000:d3:00.0", ids: "144d:a80a", pci_class: "0108", driver: nvme, numa_node: 1, pcie_switch: sw3/p6,
         nvme: {serial: SIM-AI-6}}
      - {address: "0000:df:00.0", ids: "10de:2330", pci_class: "0302", driver: nvidia, numa_node: 1, pcie_switch: sw3/p7,
         serial: d4007, nvidia: {model: H100-80GB, module_id: 2}}
      - {address: "0000:e0:00.0", ids: "15b3:1021", pci_class: "0200", driver: mlx5_core, numa_node: 1, pcie_switch: sw3/p7,
         interface: ens7, nic: {}}
      - {address: "0000:e1:00.0", ids: "144d:a80a", pci_class: "0108", driver: nvme, numa_node: 1, pcie_switch: sw3/p7,
         nvme: {serial: SIM-AI-7}}
