"""Slips in the names of a delegation's sections and options.

oslo.config ignores what it does not know, and some drivers take all their models if nothing narrows them.
"""

from collections.abc import Callable, Collection, Iterator

from oslo_config import cfg

from cyborg.common.text import near_miss
from cyborg.conf import files

_ADDRESSES = "device_addresses"
# Wherever one of these stands, or something like it, a delegation was meant.
_DELEGATING = (
    "device_spec",
    "passthrough_whitelist",
    "exclude_list",
    "enabled_vgpu_types",
    "enabled_nic_types",
    "filter_sriov_vfs",
)
_VERY_LIKE = 0.85

Names = Collection[tuple[str, str]]


def mistakes(conf: cfg.ConfigOpts, installed: Callable[[], Names]) -> Iterator[tuple[files.Entry, str]]:
    """Call it once the enabled drivers are made. `installed` gives all drivers' options, which is slow."""
    known = files.registered(conf)
    homes = {section for section, name in known if name in _DELEGATING}
    sections = homes | {section for section, name in known if name == _ADDRESSES}
    others = {section for section, _ in known} - sections
    first: dict[tuple[str, str, str], files.Entry] = {}
    for entry in files.entries(conf):
        if entry.option is None:
            continue
        if option := known.get((entry.section, entry.option)):
            earlier = first.setdefault((entry.file, entry.section, entry.option), entry)
            if (
                entry.option in (*_DELEGATING, _ADDRESSES)
                and not option.multi
                and earlier.value != entry.value
            ):
                yield entry, f"it would replace line {earlier.line}. Give it once; a list takes commas."
        elif entry.section in sections:
            if (entry.section, entry.option) not in installed():
                yield entry, _no_such_option(entry, known)
        elif meant := near_miss(entry.option, _DELEGATING, _VERY_LIKE):
            if (entry.section, entry.option) not in (everyones := installed()):
                yield entry, _misplaced(entry, meant, {*known, *everyones})
        elif entry.section not in others:
            close = near_miss(entry.section, homes, _VERY_LIKE)
            if close and (entry.section, entry.option) not in installed():
                yield entry, f"no driver reads this; did you mean [{close}]?"


def _no_such_option(entry: files.Entry, known: Names) -> str:
    own = sorted(name for section, name in known if section == entry.section)
    close = near_miss(str(entry.option), own)
    return "there is no such option" + (
        f"; did you mean {close}?" if close else f"; it has {', '.join(own)}."
    )


def _misplaced(entry: files.Entry, meant: str, known: Names) -> str:
    homes = sorted(section for section, name in known if name == meant)
    if entry.section in homes:
        return _no_such_option(entry, known)
    if close := near_miss(entry.section, homes):
        return f"no driver reads this; did you mean [{close}] {meant}?"
    return f"no driver reads this; {meant} belongs in {', '.join(f'[{one}]' for one in homes)}."
