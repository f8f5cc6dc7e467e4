"""cyborg-manage retire"""

from functools import partial

from oslo_config import cfg

from cyborg.cmd.subcommands import control_plane
from cyborg.manage import retire
from cyborg.objects.maintenance import Retire

_PROVIDERS_LEFT = 3


def run(conf: cfg.ConfigOpts) -> int:
    control_plane.add_options(conf)
    command, database, conductor = conf.command, control_plane.database(conf), control_plane.conductor(conf)
    what, say = Retire(**{command.kind: command.target}), partial(print, flush=True)
    return 0 if retire.retire(database, conductor, what, command.wait, say) else _PROVIDERS_LEFT
