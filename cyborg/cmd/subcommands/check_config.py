"""cyborg-manage check-config"""

from oslo_config import cfg

from cyborg.api import app
from cyborg.cmd import startup
from cyborg.db import engine
from cyborg.manage.config_check import check, findings


def run(conf: cfg.ConfigOpts) -> int:
    startup.add_options(conf, engine.register_options, app.register_options)
    found = check.check(conf)
    print(findings.as_text(conf, found))
    return findings.exit_code(found)
