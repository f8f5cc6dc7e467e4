"""What `cyborg-manage check-config` has to say."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto

from oslo_config import cfg

from cyborg.conf import files


class Severity(StrEnum):
    # A service would refuse to start.
    ERROR = auto()
    # It would start, and not do what the line seems to say.
    WARNING = auto()
    NOTE = auto()


@dataclass(frozen=True, slots=True, order=True)
class Finding:
    # Empty if no line causes it, as when an option is missing.
    file: str
    line: int
    severity: Severity
    message: str

    def __str__(self) -> str:
        where = f"{self.file}, line {self.line}: " if self.file else ""
        return f"{where}{self.severity}: {self.message}"


def as_text(conf: cfg.ConfigOpts, findings: Sequence[Finding]) -> str:
    counts = [
        f"{severity}s: {sum(finding.severity is severity for finding in findings)}" for severity in Severity
    ]
    read = ", ".join(dict.fromkeys(entry.file for entry in files.entries(conf))) or "no options"
    return "\n".join([*map(str, findings), f"Read {read}. {', '.join(counts).capitalize()}."])


def exit_code(findings: Sequence[Finding]) -> int:
    severities = {finding.severity for finding in findings}
    return 1 if Severity.ERROR in severities else 3 if Severity.WARNING in severities else 0
