upgrade:
  - |
    **The API and its policy**

    - ``[oslo_policy] enforce_new_defaults`` is now true by default. Creating, binding and deleting requests needs the
      ``member``, ``service`` or ``admin`` role, and for reading profiles and requests ``reader`` will also do. Nova calls with
      its user's token, so before the upgrade give ``member`` to users who have only custom roles, or have those roles imply
      it with ``openstack implied role create ROLE --implied-role member``. To put that off, set the option to false. Servers
      keep their devices either way.
    - Policy files are now read by oslo.policy's own parser. A file is refused if it is UTF-16 or a broken link, if a rule's
      name has a space, or if a rule has an invisible character or a curly quote. If the API's locale is not UTF-8, a file
      with anything but ASCII is refused too, so set ``LANG=C.UTF-8`` for the API. Before you restart the API, run the new
      ``cyborg-manage check-config``, which names the line and the cause.
    - ``[DEFAULT] bind_timeout`` now defaults to 45 seconds instead of 60, and counts from the arrival of the call. A slow
      bind is therefore answered before a proxy's usual timeout of 60 seconds. If you unshelve servers whose binds take
      longer, raise both this option and your proxy's timeout.
    - Under uWSGI, a quarter of the threads or processes no longer wait for slow binds, so that the API keeps answering. A
      slow bind that finds no thread to wait in still boots its server, but fails an unshelve. Set ``threads = 32`` in
      uWSGI's file, which kolla-ansible does not do by itself.
    - ``/healthcheck`` now also answers 503 while no conductor answers, the database takes no writes, Keystone does not
      answer, or the policy file cannot be read. A deployment script that waits for it must start a conductor first. For a
      probe that restarts the API's process, use ``GET /`` instead.
security:
  - |
    A reader can no longer delete its project's unbound requests, or use up the project's limit of them.
  - |
    The case of a role's name no longer matters anywhere in Cyborg, as in Keystone and oslo.policy. A role named ``Admin``
    already passed the admin rules; now it also sees every project's requests, and may bind. A role named ``Service`` may
    bind too.
  - |
    A revoked token no longer works for a second beyond ``[keystone_authtoken] token_cache_time``.
features:
  - |
    **Error codes.** From microversion 2.8, each error has a stable ``code`` beside its message, such as
    ``accelerator.no_free_handle``. The client library gives it as ``ClaimError.code``.
  - |
    **Microversion 2.8** adds the routes ``POST /rankings``, ``POST /request_changes``, ``POST /operations/{uuid}/cancel``,
    ``GET /usage``, ``GET /usage/sums``, and ``totals``, ``fits`` and ``classes`` below ``/capacity``. It also has routes to drain
    and retire. Devices gain their name, model, serial number, owner, NUMA node, PCIe path and reasons for attention, and
    ``GET /hosts`` shows pools, slices and linked sets. ``GET /capacity?amount=N`` says why a provider cannot give that much.
    ``doc/reference/rest.md`` marks the new parameters and fields.
fixes:
  - |
    Application credentials with access rules now work, since ``[keystone_authtoken] service_type`` defaults to
    ``accelerator``.
  - |
    With ``[keystone_authtoken] include_service_catalog = false``, the API no longer says that the cloud has no Glance. It
    answers 503, and names that option and ``[glance] endpoint_override``.
