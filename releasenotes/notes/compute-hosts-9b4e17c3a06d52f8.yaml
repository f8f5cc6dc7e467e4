upgrade:
  - |
    **Every compute host**

    - Install the new ``cyborg-agent.service`` and the new sudoers rule together. The unit starts before nova-compute, so
      that held mdevs are back before their guests. The rule no longer has wildcards, which sudo-rs refuses, and names the
      socket that the unit sets as ``[agent] helper_socket``. If you set ``[cyborg_sys_admin] helper_command``, allow that
      socket's name for your command. Under the new rule, run ``cyborg-manage discover`` as root to see volume groups.
    - ``cyborg-privsep-helper`` is gone. Remove its line from your sudoers file.
    - The privileged helper now also reads ``/etc/cyborg/cyborg.conf.d``. If that has ``.conf`` files, your sudoers rule
      needs ``--config-dir /etc/cyborg/cyborg.conf.d`` before the ``--config-file``. The rule must name files and directories
      in the order in which the agent reads them. Apart from this, your present rule and unit go on working under classic
      sudo.
    - An agent in a container now withholds its devices, and their releases wait, unless the container has the host's PID
      namespace, ``/dev``, ``/run`` and ``/lib/modules``, and a volume for the state directory. kolla-ansible's container
      lacks them. Before you upgrade, copy the state directory out of the container, and give the container what
      ``doc/install/containers.md`` lists.
    - A PCI function is now reset before its first tenant after each start of the agent, so that bind takes one reset
      longer. A reset operation moves a card to VFIO first, and leaves it there.
    - A card whose prepare fails now goes to ``error`` until you clean it. If the prepare was of a slice or a volume, its
      whole device is off offer until then.
    - A clean, a reset or programming no longer overrides a holder that the device's host or Placement knows of, however
      often you repeat it. Name the holder with ``--discard-holder UUID``, or with ``discard_holders`` at microversion 2.8.
      These operations now need Placement, and get 503 while it does not answer. A host is protected once its agent is
      upgraded.
features:
  - |
    **A self-test.** ``cyborg-manage selftest DEVICE`` takes one idle, delegated device through a tenant's whole cycle on your
    own hardware, and prints a report for a bug tracker. It asks before it erases anything, and runs only while the host's
    agent is stopped.
  - |
    **Unknown holders.** Admins see in ``device tree`` the holders that a host knows of and the database lacks, as after a
    restore. Their handles are off offer. See ``doc/install/backup.md``.
  - |
    **Clearer reports.** A device's reason names the process that has it open, and an operation lists its ``steps``. A
    device's ``experimental`` follows the way in which it is used, so it becomes true for NVIDIA GPUs, for NVMe disks that
    are sanitized, and for others that the support table lists. Nothing is withheld for that.
fixes:
  - |
    On a host that boots with ``vfio-pci.ids=``, a card reaches its own kernel driver when it is cleaned, programmed or given
    VFs.
  - |
    If a kernel driver never lets go of a card, the work fails after a minute. Nothing more is done to that card until the
    driver does let go.
  - |
    A device no longer counts as idle when its mounts, holders or users cannot be read, or when a process has opened its
    iommufd node and not yet bound it. An mdev that cannot be looked up does not count as removed, and a card whose reset
    cannot be found does not count as clean.
  - |
    A card that is moved to another host while it is held or not clean is quarantined there, if it has a serial number.
  - |
    A difference between the clocks of a controller and a compute host no longer quarantines a device.
  - |
    One operation or request whose deadline cannot be handled no longer holds up all the others.
