"""Slips in the names of a delegation's sections and options.

oslo.config ignores what it does not know, and some drivers take all their models if nothing narrows them.
"""

import re
from collections.abc import Callable, Iterator

from oslo_config import cfg

from cyborg import conf as options
from cyborg.common.text import near_miss
from cyborg.conf import files, slips
from cyborg.conf.known import VERY_LIKE, Declarations, KnownOptions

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
_FIRST_WORD = re.compile(r"[\w-]+")


def mistakes(
    conf: cfg.ConfigOpts, installed: Callable[[], Declarations]
) -> Iterator[tuple[files.Entry, str]]:
    """Call it once the enabled drivers are made. `installed` gives all drivers' options, which is slow."""
    known = KnownOptions(conf, options.SECTIONS.items())
    yield from _replaced(conf, known)
    yield from _swallowed(conf)
    if suspects := [entry for entry in files.entries(conf) if _may_be_a_delegation(entry, known)]:
        known = KnownOptions(conf, [*options.SECTIONS.items(), *installed()])
        for entry in suspects:
            if not known.current_name(entry.section, entry.option):
                yield (
                    entry,
                    f"there is no such option{known.hint_for_option(entry.section, entry.option or '')}",
                )


def _replaced(conf: cfg.ConfigOpts, known: KnownOptions) -> Iterator[tuple[files.Entry, str]]:
    first: dict[tuple[str, str, str], files.Entry] = {}
    for entry in files.entries(conf):
        name = known.current_name(entry.section, entry.option)
        if name and name[1] in (*_DELEGATING, _ADDRESSES) and not known.is_repeatable(name):
            earlier = first.setdefault((entry.file, *name), entry)
            if earlier.value != entry.value:
                yield entry, f"it would replace line {earlier.line}. Give it once; a list takes commas."


def _swallowed(conf: cfg.ConfigOpts) -> Iterator[tuple[files.Entry, str]]:
    """Those that cyborg.conf.slips lets pass, since they look like the items of a list."""
    for entry in files.entries(conf):
        for number, line in entry.continuations():
            word = _FIRST_WORD.match(line)
            if word and (meant := near_miss(word[0], (*_DELEGATING, _ADDRESSES), VERY_LIKE)):
                yield files.Entry(entry.file, number, entry.section, meant), slips.swallowed_by(entry)


def _may_be_a_delegation(entry: files.Entry, known: KnownOptions) -> bool:
    """Whether it is unknown, and stands where a delegation would or looks like one."""
    if entry.option is None or known.current_name(entry.section, entry.option):
        return False
    homes = known.sections_with(*_DELEGATING)
    return bool(
        entry.section in homes | known.sections_with(_ADDRESSES)
        or near_miss(entry.option, _DELEGATING, VERY_LIKE)
        or (entry.section not in known.sections and near_miss(entry.section, homes, VERY_LIKE))
    )
