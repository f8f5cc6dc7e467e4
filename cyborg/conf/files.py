"""Reading cyborg.conf as people save it, and remembering on which line each option stands."""

from __future__ import annotations

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from oslo_config import cfg, iniparser

from cyborg.common import text
from cyborg.objects.errors import quoted

_StockParser = cfg.ConfigParser
_ENTRIES = "cyborg_entries"
_BEING_READ: ContextVar[list[Entry]] = ContextVar("entries")
_STANDS_ALONE = re.compile(r"[#;]|\[\s*[\w.-]+\s*\]$|[\w.-]+\s*=")
_NAMES_AN_OPTION = re.compile(r"\[([^\]]+)\] '?(\w+)")


@dataclass(frozen=True, slots=True)
class Entry:
    file: str
    line: int
    # In lower case, but for DEFAULT, as oslo.config compares them.
    section: str
    # None for the section's header.
    option: str | None
    value: str = ""

    @property
    def where(self) -> str:
        return f"{self.file}, line {self.line}"

    @property
    def name(self) -> str:
        name = f"[{self.section}] {self.option}" if self.option else f"[{self.section}]"
        return name if name.isprintable() and len(name) < 80 else quoted(name)


def use_our_parser() -> None:
    """oslo.config finds its parser by this name, and offers no other way to choose one."""
    cfg.ConfigParser = _Parser  # type: ignore[misc]


def entries(conf: cfg.ConfigOpts) -> Sequence[Entry]:
    """In the order in which they were read."""
    return getattr(conf._namespace, _ENTRIES, ())


def fold(section: str) -> str:
    return section if section == "DEFAULT" else section.lower()


def sources(conf: cfg.ConfigOpts, message: str) -> list[Entry]:
    """The lines that a message which starts with `[section] option` is about."""
    if not (named := _NAMES_AN_OPTION.match(message)):
        return []
    section, option = fold(named[1]), named[2]
    known = registered(conf).get((section, option))
    own = [one for one in entries(conf) if (one.section, one.option) in _names(section, option, known)]
    if known and not known.multi:
        return own[-1:]
    return [one for one in own if quoted(one.value) in message][:1] or own


def located(conf: cfg.ConfigOpts, message: str) -> str:
    places = "; ".join(one.where for one in sources(conf, message))
    return f"{message} ({places})" if places and places not in message else message


def registered(conf: cfg.ConfigOpts) -> dict[tuple[str, str], cfg.Opt[Any]]:
    """By section and name, former names included."""
    found = {}
    for info, group in conf._all_opt_infos():
        option = info["opt"]
        found.update(dict.fromkeys(_names(group.name if group else "DEFAULT", option.dest, option), option))
    return found


def stock_parser_fails(conf: cfg.ConfigOpts) -> bool:
    try:
        for name in {one.file for one in entries(conf)}:
            _StockParser(name, {}).parse()
    except (iniparser.ParseError, UnicodeError):
        return True
    return False


def _names(section: str, name: str, option: cfg.Opt[Any] | None) -> set[tuple[str, str]]:
    former = option.deprecated_opts if option else ()
    return {(fold(section), name), *((fold(one.group or section), one.name or name) for one in former)}


class _Parser(_StockParser):
    _option_line = 0

    @classmethod
    def _parse_file(cls, config_file: str, namespace: Any) -> None:
        _BEING_READ.set(read := vars(namespace).setdefault(_ENTRIES, []))
        super()._parse_file(config_file, namespace)
        # The library would blame the command line, which has these options too.
        switches = {
            one.dest: one for one, _ in namespace._conf._all_cli_opts() if isinstance(one, cfg.BoolOpt)
        }
        for entry in read:
            if entry.section == "DEFAULT" and entry.option in switches and "$" not in entry.value:
                try:
                    switches[entry.option].type(entry.value)
                except ValueError as error:
                    raise cfg.Error(f"{entry.name}: {error} ({entry.where})") from None

    def parse(self) -> None:  # type: ignore[override]
        try:
            content = text.read(Path(self.filename))
        except ValueError as error:
            raise cfg.Error(f"{self.filename}, {error}.") from None
        iniparser.BaseParser.parse(self, _without_stray_spaces(io.StringIO(content, newline=None)))

    def new_section(self, section: str) -> None:
        super().new_section(section := section.strip())
        _BEING_READ.get().append(Entry(self.filename, self.lineno, fold(section), None))

    def _split_key_value(self, line: str) -> tuple[str, list[str]]:
        self._option_line = self.lineno
        if not self.section:
            self.parse_exc("Section must be started before assignment", self.lineno)
        return super()._split_key_value(line)

    def assignment(self, key: str, value: list[str]) -> None:
        super().assignment(key, value)
        entry = Entry(self.filename, self._option_line, fold(str(self.section)), key, "\n".join(value))
        _BEING_READ.get().append(entry)

    def parse_exc(self, msg: str, lineno: int, line: str | None = None) -> NoReturn:  # type: ignore[override]
        # The library's message would quote the line, which may hold a password.
        raise cfg.Error(f"{self.filename}, line {lineno}: {msg}.")


def _without_stray_spaces(lines: Iterable[str]) -> Iterator[str]:
    """oslo.config takes every indented line for more of the last value, even one like `name = value`."""
    last = ""
    for line in lines:
        # Files that were joined have their byte order marks in the middle.
        line = line.lstrip("\ufeff")
        bare = line.strip()
        is_more = line[:1].isspace() and last and (not _STANDS_ALONE.match(bare) or _is_item(last, bare))
        yield f" {bare}" if is_more else bare
        last = bare if is_more or not bare.startswith(("[", "#", ";")) else ""


def _is_item(last: str, bare: str) -> bool:
    """As in a default_log_levels of several lines."""
    return re.fullmatch(r"([\w.]+=\w+,? *)+", bare) is not None and (
        last.endswith(",") or (last.endswith("=") and bare.endswith(","))
    )
