"""Lines that oslo.config reads without complaint, but not as a person would.

An option that it loses in this way can widen a delegation or weaken a policy, so every program refuses them.
"""

import re
from collections.abc import Iterator

from oslo_config import cfg

from cyborg.conf import files, known
from cyborg.objects.errors import ConfigError

_COMMENT_OR_HEADER = re.compile(r"[#;]|\[\s*[^\W\d][\w.-]*\s*\]$")
_ASSIGNMENT = re.compile(r"([\w.-]+)\s*[=:]")
_SETTING = re.compile(r"[\w.-]+\s*=")
# As in default_log_levels.
_LIST_ITEM = re.compile(r"[\w.-]+=\S")


def check(conf: cfg.ConfigOpts) -> None:
    """Call it once the program's options are registered."""
    registered = known.registered(conf)
    for entry in files.entries(conf):
        name = entry.section if entry.option is None else entry.option
        if not name.isprintable() or name != name.strip():
            raise ConfigError(
                f"{entry.where}: {entry.name} has a space or an invisible character in its name, such as a "
                "no-break space or a byte order mark, so it would be ignored. Type the name again."
            )
        for line in _swallowed_lines(entry, registered):
            raise ConfigError(f"{entry.file}, line {line}: {swallowed_by(entry)}")


def swallowed_by(entry: files.Entry) -> str:
    return f"it is indented, so it would be part of the value of {entry.name}. Remove the space at its start."


def _swallowed_lines(entry: files.Entry, registered: set[known.Name]) -> Iterator[int]:
    may_have_items = entry.value.startswith("\n") or _LIST_ITEM.match(entry.value)
    for number, line in entry.continuations():
        assignment = _ASSIGNMENT.match(line)
        if (
            _COMMENT_OR_HEADER.match(line)
            or (assignment and (entry.section, assignment[1]) in registered)
            or (_SETTING.match(line) and not (may_have_items and _LIST_ITEM.match(line)))
        ):
            yield number
