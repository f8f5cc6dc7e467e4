"""cyborg-status"""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing

from oslo_config import cfg
from oslo_upgradecheck import common_checks, upgradecheck
from oslo_upgradecheck.upgradecheck import Code, Result

from cyborg.cmd import command_line, startup
from cyborg.conf import upgrade_levels
from cyborg.db import compatibility, connections, engine, old_tables
from cyborg.db.backfills import BACKFILLS
from cyborg.db.migration import Schema
from cyborg.objects import releases
from cyborg.objects.errors import CyborgError
from cyborg.takeover import plan, reading
from cyborg.upgrade import changed_defaults, fleet

_MOST_HOSTS = 5


def _policy_file(checks: upgradecheck.UpgradeCommands) -> Result:
    try:
        return common_checks.check_policy_json(checks, cfg.CONF)
    except (OSError, UnicodeError) as error:
        return Result(Code.FAILURE, f"[oslo_policy] policy_file: {error}")


def _schema(database: engine.Database) -> Result:
    if Schema(database).is_current():
        return Result(Code.SUCCESS)
    return Result(Code.WARNING, "Run 'cyborg-dbsync upgrade' before you start this release.")


def _take_over(database: engine.Database) -> Result:
    with database.autocommit() as session:
        current, imported = old_tables.fingerprint(session), old_tables.imported_fingerprint(session)
        if current in (None, imported):
            return Result(Code.SUCCESS)
        if imported:
            return Result(Code.FAILURE, old_tables.CHANGED)
        old = reading.read(session)
    return Result(
        Code.WARNING,
        f"Cyborg 17's records are not taken over yet: devices {len(old.devices)}, "
        f"requests {len(old.requests)}. Read what 'cyborg-dbsync upgrade --dry-run' reports, then stop its "
        "services and run that without --dry-run.",
    )


def _services(database: engine.Database) -> Result:
    if Schema(database).version() is None:
        return Result(Code.SUCCESS)
    compatibility.check(database)
    others = [group for group in compatibility.groups(database) if group.release != releases.CURRENT.number]
    if stranded := [str(group) for group in others if not releases.can_run_beside(group.release)]:
        return Result(Code.WARNING, f"Too old to start again: {', '.join(stranded)}.")
    return Result(Code.SUCCESS, f"Of another release: {', '.join(map(str, others))}." if others else None)


def _data(database: engine.Database) -> Result:
    if not Schema(database).is_current():
        return Result(Code.SUCCESS, "They can be counted once the schema is current.")
    if left := [
        f"{backfill.name} ({count})" for backfill in BACKFILLS if (count := backfill.remaining(database))
    ]:
        return Result(Code.WARNING, f"Run 'cyborg-dbsync online_data_migrations' for {', '.join(left)}.")
    return Result(Code.SUCCESS)


def _levels(checks: upgradecheck.UpgradeCommands) -> Result:
    if pinned := [name for name in cfg.CONF.upgrade_levels if upgrade_levels.level(cfg.CONF, name)]:
        return Result(Code.WARNING, f"Once all is upgraded, unset [upgrade_levels] {', '.join(pinned)}.")
    return Result(Code.SUCCESS)


def _fleet(database: engine.Database) -> fleet.Fleet:
    with database.autocommit() as session:
        is_due = old_tables.fingerprint(session) and not old_tables.imported_fingerprint(session)
        old = reading.read(session) if is_due else None
    return plan.make(old, {}, database.now(), cfg.CONF).as_fleet() if old else fleet.read(database)


def _changed_defaults() -> Iterator[tuple[str, Result]]:
    """Each that concerns this cloud is a check of its own."""
    try:
        with closing(engine.Database(cfg.CONF)) as database:
            found = changed_defaults.concerns(_fleet(database), cfg.CONF, _MOST_HOSTS)
    except CyborgError as error:
        yield "Changed defaults", Result(Code.FAILURE, error.detail)
        return
    for concern in found:
        yield f"Changed default: {concern.name}", Result(Code.WARNING, f"{concern.subject} {concern.step}")
    others = len(changed_defaults.CHANGED_DEFAULTS) - len(found)
    yield "Changed defaults", Result(Code.SUCCESS, f"{others} need no step here.")


def _giving(result: Result) -> Callable[..., Result]:
    return lambda checks: result


def _on_database(check: Callable[[engine.Database], Result]) -> Callable[..., Result]:
    def run(checks: upgradecheck.UpgradeCommands) -> Result:
        try:
            with closing(engine.Database(cfg.CONF)) as database:
                return check(database)
        except CyborgError as error:
            return Result(Code.FAILURE, error.detail)

    return run


class Checks(upgradecheck.UpgradeCommands):
    """What the next step of an upgrade puts right is a warning. What would stop that step is a failure."""

    _upgrade_checks: tuple[tuple[str, Callable[..., Result]], ...] = (
        ("Policy file", _policy_file),
        ("Schema", _on_database(_schema)),
        ("Take-over of Cyborg 17", _on_database(_take_over)),
        ("Releases of the services", _on_database(_services)),
        ("Data migrations", _on_database(_data)),
        ("Upgrade levels", _levels),
    )

    def check(self) -> Code:
        found = ((name, _giving(result)) for name, result in _changed_defaults())
        self._upgrade_checks = (*Checks._upgrade_checks, *found)
        return super().check()


# Our other programs exit with 1, which here would pass for a warning.
@command_line.program(failure=Code.FAILURE)
def main() -> None:
    upgradecheck.register_cli_options(cfg.CONF, Checks())
    conf = startup.load_options(cfg.CONF, sys.argv[1:], engine.register_options)
    if conf.command.name is None or conf.command.check != "check":
        conf.print_usage(sys.stderr)
        sys.exit(Code.FAILURE)
    connections.check_is_configured(conf)
    # The library honours --json only if it parses the command itself. The checks read our own options.
    command = ["upgrade", "check", *(["--json"] if conf.command.json else [])]
    sys.exit(upgradecheck.main(cfg.ConfigOpts(), "cyborg-status", Checks(), command, default_config_files=[]))
