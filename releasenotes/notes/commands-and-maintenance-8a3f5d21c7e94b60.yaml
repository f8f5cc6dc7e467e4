upgrade:
  - |
    **Operators' commands**

    - ``device profile explain`` needs microversion 2.8, so upgrade the APIs before the client. Its JSON has two more
      counts: ``quarantined`` was part of ``unhealthy``, and ``private_image`` was part of ``full``.
    - Several tables have other columns, so a script that reads one should choose its columns with ``-c``, or use
      ``-f json``. The default tables of ``device tree``, ``device drain``, ``device list``, ``operation list``,
      ``service list`` and ``bitstream list`` have fewer columns. ``device tree`` and ``operation list`` have new ones at the
      end, ``bind failure list`` has ``hostname``, and ``claim list`` and ``claim show`` have ``name``. The table of
      ``claim list`` shortens long lists of addresses.
    - In a fleet of more than 2,000 providers, ``claim list`` only warns of claims that have an allocation and no request.
      Add ``--host``, or run ``cyborg-manage audit``, to see them.
    - ``device tree`` has rows of the new kinds ``allocation`` and ``unknown_holder``, so a script should choose rows by
      ``kind``. A device's ``state`` now says why it is off offer, in every format. A script that needs the single word,
      such as ``available`` or ``error``, should read the new column ``device_state``.
    - A host cannot be drained while a conductor of release 19 runs, so drain its devices by name meanwhile. The devices
      that release 19's ``device drain --host`` disabled count as disabled one by one. Lift that with
      ``device undrain DEVICE...``.
    - ``device enable`` no longer puts a device on offer while its host is drained. A disable without a reason now keeps the
      reason that the device has.
    - A disk that awaits its first clean is logged at the level INFO, and has the health ``new`` from microversion 2.8. Any
      other device that is not clean when it is first seen is logged as a warning. Both were errors, so check your alerts.
    - Each present holder gets a usage record, from the time of its bind, when the first conductor of this release starts.
      That conductor then asks Nova for each of those servers' project, for ten servers a second at most. Records are kept
      for 400 days after their end, unless you set ``[conductor] usage_retention``.
features:
  - |
    **Maintenance.** ``device drain --host`` is now a state of the host, which also covers cards that are plugged in later.
    ``device undrain`` ends it, and leaves alone the devices that are disabled themselves. ``device retire`` forgets a device
    or a host through the API. ``device clean`` and ``device reset`` take several devices or a host. ``operation cancel``
    ends an operation that cannot start, under the new policy rule ``cyborg:operation:cancel``. See
    ``doc/admin/maintenance.md``.
  - |
    **Names and serial numbers.** At every microversion, the API takes a device's ``HOST:ADDRESS``, or a deployable's name,
    wherever it takes the UUID. ``device show`` and ``device list`` show names, serial numbers and why a device is off
    offer. You can search for the devices and hosts that need attention, and for hosts by a part of their name.
  - |
    **Large fleets.** With more than 2,000 providers, ``device profile explain``, ``claim create`` and ``claim list`` no
    longer read every provider. On MariaDB, MySQL and PostgreSQL, the filters of the API's lists have indexes.
  - |
    **Profiles.** A group of a new profile may have a ``count``. ``device profile export`` and ``import`` keep profiles in a
    YAML file, and ``device profile set`` changes a description.
  - |
    **Capacity.** ``capacity list`` sums the fleet by class and model: total, held, free, and unavailable by reason. With
    ``--profile`` or ``--all-profiles`` it says how many more would fit. ``device profile explain`` leads with the cause
    that matters, says how many would fit, and advises several groups for a profile that asks one provider for several
    cards. See ``doc/admin/capacity.md``.
  - |
    **Usage.** Cyborg records who held which device, of what class and amount, and from when to when. ``usage list`` shows
    the records, and with ``--sum`` the hours by project and class. A project sees its own, under the new policy rule
    ``cyborg:usage:get_all``. In notifications, ``RequestPayload`` 1.1 has ``resource_class`` and ``amount``. See
    ``doc/user/usage.md``.
  - |
    **Audits.** ``device tree``, ``device profile explain`` and ``cyborg-manage audit`` show an orphaned allocation, with the
    command that removes it. The audit also warns if Placement lacks the settings that a profile of eight cards needs.
  - |
    **Metrics.** With ``[metrics] enabled = true``, each conductor serves Prometheus the counts and times of binds and
    operations, the lengths of its queues, and the lag of publishing. The default address is ``127.0.0.1:9666``. See
    ``doc/admin/monitoring.md``.
  - |
    **A dashboard.** ``plugins/dashboard`` is a Horizon plugin. Admins see capacity, faults, and every host with its cards,
    slices and holders. They can drain, reset, clean, program and retire, and make profiles. Projects see their devices,
    failed binds and usage. ``tools/run --dashboard`` tries it on simulated hosts, and DevStack installs it when Horizon is
    enabled. See ``doc/admin/dashboard.md``.
fixes:
  - |
    With this package beside the client, ``device disable`` and ``device enable`` fail when the API refuses. They used to
    exit with 0.
  - |
    A drained host no longer offers a replacement card, and its drain no longer overwrites a device's own reason.
  - |
    ``device profile explain`` no longer says that a profile fits when its image is missing or is for another card, or when
    it asks for an Alveo's withheld management function.
  - |
    The error of ``device profile delete`` names the requests that use the profile.
