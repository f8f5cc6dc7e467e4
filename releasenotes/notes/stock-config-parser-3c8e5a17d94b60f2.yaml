---
upgrade:
  - |
    ``cyborg.conf`` is now read by oslo.config's own parser, so it means what it means to every oslo tool. A file is
    refused, with its line and the cause, if it is UTF-16, has a byte order mark, has an indented option, section or
    comment, or has a space or an invisible character in a name. Before you restart a host's services, run the new
    release's ``cyborg-manage check-config`` there. Save each file that it names as UTF-8 without a byte order mark,
    and remove the stray spaces. Simulator files must be UTF-8 too.
  - |
    ``cyborg-privsep-helper`` is gone. Remove its line from your sudoers file.
  - |
    The sudoers rule no longer has wildcards, which sudo-rs refuses. It names the socket that the new
    ``cyborg-agent.service`` sets as ``[agent] helper_socket``, so install those two files together. Your present rule
    and unit go on working under classic sudo, unless the agent reads a directory, as the next note says. If you set
    ``[cyborg_sys_admin] helper_command`` and take the new
    unit, allow that socket's name for your command. Under the new rule, run ``cyborg-manage discover`` as root to see
    volume groups.
  - |
    The privileged helper now also reads ``/etc/cyborg/cyborg.conf.d`` when the agent finds that directory by itself.
    If it has ``.conf`` files, make sure that your sudoers rule has ``--config-dir /etc/cyborg/cyborg.conf.d`` before
    the ``--config-file``. The helper gets its files and directories in the order in which the agent reads them, so
    a rule for a unit that names ``--config-dir`` first must do so too.
  - |
    The settings of the sample generators have moved from ``etc/cyborg`` to ``tools/config``, where kolla looks for them.
  - |
    The services no longer limit glibc's heaps themselves. The systemd units set ``MALLOC_ARENA_MAX=1``; set it in your
    own units and containers to keep the services as small as they were.
fixes:
  - |
    An indented line such as ``boto=INFO`` continues a list such as ``default_log_levels``, as it does for oslo.config.
