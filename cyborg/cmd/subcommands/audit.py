"""cyborg-manage audit"""

import sys

from oslo_config import cfg

from cyborg.cmd.subcommands import control_plane
from cyborg.manage.auditing import audit

_SECOND_LOOK_AFTER = 2
_PROGRESS_EVERY = 1000


def _show_progress(count: int) -> None:
    if count % _PROGRESS_EVERY == 0:
        print(f"Providers compared so far: {count}", file=sys.stderr)


def run(conf: cfg.ConfigOpts) -> int:
    control_plane.add_options(conf)
    command = conf.command
    auditor = audit.Audit(conf, control_plane.database(conf), rate=command.rate, pause=_SECOND_LOOK_AFTER)
    conductor = control_plane.conductor(conf) if command.fix else None
    result = auditor.run(command.only_host, _show_progress, conductor)
    print(result.as_json() if command.format == "json" else result.as_text())
    return result.exit_code
