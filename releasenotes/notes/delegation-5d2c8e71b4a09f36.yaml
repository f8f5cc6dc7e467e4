upgrade:
  - |
    **Devices that are now withheld.** A present holder keeps its device, which stays off offer after the release, with the
    reason in its ``health``. Add the keys below to a ``device_spec`` only as you upgrade that host's agent, since an
    agent of release 19 refuses them.

    - ``pci_driver`` withholds every whole NVIDIA GPU, the FPGAs of Intel, Altera, Xilinx and Inspur, VFs under AMD's
      ``gim``, and InfiniBand VFs. A reset may leave a tenant's memory, design or GUID in them. It also withholds a card that
      shares its IOMMU group with one of these. Once such a card is free, delegate it to its vendor's driver, or else add
      ``"allow_reset_only": true``. To keep your profiles under the vendor's driver, give the new entry
      ``"resource_class": "CUSTOM_PCI"`` and the ``traits`` that they ask for.
    - ``pci_driver`` withholds a SAS, SATA, RAID or other storage controller, a Fibre Channel or SD host, and a USB
      controller with a disk. To go on offering them, set ``[workarounds] allow_unsafe_devices``.
    - Every driver withholds a whole NIC. To go on offering it, add ``"allow_physical_function": true``. If
      ``intel_nic_driver`` had no ``device_spec``, the new one must name all of its cards.
    - ``amd_gpu_driver`` withholds a VF under ``gim``. To go on offering it, add ``"allow_unscrubbed_memory": true``.
    - A Grace GPU is bound to ``nvgrace_gpu_vfio_pci`` where the kernel has that module, and is withheld until you load it.
  - |
    **Devices that are now offered.** Run the new ``cyborg-manage discover`` before you restart an agent, and put what must stay
    with the host in ``[pci] exclude_list``.

    - A PF's full address or its ``devname`` also selects its VFs in every driver, as it does in Nova.
    - An entry that names a model by its id or address now takes it, even if the vendor's driver does not know that model.
    - An entry of ``[pci] device_spec`` that matches a function of class 0680, such as an NVSwitch, now delegates it. One
      for all of NVIDIA's devices does so. Such a function is also no longer passed over in another card's IOMMU group.
    - A card that the host uses is now offered if it is delegated for mdevs, or already has its ``num_vfs``. Remove the
      ``device_spec`` of any such card that you do not want to share.
    - Delegated InfiniBand VFs are now offered, also to profiles that ask for any ``CUSTOM_NIC``, and the first bind overwrites
      a GUID that you have set. Before you upgrade such a host's agent, forbid ``CUSTOM_NIC_INFINIBAND`` in the profiles that
      need Ethernet, or disable the devices. Binds of these VFs fail until all conductors are upgraded.
  - |
    **Other changes to delegations**

    - An ``address`` whose regular expression matches only the start of a number, as ``{"bus": "3"}`` does, stops the agent.
      ``cyborg-manage check-config`` finds it. Write ``03`` for one bus, or ``3.`` for what the line has meant so far.
    - A card that both ``nic_driver`` and ``pci_driver`` name now goes to ``nic_driver``.
security:
  - |
    A 710-series NIC takes no further DDP profile until its host has rebooted, if its kernel driver has been bound anew since
    one was loaded. ``i40e`` can then no longer remove that profile, so a tenant's private one used to stay in the card
    unnoticed.
features:
  - |
    **Delegation.** A ``device_spec`` takes Nova's values for the keys that the two share: ``null`` and empty values, Nova's
    words for true and false, and classes and traits that are made into custom names. ``devname`` works for a function that
    is itself given to a guest. The NIC, QuickAssist, AMD, Intel GPU and Ascend drivers take a model that they do not know,
    if an entry names it by ``product_id``, ``address`` or ``devname``. The agent logs each entry that matches nothing, and
    each named device that no driver takes. ``cyborg-manage discover`` prints lines to paste for every kind of card, names
    models, and shows faults. See ``doc/admin/devices/delegating.md``.
  - |
    **Sharing with the host.** A card that stays with the host's kernel driver is no longer withheld for a use that sharing
    does not disturb. The console's GPU offers its mdevs and VFs, and a NIC that the host uses offers its VFs.
  - |
    **InfiniBand.** The NIC drivers offer the VFs of ConnectX ports in InfiniBand mode, with the trait
    ``CUSTOM_NIC_INFINIBAND``. Each bind gives its VF a GUID of its own, which ``attach_handle_info`` shows as ``node_guid``
    and ``port_guid``, and the release removes it.
fixes:
  - |
    A QuickAssist card whose heartbeat fails is taken off offer. A VF that may serve the host's own encryption is left to the
    host, and the ``decomp`` service has a trait.
  - |
    A NIC's link, its ``devlink`` health, a QuickAssist card's state or an Intel GPU's quota no longer counts as good when it
    cannot be read. A VF that ``ice`` is still resetting is waited for, and not quarantined.
