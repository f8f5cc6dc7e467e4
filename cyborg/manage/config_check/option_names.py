"""Lines of cyborg.conf that no service reads."""

from collections.abc import Collection, Iterator

from keystoneauth1 import loading
from oslo_config import cfg

from cyborg.conf import files, known, opts
from cyborg.conf.known import KnownOptions, Name
from cyborg.conf.services import WITHOUT_EFFECT
from cyborg.manage.config_check.findings import Finding, Severity

# Files that were written for Cyborg 17 often have these. None stands for a whole section.
_LEFT_OVER = {
    *WITHOUT_EFFECT,
    ("conductor", "automated_clean"),
    ("oslo_policy", "enforce_scope"),
    ("keystone", None),
    ("service_catalog", None),
}
_LISTS_OF_SECTIONS = "[gpu_devices] enabled_vgpu_types or [nic_devices] enabled_nic_types"


def register_the_rest(conf: cfg.ConfigOpts) -> None:
    """Libraries register their options only when they need them."""
    registered = known.registered(conf)
    for section, options in opts.installed(conf):
        for option in options:
            if (name := (files.fold(section), option.dest)) not in registered:
                conf.register_opt(option, None if section == "DEFAULT" else section)
                registered.add(name)


def findings(conf: cfg.ConfigOpts, idle: Collection[Name]) -> Iterator[Finding]:
    """`idle` are the options of drivers that are not enabled."""
    options, entries = KnownOptions(conf, opts.installed(conf)), files.entries(conf)
    last = {(entry.file, entry.section, entry.option): entry for entry in entries}
    for entry in entries:
        if (entry.section, entry.option) in _LEFT_OVER:
            severity, message = Severity.NOTE, "Cyborg 17's files have it, and it has no effect here."
        elif (entry.section, None) in _LEFT_OVER:
            continue
        elif name := options.current_name(entry.section, entry.option):
            winner = entry if options.is_repeatable(name) else last[entry.file, entry.section, entry.option]
            severity, message = Severity.WARNING, _why_ineffective(entry, winner, is_idle=name in idle)
        else:
            severity, message = Severity.WARNING, _why_unknown(entry, options, entries)
        if message:
            yield Finding(entry.file, entry.line, severity, f"{entry.name}: {message}")


def _why_ineffective(entry: files.Entry, winner: files.Entry, *, is_idle: bool) -> str:
    if entry.has_trailing_comment:
        return files.TRAILING_COMMENT
    if is_idle:
        return "no driver in [agent] enabled_drivers reads it."
    return "" if winner.value == entry.value else f"line {winner.line} replaces it."


def _why_unknown(entry: files.Entry, options: KnownOptions, entries: Collection[files.Entry]) -> str:
    """An unknown section is reported once, at its header."""
    if entry.section in options.sections:
        return _unknown_option(entry.section, entry.option, options) if entry.option else ""
    if entry.option:
        return ""
    if any((other.section, other.option) == (entry.section, "device_addresses") for other in entries):
        return f"it is ignored, since no enabled driver finds it in {_LISTS_OF_SECTIONS}."
    return f"there is no such section, so it is ignored{options.hint_for_section(entry.section)}"


def _unknown_option(section: str, option: str, options: KnownOptions) -> str:
    of_logins = {declared.dest for declared in loading.get_auth_plugin_conf_options("password")}
    if option in of_logins and options.current_name(section, "auth_type"):
        return "it is ignored, unless this section has an auth_type that takes it, and no auth_section."
    return f"there is no such option, so it is ignored{options.hint_for_option(section, option)}"
