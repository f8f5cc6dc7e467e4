"""Which options exist, and what an unknown one was meant to be."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import entry_points

from oslo_config import cfg

from cyborg.common.text import near_miss
from cyborg.conf import HELPER_SECTION
from cyborg.conf.files import fold

# A section and an option.
Name = tuple[str, str]
# As list_opts() gives them.
Declarations = Iterable[tuple[str, Sequence[cfg.Opt]]]

VERY_LIKE = 0.85
_MOST_LISTED = 8


def of_namespaces(*prefixes: str) -> Iterator[tuple[str, Sequence[cfg.Opt]]]:
    """What the installed packages declare for oslo.config's tools."""
    for entry_point in entry_points(group="oslo.config.opts"):
        if entry_point.name.startswith(prefixes):
            for group, declared in entry_point.load()():
                section = getattr(group, "name", group) or "DEFAULT"
                yield HELPER_SECTION if section == "privsep" else section, list(declared)


def registered(conf: cfg.ConfigOpts) -> set[Name]:
    return {(fold(section), option) for section, option in registered_as_written(conf)}


def registered_as_written(conf: cfg.ConfigOpts) -> Iterator[Name]:
    for name in conf:
        try:
            group = conf[name]
        except (cfg.Error, ValueError):
            # Only an option can have a bad value.
            group = None
        if isinstance(group, cfg.ConfigOpts.GroupAttr):
            yield from ((name, option) for option in group)
        else:
            yield "DEFAULT", name


class KnownOptions:
    """Those that are registered now and those that are declared, under their former names too."""

    def __init__(self, conf: cfg.ConfigOpts, declarations: Declarations) -> None:
        self._current = {name: name for name in registered(conf)}
        self._repeatable: set[Name] = set()
        for section, options in declarations:
            for option in options:
                name = fold(section), option.dest
                self._current[name] = name
                for former in option.deprecated_opts:
                    self._current.setdefault(
                        (fold(former.group or section), former.name or option.dest), name
                    )
                if option.multi:
                    self._repeatable.add(name)
        self.sections = {section for section, _ in self._current}

    def current_name(self, section: str, option: str | None) -> Name | None:
        """None if there is no such option."""
        return self._current.get((section, option or ""))

    def is_repeatable(self, name: Name) -> bool:
        # A driver without options of its own registers a device_spec, but does not declare it.
        return name in self._repeatable or name[1] == "device_spec"

    def sections_with(self, *options: str) -> set[str]:
        return {section for section, option in self._current if option in options}

    def hint_for_section(self, section: str) -> str:
        """The end of a sentence that says that it is unknown."""
        close = near_miss(section, self.sections)
        return f"; did you mean [{close}]?" if close else "."

    def hint_for_option(self, section: str, option: str) -> str:
        """The end of a sentence that says that it is unknown."""
        own = sorted(name for home, name in self._current if home == section)
        meant = near_miss(option, {name for _, name in self._current}, VERY_LIKE)
        if close := near_miss(option, own, 0.9 if meant == option else 0.75):
            return f"; did you mean {close}?"
        if meant:
            homes = sorted(self.sections_with(meant))
            if close := near_miss(section, homes):
                return f"; did you mean [{close}] {meant}?"
            return f"; {meant} belongs in {' or '.join(f'[{home}]' for home in homes)}."
        if not own:
            return self.hint_for_section(section)
        return f"; the section has {', '.join(own)}." if len(own) <= _MOST_LISTED else "."
