---
features:
  - |
    From microversion 2.8, ``GET /capacity?amount=N`` says of each provider whether it can give that much now, and if
    not, why. ``device profile explain`` shows that answer.
upgrade:
  - |
    ``openstack accelerator device profile explain`` needs microversion 2.8, so upgrade the API servers before that
    client. Its JSON has two more counts. ``quarantined`` was part of ``unhealthy``, and ``private_image`` was part of
    ``full``; a script that wants the earlier numbers adds them.
fixes:
  - |
    A bind or a release no longer changes the inventory of a provider that has the trait ``OWNER_NOVA``.
