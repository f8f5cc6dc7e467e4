"""The release notes as Markdown. reno's own report needs git's history and tags, which an sdist lacks."""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Final

import yaml

# reno's sections, with what an operator must do first.
_SECTIONS: Final = {
    "critical": "Critical issues",
    "upgrade": "Upgrade steps",
    "deprecations": "Deprecations",
    "security": "Security",
    "features": "New features",
    "fixes": "Fixes",
    "issues": "Known issues",
    "other": "Other changes",
}


def markdown(directory: Path, current: int) -> str:
    """`notes/` has the current release's notes, and a directory such as `19/` an earlier one's."""
    releases = {int(one.name): one for one in directory.glob("[0-9]*")} | {current: directory / "notes"}
    newest_first = sorted(releases, reverse=True)
    text = "\n\n".join(block for number in newest_first for block in _release(number, releases[number]))
    return re.sub(r"``doc/(\S+\.md)``", r"[](/\1)", text)


def _release(number: int, directory: Path) -> Iterator[str]:
    notes = [yaml.safe_load(path.read_bytes()) for path in sorted(directory.glob("*.yaml"))]
    yield f"## Release {number}"
    yield from (note["prelude"] for note in notes if "prelude" in note)
    for section, title in _SECTIONS.items():
        if items := [item for note in notes for item in note.get(section, ())]:
            yield f"### {title}"
            yield from (f"- {textwrap.indent(item, '  ').strip()}" for item in items)
