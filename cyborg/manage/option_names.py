"""Lines of cyborg.conf that no service reads."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from importlib.metadata import entry_points
from typing import Any

from keystoneauth1 import loading
from oslo_config import cfg

from cyborg.common.text import near_miss
from cyborg.conf import files
from cyborg.manage.findings import Finding, Severity

_LIBRARIES = ("oslo.", "cotyledon", "keystonemiddleware.auth_token", "cyborg")
# Files that were written for Cyborg 17 often have these. None stands for a whole section.
_LEFT_OVER = {
    ("conductor", "automated_clean"),
    ("oslo_policy", "enforce_scope"),
    ("keystone", None),
    ("service_catalog", None),
}
_LISTS_OF_SECTIONS = "[gpu_devices] enabled_vgpu_types or [nic_devices] enabled_nic_types"

_Known = Mapping[tuple[str, str], "cfg.Opt[Any]"]


def register_the_rest(conf: cfg.ConfigOpts, helper_section: str) -> None:
    """Libraries register their options only when they need them."""
    known = files.registered(conf)
    for point in entry_points(group="oslo.config.opts"):
        for group, options in point.load()() if point.name.startswith(_LIBRARIES) else ():
            section = getattr(group, "name", group) or "DEFAULT"
            section = helper_section if section == "privsep" else section
            for option in options:
                if (files.fold(section), option.dest) not in known:
                    conf.register_opt(option, None if section == "DEFAULT" else section)
                    known[files.fold(section), option.dest] = option


def findings(conf: cfg.ConfigOpts, idle: Collection[tuple[str, str]]) -> Iterator[Finding]:
    """`idle` are the options of drivers that are not enabled."""
    known, entries = files.registered(conf), files.entries(conf)
    sections = {section for section, _ in known}
    last = {(one.file, one.section, one.option): one for one in entries}
    for entry in entries:
        option = known.get((entry.section, entry.option or ""))
        if (entry.section, entry.option) in _LEFT_OVER:
            verdict = Severity.NOTE, "Cyborg 17's files have it, and it has no effect here."
        elif (entry.section, None) in _LEFT_OVER:
            continue
        elif entry.section not in sections:
            if entry.option is not None:
                continue
            verdict = Severity.WARNING, _unknown_section(entry.section, sections, entries)
        elif entry.option is None:
            continue
        elif option is None:
            verdict = Severity.WARNING, _unknown_option(entry.section, entry.option, known)
        elif (option.help or "").startswith("Has no effect"):
            verdict = Severity.NOTE, "it is Cyborg 17's, and has no effect here."
        elif re.search(r"\s[#;]", entry.value):
            verdict = Severity.WARNING, "a # or ; after a value is part of it. Give a comment its own line."
        elif (entry.section, option.dest) in idle:
            verdict = Severity.WARNING, "no driver in [agent] enabled_drivers reads it."
        elif (
            not option.multi
            and (winner := last[entry.file, entry.section, entry.option]).value != entry.value
        ):
            verdict = Severity.WARNING, f"line {winner.line} replaces it."
        else:
            continue
        yield Finding(entry.file, entry.line, verdict[0], f"{entry.name}: {verdict[1]}")


def _unknown_section(section: str, sections: Collection[str], entries: Collection[files.Entry]) -> str:
    if any((one.section, one.option) == (section, "device_addresses") for one in entries):
        return f"it is ignored, since no enabled driver finds it in {_LISTS_OF_SECTIONS}."
    close = near_miss(section, sections)
    return "there is no such section, so it is ignored" + (f"; did you mean [{close}]?" if close else ".")


def _unknown_option(section: str, option: str, known: _Known) -> str:
    own = [name for home, name in known if home == section]
    if "auth_type" in own and option in {
        one.dest for one in loading.get_auth_plugin_conf_options("password")
    }:
        return "it is ignored, unless this section has an auth_type that takes it, and no auth_section."
    homes = sorted(f"[{home}]" for home, name in known if name == option)
    close = near_miss(option, own, 0.9 if homes else 0.75)
    hint = f"; did you mean {close}?" if close else f"; it belongs in {' or '.join(homes)}." if homes else "."
    return f"there is no such option, so it is ignored{hint}"
