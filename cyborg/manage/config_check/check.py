"""cyborg-manage check-config: make the services' parts, start none of them, and collect what they refuse."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from oslo_config import cfg

from cyborg import conf as options
from cyborg.api import app, server, tls
from cyborg.api.auth.enforcement import Policy
from cyborg.conductor.service import Conductor
from cyborg.conf import files, locations
from cyborg.db import connections
from cyborg.db.engine import Database
from cyborg.drivers.framework import loading, spelling
from cyborg.drivers.framework.delegation import Rules
from cyborg.drivers.machines import direct_machine
from cyborg.host import nova_config
from cyborg.host.errors import HostError
from cyborg.host.kernel import Kernel
from cyborg.manage.config_check import option_names, policy_check
from cyborg.manage.config_check.findings import Finding, Severity
from cyborg.objects.errors import ConfigError
from cyborg.openstack.service import load_auth
from cyborg.rpc import transport
from cyborg.rpc.notifier import Notifier

_LOGINS = ("keystone_authtoken", "placement", "nova", "glance", "service_user")


def check(conf: cfg.ConfigOpts) -> list[Finding]:
    files.check_any_was_read(conf)
    checks = _Checks(conf)
    checks.run(partial(_excuse_a_compute_host, conf))
    checks.run(partial(_make_services, conf))
    for part in (Database, transport.connect, Notifier, tls.adapter):
        checks.run(partial(part, conf))
    checks.run(lambda: server.check_noauth(conf, conf.api.host_ip))
    for section in _LOGINS:
        checks.run(partial(load_auth, conf, section))
    if checks.run(partial(Policy, conf)):
        checks.findings.update(policy_check.findings(conf), _missing_policy_file(conf))
    idle = _check_drivers(conf, checks)
    for entry, mistake in spelling.mistakes(conf, loading.installed_options):
        checks.findings.add(Finding(entry.file, entry.line, Severity.ERROR, f"{entry.name}: {mistake}"))
    option_names.register_the_rest(conf)
    for error in options.bad_values(conf):
        checks.refuse(error)
    if checks.library_error and not any(found.severity is Severity.ERROR for found in checks.findings):
        checks.refuse(ConfigError(checks.library_error))
    refused = {(found.file, found.line) for found in checks.findings}
    unread = [found for found in option_names.findings(conf, idle) if (found.file, found.line) not in refused]
    return sorted([*checks.findings, *unread, *_unread_files(conf), *_of_nova(conf)])


class _Checks:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf
        self.findings: set[Finding] = set()
        # A library's own message, which may quote a password. It is shown if nothing else explains it.
        self.library_error: str | None = None

    def run(self, make_part: Callable[[], object]) -> bool:
        try:
            make_part()
        except ConfigError as error:
            self.refuse(error)
        except cfg.Error as error:
            self.library_error = str(error)
        else:
            return True
        return False

    def refuse(self, error: ConfigError) -> None:
        entries = locations.entries_of(self._conf, error.option, error.value) if error.option else []
        error = locations.blaming_a_comment(error, entries)
        places = [(entry.file, entry.line) for entry in entries] or [("", 0)]
        self.findings.update(Finding(*place, Severity.ERROR, error.message) for place in places)


def _excuse_a_compute_host(conf: cfg.ConfigOpts) -> None:
    """An agent needs no database."""
    if conf.agent.enabled_drivers and connections.file_in_the_package(conf):
        conf.set_default("connection", f"sqlite:///{os.devnull}", "database")


def _make_services(conf: cfg.ConfigOpts) -> None:
    database, broker = Database(conf), transport.connect(conf)
    app.create(conf, database, broker)
    Conductor(conf, database, broker)


def _check_drivers(conf: cfg.ConfigOpts, checks: _Checks) -> set[tuple[str, str]]:
    """Return the options that only other drivers read."""
    machine, in_use = direct_machine(conf, Kernel()), set()

    def make(name: str) -> None:
        for driver_class in loading.register_options(conf, [name]):
            in_use.update(loading.options_of(driver_class))
            driver_class(conf, machine)

    checks.run(lambda: [checks.run(partial(make, name)) for name in conf.agent.enabled_drivers])
    checks.run(partial(Rules, conf, machine.kernel, []))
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


def _of_nova(conf: cfg.ConfigOpts) -> Iterator[Finding]:
    # A bad value has been reported already.
    with suppress(cfg.Error):
        if conf.agent.standalone or not conf.agent.enabled_drivers:
            return
        kernel = Kernel(Path(conf.agent.simulated_host or "/") / "sys")
        try:
            if warning := nova_config.resume_warning(kernel):
                yield Finding("", 0, Severity.WARNING, warning)
        except HostError as error:
            yield Finding("", 0, Severity.NOTE, str(error))
