"""Refusing a policy file that oslo.policy would read differently than it looks.

It lets everybody pass a rule whose check is blank or no string. It takes a name with a stray character for
another rule, so the intended one keeps its default. And it takes some unreadable files for empty ones.
"""

import codecs
import locale
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import yaml
from oslo_config import cfg

from cyborg.common import text
from cyborg.objects.errors import quoted

# For each file, what changes whenever the file does.
Files = Mapping[Path, tuple[int, ...]]
_CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb"


@dataclass(frozen=True, slots=True)
class Rule:
    file: str
    line: int
    name: str
    # Or in the old form, a list of lists.
    check: object


def find(conf: cfg.ConfigOpts) -> Files:
    """The files that oslo.policy reads, in its order."""
    paths = _search(conf, conf.oslo_policy.policy_file)
    for directory in (found for name in conf.oslo_policy.policy_dirs for found in _search(conf, name)):
        visible = (path for path in directory.iterdir() if not path.name.startswith("."))
        paths += sorted(path for path in visible if not path.is_dir())
    stats = {path: path.stat() for path in paths}
    return {path: (one.st_ino, one.st_size, one.st_mtime_ns, one.st_ctime_ns) for path, one in stats.items()}


def _search(conf: cfg.ConfigOpts, name: str) -> list[Path]:
    """The path of that name, if there is one."""
    if found := conf.find_file(name):
        return [Path(found)]
    # oslo.config also finds nothing behind a broken link, or in a directory that this user may not enter.
    for directory in (*map(Path, conf.config_dirs), *(Path(file).parent for file in conf.config_file)):
        with suppress(FileNotFoundError, NotADirectoryError):
            Path(directory, name).lstat()
            raise ValueError(f"{Path(directory, name)} is a link to nothing.")
    return []


def rules(files: Files) -> list[Rule]:
    """The rules as they are written. ValueError names the file, the line and the cause of a slip."""
    return [rule for path in files for rule in _read(path)]


def _read(path: Path) -> list[Rule]:
    try:
        content = text.read(path, "utf-8")
        _check_locale(content)
        # Nodes keep their lines.
        root = yaml.compose(content, yaml.SafeLoader)
        return list(_rules(str(path), root)) if root and root.value else []
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ValueError(f"{path}, {line}it is not YAML: {error.problem}.") from None
    except yaml.reader.ReaderError as error:
        number = content.count("\n", 0, error.position) + 1
        raise ValueError(f"{path}, line {number}: it has a control character; save it as UTF-8.") from None
    except ValueError as error:
        raise ValueError(f"{path}, {error}.") from None
    except RecursionError:
        raise ValueError(f"{path} nests too deeply.") from None


def _check_locale(content: str) -> None:
    """oslo.policy opens the file in the locale's encoding."""
    if (encoding := codecs.lookup(locale.getpreferredencoding(False)).name) == "utf-8":
        return
    for number, line in enumerate(content.split("\n"), 1):
        if not line.isascii():
            raise ValueError(
                f"line {number}: it is not ASCII, and would be read as {encoding}; set LANG=C.UTF-8"
            )


def _rules(path: str, root: yaml.Node) -> Iterator[Rule]:
    if not isinstance(root, yaml.MappingNode):
        raise ValueError(f'line {root.start_mark.line + 1}: a rule is written as "name": "check"')
    for key, value in root.value:
        name, line = str(key.value), key.start_mark.line + 1
        if stray := [
            one for one in name if one.isspace() or one in f"\"'{_CURLY_QUOTES}" or not one.isprintable()
        ]:
            raise ValueError(f"line {line}: the name {quoted(name)} has the stray character {stray[0]!r}")
        if value.tag.endswith(":null"):
            # A bare ! is a tag to YAML.
            raise ValueError(f'line {line}: {quoted(name)} has no check; write "@" for all or "!" for nobody')
        yield Rule(path, line, name, _check(value))


def _check(node: yaml.Node, depth: int = 0) -> object:
    if isinstance(node, yaml.SequenceNode) and depth < 2:
        return [_check(item, depth + 1) for item in node.value]
    line = node.start_mark.line + 1
    if not (isinstance(node, yaml.ScalarNode) and node.tag.endswith(":str")):
        raise ValueError(f"line {line}: a check must be a string")
    # A role's name with such a character matches nobody, so "not role:..." would match everybody.
    if stray := [
        one for one in node.value if one in _CURLY_QUOTES or not (one.isprintable() or one in "\t\n")
    ]:
        raise ValueError(f"line {line}: the check has the stray character {stray[0]!r}")
    return node.value
