"""Reading policy files as people save them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml
from cachetools import TTLCache
from oslo_config import cfg
from oslo_policy import policy

from cyborg.common import text
from cyborg.objects.errors import quoted

_SEARCH_INTERVAL = 1


@dataclass(frozen=True, slots=True)
class Rule:
    file: str
    line: int
    name: str
    # Or in the old form, a list of lists.
    check: object


class Enforcer(policy.Enforcer):
    """The library's own reads only the locale's encoding, and lets everybody pass a blank rule."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self.rules_by_file: dict[str, list[Rule]] = {}
        self._modified: dict[str, int | None] = {}
        # Each request would search every configuration directory for the files that are not there.
        self._absent = TTLCache[str, bool](math.inf, _SEARCH_INTERVAL)

    def _get_policy_path(self, path: str) -> str:
        if path not in self._absent:
            if found := self.conf.find_file(path):
                return found
            self._absent[path] = True
        raise cfg.ConfigFilesNotFoundError([path])

    def _load_policy_file(self, path: str, force_reload: bool, overwrite: bool = True) -> bool:
        try:
            modified = Path(path).stat().st_mtime_ns
        except FileNotFoundError:
            modified = None
        if self.rules and not force_reload and self._modified.get(path, 0) == modified:
            return False
        rules = [] if modified is None else _read(path)
        tidy = yaml.safe_dump({rule.name: rule.check for rule in rules})
        self.set_rules(policy.Rules.load(tidy, self.default_rule), overwrite=overwrite, use_conf=True)
        self._record_file_rules(tidy, overwrite)
        self.rules_by_file[path], self._modified[path] = rules, modified
        return True


def _read(path: str) -> list[Rule]:
    try:
        # Nodes keep their lines.
        root = yaml.compose(text.plain_spaces(text.read(Path(path))), yaml.SafeLoader)
        return list(_rules(path, root)) if root and root.value else []
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ValueError(f"{path}, {line}it is not YAML: {error.problem}.") from None
    except (ValueError, yaml.YAMLError) as error:
        raise ValueError(f"{path}, {error}.") from None
    except RecursionError:
        raise ValueError(f"{path} nests too deeply.") from None


def _rules(path: str, root: yaml.Node) -> Iterator[Rule]:
    if not isinstance(root, yaml.MappingNode):
        raise ValueError(f'line {root.start_mark.line + 1}: a rule is written as "name": "check"')
    for key, value in root.value:
        name, line = str(key.value).strip(), key.start_mark.line + 1
        if value.tag.endswith(":null"):
            # A bare ! is a tag to YAML.
            raise ValueError(f'line {line}: {quoted(name)} has no check; write "@" for all or "!" for nobody')
        yield Rule(path, line, name, _check(value))


def _check(node: yaml.Node, depth: int = 0) -> object:
    if isinstance(node, yaml.SequenceNode) and depth < 2:
        return [_check(item, depth + 1) for item in node.value]
    if not (isinstance(node, yaml.ScalarNode) and node.tag.endswith(":str")):
        raise ValueError(f"line {node.start_mark.line + 1}: a check must be a string")
    # Spaces alone let nobody pass, and an empty string everybody.
    return node.value.strip() or node.value
