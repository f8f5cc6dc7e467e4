upgrade:
  - |
    **Nova, and its vGPUs**

    - While Nova offers ``VGPU`` of its own anywhere in the cloud, an NVIDIA card that offers that class by default is
      withheld. Before you upgrade the agents, add ``"resource_class": "CUSTOM_VGPU"`` to each such card's
      ``[nvidia_gpu_driver] device_spec``, and have your profiles ask for that class. To go on as before, name ``VGPU``
      there. A card that only ``[gpu_devices]`` names needs an entry of its own, before the others. If the host had no
      entry, end with ``{"vendor_id": "10de"}``, so that its other GPUs stay delegated.
    - ``[conductor] nova_attach_types`` no longer has a default list. Without the option, Nova is given mdevs on each host
      that runs Nova 34, which begins within ``audit_interval``. A list that you have set keeps its meaning. To go on
      refusing mdevs, set it to ``PCI,TEST_PCI``.
    - Releasing one mdev of a server that keeps other requests on the host now gets 409. Release them together.
    - An mdev that Nova had made persistent stayed defined after release 19 had released it. Find such mdevs with
      ``mdevctl list --defined``, and run ``mdevctl undefine`` for each that no server has.
    - A request without an allocation is no longer released merely because Nova has its server on a host of another name. The
      server must have a request there, or both hosts' agents must be up. ``cyborg-manage audit`` lists the requests that are
      kept.
    - If a host that was taken over from Cyborg 17 has holders and has never reported, a card of the same model at the same
      address on another host is now withheld. That ends when Nova says that the holder's server is not on that other host.
      If the first host is gone for good, delete its holders and retire it.
    - The DevStack plugin enables the scheduler plugin. Set ``CYBORG_SCHEDULER_PLUGIN=False`` to leave it out.
features:
  - |
    **Devices that Nova owns.** With ``"owner": "nova"`` in a ``device_spec``, and ``one_time_use`` in Nova's, Nova sells a
    whole card or an NVMe disk, and Cyborg cleans it between tenants. Its servers can be resized, migrated cold and
    suspended. The disk that a moved server leaves is quarantined unerased, unless its ``device_spec`` has
    ``"erase_after_move": true``. ``cyborg-manage discover --owner nova`` prints the lines for both files, and
    ``cyborg-manage audit`` reports a card that both services would sell. See ``doc/admin/nova-owned.md``.
  - |
    **A scheduler plugin.** ``plugins/nova-scheduler`` has a filter and a weigher for nova-scheduler. They pack servers onto
    GPUs and boards, give each server of a batch its own devices, keep racing boots apart, and pass over the hosts that
    cannot meet an ``accel:affinity``. If Cyborg does not answer within 0.8 s, Nova's own choice stands. Claims use the same
    ranking, ``POST /v2/rankings``, so they too keep whole cards and boards free. See ``doc/admin/scheduling.md``.
  - |
    **vGPUs under Nova 34** need no setting. The agent and ``cyborg-manage check-config`` warn if Nova has
    ``resume_guests_state_on_host_boot``, with which it starts servers without their PCI accelerators.
fixes:
  - |
    A released card or mdev is neither cleaned nor given to another tenant while one of Nova's guests, even a stopped one, is
    still defined with it. The operation's ``stage`` names the libvirt domain. If Nova has left that domain behind, undefine
    it.
  - |
    An mdev that Nova has made persistent is undefined when it is released, so it no longer comes back and takes room.
  - |
    Nova no longer places a profile that asks for ``VGPU`` on one of its own cards. It is shown such a group with
    ``trait:OWNER_CYBORG=required``, and other callers see the group as it was stored.
  - |
    A bind or a release no longer changes the inventory of a provider that has the trait ``OWNER_NOVA``.
  - |
    An admin can no longer add a card with ``managed`` false to a Nova server, which Nova then could not start.
  - |
    A host that was renamed before a take-over no longer gives a held card to a second tenant, or lets a held disk be erased.
