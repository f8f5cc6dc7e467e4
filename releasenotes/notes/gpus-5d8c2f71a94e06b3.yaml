upgrade:
  - |
    **Whole NVIDIA GPUs**

    - ``nvidia_gpu_driver`` withholds a whole GPU that it can neither scrub nor check. To do those, the host needs either
      gpu-admin-tools, or NVIDIA's driver with NVML and without ``nvidia-drm``'s ``modeset=1``. A card without ECC is withheld
      too. Install one of the two before the upgrade, or add ``"allow_reset_only": true`` to the ``device_spec`` as you upgrade
      that agent.
    - A whole GPU that no earlier release has bound gets the factory's ECC mode before its first tenant. If it should have
      another, set ``"ecc"`` in its ``device_spec``. A GPU in a confidential mode needs gpu-admin-tools, and
      ``"confidential"`` in its ``device_spec``, or its clean fails.
    - A GPU on an NVSwitch board is withheld unless it uses MIG or its ``device_spec`` has ``fabric``, since CUDA fails on it
      without an active partition. As you upgrade such a host's agent, paste the lines that ``cyborg-manage discover``
      prints. To go on managing the fabric yourself, and under ``pci_driver``, add ``"fabric": "external"``.
    - An A2 has the trait ``CUSTOM_GPU_NVIDIA_A2``, and no longer ``CUSTOM_GPU_NVIDIA_A16``. A profile that is to take either
      model should require ``CUSTOM_NVIDIA_25B6`` instead.
  - |
    **Sliced and elastic GPUs**

    - A sliced NVIDIA GPU is neither laid out nor offered while NVML does not work. Make sure that the agent can load
      ``libnvidia-ml.so.1``, in its container too. Until it can, vGPUs that need VFs do not come back after a reboot.
    - The release of a bare MIG instance now waits until no container has its device nodes. Stop the container.
    - An elastic NVIDIA GPU whose ``device_spec`` has no ``shapes`` now also offers the sizes that were left out, such as
      80 GB on an 80 GB card. To keep them off offer, list the other sizes in ``shapes``.
    - Each size of slice now has a resource class, such as ``CUSTOM_CYBORG_SLICE_20GB``, which Cyborg adds to a profile by
      itself. If Nova uses unified limits and counts a class with no registered limit as 0, register a limit of -1 for each
      size's class before you upgrade the last conductor.
    - Upgrade the standalone clients of release 19. A program that allocates ``CUSTOM_ACCELERATOR_MEMORY_GB`` in Placement by
      itself should ask for a profile's ``placement_groups``. For the memory alone, Placement now also admits amounts that
      do not fit, and their bind is refused.
    - Add ``"whole": true`` to a ``device_spec`` only once that host's agent has this release. Before you go back to
      release 19, release the card and remove the key.
features:
  - |
    **Scrubbed GPUs.** ``nvidia_gpu_driver`` scrubs a whole GPU between tenants, and reads back its MIG, ECC and
    confidential-computing modes. It uses NVIDIA's driver, or the gpu-admin-tools that ``[nvidia_gpu_driver] admin_tools``
    names. Its ``device_spec`` has the new keys ``ecc``, ``confidential``, ``clean_on_host_driver`` and ``allow_reset_only``.
    See ``doc/admin/devices/nvidia.md``.
  - |
    **Every size of slice.** Placement admits a size on an elastic GPU if and only if it fits, with no change to profiles,
    flavors or holders. An elastic NVIDIA GPU offers every shape that it has, and ``accel:compute`` in a group chooses between
    two shapes of one size, such as ``1g.20gb`` and ``2g.20gb``. With ``"whole": true`` in its ``device_spec``, an empty one is
    also offered as one ``PGPU``, and returns to slicing after its clean. See ``doc/admin/devices/gpus.md``.
  - |
    **More models.** MIG-backed vGPUs work on the RTX PRO 6000 Blackwell, also several in one instance. There are traits for the
    A800, H800, H20, H200 NVL, GH200, L20, GB200, B300 and RTX PRO 6000. The simulator has the H200, GB200 and L40S, and its
    B200 has NVIDIA's own sizes.
fixes:
  - |
    An elastic MIG card admits every layout that it can hold. A B200 used to refuse the last slice of 90, 45, 23 and 23 GB,
    since those names add up to more than its 180 GB. A ``shapes`` that names both the smallest and the largest size no
    longer takes the card off offer.
  - |
    NVIDIA GPUs work on hosts with ``nvidia-persistenced``, with monitors that poll NVML, and with a kernel driver that takes
    seconds to start each GPU. No GPU is unbound under DCGM, ``nvidia-drm``'s ``modeset`` or the agent's own NVML, where the
    unbind would never end.
  - |
    A new MIG instance with one compute slice and double the memory, such as ``1g.20gb``, gets all of its multiprocessors. A
    vGPU type that needs all of a GPU's media engines is not offered while a MIG instance of the host's has them.
  - |
    The release of a vGPU or a MIG instance fails if it is still there afterwards, or if that cannot be read. A request shows
    the new UUID and id of a bare MIG instance that had to be made again.
