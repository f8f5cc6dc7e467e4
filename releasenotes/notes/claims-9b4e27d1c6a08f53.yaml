upgrade:
  - |
    **Claims, and cyborg-local**

    - Claims are now held to the unified limits that Keystone has for their classes under the ``compute`` service, as Nova's
      servers are. If you have registered such limits, give enough to the projects that make claims.
    - ``claim create`` now waits, up to its ``--timeout``, for a clean that would make the profile fit. Give a short timeout
      where a script relies on an immediate failure. ``--timeout 0`` now fails before any call.
    - A claim that finds nothing after it has lost a race now raises ``NoCandidate``, with the words of
      ``device profile explain``, in place of the last bind's refusal.
    - ``claim list`` also shows your project's requests that were never bound, in the state ``Initial``. A script that deletes
      every listed claim should leave those out while servers boot in the same project.
    - ``claim show --attach libvirt`` names disks from ``vdaaa`` on, not from ``vdm``. Domains that exist keep their names,
      so detach their disks by the names in ``virsh domblklist``.
    - If a claim's cards share a PCIe switch or are on several NUMA nodes, ``claim show --attach libvirt`` and ``qemu`` now
      print bridges too. The VM must then be a q35 machine, with a NUMA cell for each node if there are several. It can take
      only one such output, so name its other claims with ``--with``. ``--layout switches`` needs no cells.
      ``--layout flat`` prints what release 19 did, which ``virsh attach-device`` and other machine types need.
    - Add devices to claims and servers only once every API and conductor runs this release.
    - Clients of a ``cyborg-local`` on real hardware need its token. Those that use the printed exports have it, but replace
      any copy of its ``clouds.yaml``. It no longer starts with ``auth_strategy = keystone`` or ``[api] enable_ssl_api``,
      which it used to ignore, so remove those lines.
security:
  - |
    Without ``--simulate``, ``cyborg-local`` requires a token on both of its ports, and keeps that in a ``clouds.yaml`` that
    only its user can read. Before, any local user could release a claim, and so erase its disk.
features:
  - |
    **Adding and removing devices.** ``openstack accelerator claim add`` and ``claim remove`` change a claim on its own
    host, and keep Placement in step. An addition is placed near what the claim has. A failure undoes it, and if the client
    was killed, the same command finishes it. ``server add``, ``server remove`` and ``server show`` do the same for a Nova
    server, from its next hard reboot until a shelve or an evacuation. See ``doc/user/hot-plug.md``.
  - |
    **Names for claims.** ``claim create --name`` gives a claim a name, which every command and ``cyborg.client`` take in
    place of its UUID.
  - |
    **Guests' layouts.** ``claim show --attach libvirt`` and ``qemu`` put a claim's devices below their NUMA nodes and PCIe
    switches, and ``--attach nccl`` prints NCCL's topology file for that guest. ``claim show --request`` prints one device,
    for ``virsh attach-device``. Nova's guests get no layout. See ``doc/user/attach.md``.
  - |
    **Containers.** ``claim show --attach cdi`` prints a Container Device Interface spec for MIG instances, VFIO devices and
    local volumes. The spec works only while its claim lasts, and a release waits for the containers that used it.
fixes:
  - |
    After a failed prepare or a refused bind, a claim goes on to other cards, of the same host too. ``--timeout`` covers the
    login and every call. SIGTERM, SIGHUP and a closed pipe undo an unfinished claim, as Ctrl-C does.
  - |
    The disks of two claims no longer have the same name in libvirt.
  - |
    On ``cyborg-local``, profiles of 8 and 24 cards bind in seconds. Its logs are rotated. It starts at once after an agent's
    ``state.json`` or its Placement's database has been removed, and it ends even if a second signal interrupts its stop.
issues:
  - |
    ``nova-manage placement audit --delete`` removes the allocation of a claim that has a ``VGPU``. The claim keeps its
    devices, and Cyborg reserves them in Placement until it is deleted.
