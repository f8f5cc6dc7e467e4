---
features:
  - |
    From microversion 2.8, each error has a stable ``code`` beside its message, such as ``accelerator.no_free_handle``.
    The client library uses the codes to decide whether another host may serve a claim, and gives them as ``ClaimError.code``.
upgrade:
  - |
    Policy files are now read by oslo.policy's own parser. A file is refused, with its line and the cause, if it is
    UTF-16, has a space in a rule's name, or has a no-break space, another invisible character or a curly quote in a
    rule. So is a broken link in its place, and a file with anything but ASCII if the API's locale is not UTF-8: set
    ``LANG=C.UTF-8`` for the API then. Before you restart the API, run the new release's ``cyborg-manage check-config``, and correct what it names.
  - |
    ``[DEFAULT] bind_timeout`` now defaults to 45 seconds instead of 60, and counts from the arrival of the call, so that
    a slow bind is answered before a proxy's usual timeout of 60 seconds. If you unshelve servers whose binds take longer,
    raise both this option and your proxy's timeout.
  - |
    Under uWSGI, a quarter of the threads or processes no longer wait for slow binds, so that the API keeps answering.
    A slow bind beyond that still boots its server, but fails an unshelve. Set ``threads = 32`` in uWSGI's file, which
    kolla-ansible does not do by itself.
security:
  - |
    The case of a role's name no longer matters anywhere in Cyborg, as in Keystone and oslo.policy. A role named ``Admin``
    already passed the admin rules; now it also sees every project's requests, and may bind. A role named ``Service`` may
    bind too.
  - |
    A revoked token no longer works for a second beyond ``[keystone_authtoken] token_cache_time``.
fixes:
  - |
    Application credentials with access rules now work, since ``[keystone_authtoken] service_type`` defaults to
    ``accelerator``.
  - |
    With ``[keystone_authtoken] include_service_catalog = false``, the API said that the cloud has no Glance. It now answers
    503, and names that option and ``[glance] endpoint_override``.
