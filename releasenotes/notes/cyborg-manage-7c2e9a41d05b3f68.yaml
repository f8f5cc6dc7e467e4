---
features:
  - |
    ``cyborg-manage`` has the commands ``audit``, ``retire`` and ``check-config``. ``discover`` also lists volume
    groups, and names the driver that fits each device.
  - |
    Configuration, policy and simulator files may be UTF-16, and have a byte order mark or stray spaces. For
    a ``cyborg.conf`` that oslo.config cannot read, allow ``cyborg-privsep-helper`` in your sudoers file.
upgrade:
  - |
    Run ``cyborg-manage check-config`` first. The agent now refuses a misspelt section or option in a delegation, and
    an empty ``device_spec`` for a driver that would then take all its models. The API refuses a policy rule that has
    no check, or an unquoted ``!``, which let everybody pass.
fixes:
  - |
    ``auth_section`` no longer stops the API and the conductor.
