"""cyborg-manage check-config: make the services' parts, start none of them, and collect what they refuse."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from oslo_config import cfg

from cyborg import conf as options
from cyborg.api import app, server, tls
from cyborg.api.auth.enforcement import Policy
from cyborg.conductor.service import Conductor
from cyborg.conf import files, locations
from cyborg.db.engine import Database
from cyborg.drivers.framework import loading, spelling
from cyborg.drivers.framework.delegation import Rules
from cyborg.drivers.machines import direct_machine
from cyborg.host.kernel import Kernel
from cyborg.manage import option_names, policy_check
from cyborg.manage.findings import Finding, Severity
from cyborg.objects.errors import ConfigError
from cyborg.openstack.service import load_auth
from cyborg.rpc import transport
from cyborg.rpc.notifier import Notifier

_LOGINS = ("keystone_authtoken", "placement", "nova", "glance", "service_user")


def check(conf: cfg.ConfigOpts) -> list[Finding]:
    if not (conf.config_file or files.entries(conf)):
        raise ConfigError("No cyborg.conf was found. Name one: cyborg-manage --config-file FILE check-config")
    trials = _Trials(conf)
    trials.run(partial(_make_services, conf))
    for part in (Database, transport.connect, Notifier, tls.adapter):
        trials.run(partial(part, conf))
    trials.run(lambda: server.check_noauth(conf, conf.api.host_ip))
    for section in _LOGINS:
        trials.run(partial(load_auth, conf, section))
    if trials.run(partial(Policy, conf)):
        trials.findings.update(policy_check.findings(conf), _missing_policy_file(conf))
    idle = _try_drivers(conf, trials)
    for entry, mistake in spelling.mistakes(conf, loading.installed_options):
        trials.findings.add(Finding(entry.file, entry.line, Severity.ERROR, f"{entry.name}: {mistake}"))
    option_names.register_the_rest(conf)
    for error in options.bad_values(conf):
        trials.refuse(error)
    if trials.obscure and not any(one.severity is Severity.ERROR for one in trials.findings):
        trials.refuse(ConfigError(trials.obscure))
    refused = {(one.file, one.line) for one in trials.findings}
    unread = [one for one in option_names.findings(conf, idle) if (one.file, one.line) not in refused]
    return sorted([*trials.findings, *unread, *_unread_files(conf)])


class _Trials:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf
        self.findings: set[Finding] = set()
        # A library's own message, which may quote a password. It is shown if nothing else explains it.
        self.obscure: str | None = None

    def run(self, trial: Callable[[], object]) -> bool:
        try:
            trial()
        except ConfigError as error:
            self.refuse(error)
        except cfg.Error as error:
            self.obscure = str(error)
        else:
            return True
        return False

    def refuse(self, error: ConfigError) -> None:
        entries = locations.entries_of(self._conf, error.option, error.value) if error.option else []
        places = [(entry.file, entry.line) for entry in entries] or [("", 0)]
        self.findings.update(Finding(*place, Severity.ERROR, error.message) for place in places)


def _make_services(conf: cfg.ConfigOpts) -> None:
    database, broker = Database(conf), transport.connect(conf)
    app.create(conf, database, broker)
    Conductor(conf, database, broker)


def _try_drivers(conf: cfg.ConfigOpts, trials: _Trials) -> set[tuple[str, str]]:
    """Return the options that only other drivers read."""
    machine, in_use = direct_machine(conf, Kernel()), set()

    def make(name: str) -> None:
        for driver_class in loading.register_options(conf, [name]):
            in_use.update(loading.options_of(driver_class))
            driver_class(conf, machine)

    trials.run(lambda: [trials.run(partial(make, name)) for name in conf.agent.enabled_drivers])
    trials.run(partial(Rules, conf, machine.kernel, []))
    installed = loading.installed_options()
    return {(section, option.dest) for section, own in installed for option in own} - in_use


def _missing_policy_file(conf: cfg.ConfigOpts) -> Iterator[Finding]:
    if not conf.find_file(conf.oslo_policy.policy_file):
        option = "[oslo_policy] policy_file"
        message = f"{option}: there is no such file, so the default rules apply."
        for entry in locations.entries_of(conf, option):
            yield Finding(entry.file, entry.line, Severity.NOTE, message)


def _unread_files(conf: cfg.ConfigOpts) -> Iterator[Finding]:
    """As Notepad names them."""
    for directory in conf.config_dirs or filter(os.path.isdir, conf.default_config_dirs):
        for path in Path(directory).expanduser().iterdir():
            if path.name.lower().endswith((".conf", ".conf.txt")) and path.suffix != ".conf":
                yield Finding(str(path), 1, Severity.WARNING, "it is not read: its name must end in .conf.")
