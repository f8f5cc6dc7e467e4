"""Rules in the policy files that do not do what they seem to."""

import re
from collections.abc import Collection, Iterator

from oslo_config import cfg
from oslo_policy import policy

from cyborg.api.auth import policy_files
from cyborg.api.auth.policy_files import Rule
from cyborg.api.policy import list_rules
from cyborg.common.text import near_miss
from cyborg.manage.config_check.findings import Finding, Severity
from cyborg.objects.errors import quoted

_REFERENCE = re.compile(r"\brule:([^\s()'\"]+)")


def findings(conf: cfg.ConfigOpts) -> Iterator[Finding]:
    """For files that the API would load."""
    rules = policy_files.rules(policy_files.find(conf))
    ours = {rule.name for rule in list_rules()}
    defined = ours | {rule.name for rule in rules}
    used = ours.union(*(_REFERENCE.findall(str(rule.check)) for rule in rules))
    last = {(rule.file, rule.name): rule for rule in rules}
    for rule in rules:
        problems = list(_problems_of_check(str(rule.check), defined))
        if rule.name not in used:
            problems.append(f"there is no such rule, so it has no effect{_hint(rule.name, ours)}")
        if (winner := last[rule.file, rule.name]) is not rule:
            problems.append(f"line {winner.line} replaces it.")
        yield from (_finding(rule, problem) for problem in problems)


def _problems_of_check(check: str, defined: Collection[str]) -> Iterator[str]:
    # The library turns what it cannot parse into "!".
    if not check.startswith("[") and str(policy.RuleDefault("", check).check).count("!") > check.count("!"):
        yield f"{quoted(check)} cannot be understood, and lets nobody pass. A check is like role:admin."
    for name in _REFERENCE.findall(check):
        if name not in defined:
            yield f"rule:{name} is not defined, so the rule 'default' stands in for it{_hint(name, defined)}"


def _hint(name: str, known: Collection[str]) -> str:
    return f"; did you mean {close}?" if (close := near_miss(name, known)) else "."


def _finding(rule: Rule, problem: str) -> Finding:
    return Finding(rule.file, rule.line, Severity.WARNING, f"{quoted(rule.name)}: {problem}")
