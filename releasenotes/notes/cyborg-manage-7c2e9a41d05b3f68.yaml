---
features:
  - |
    ``cyborg-manage`` has the commands ``audit``, ``retire`` and ``check-config``. ``discover`` lists devices and
    volume groups, and names the driver that fits each device.
  - |
    The agent refuses a misspelt section or option in a delegation, and an empty ``device_spec`` for a driver that
    would then take all its models. The API refuses a policy rule that has no check, or an unquoted ``!``.
    ``cyborg-manage check-config`` finds these before a restart.
