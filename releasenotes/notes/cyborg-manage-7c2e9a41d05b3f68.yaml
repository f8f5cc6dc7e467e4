---
features:
  - |
    ``cyborg-manage`` has the commands ``audit``, ``retire`` and ``check-config``. ``discover`` lists devices and
    volume groups, and names the driver that fits each device.
  - |
    In release 19, configuration, policy and simulator files may be UTF-16, and have a byte order mark or stray
    spaces. A ``cyborg.conf`` that oslo.config cannot read needs ``cyborg-privsep-helper`` in the sudoers file.
  - |
    The agent refuses a misspelt section or option in a delegation, and an empty ``device_spec`` for a driver that
    would then take all its models. The API refuses a policy rule that has no check, or an unquoted ``!``.
    ``cyborg-manage check-config`` finds these before a restart.
