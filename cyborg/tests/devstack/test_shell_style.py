import re
import subprocess

import pytest

from cyborg.tests.devstack.machine import BIN, PROJECT

_SHELL_HEADING = re.compile(rb"#!.*\b(ba)?sh\b|# shellcheck shell=")


def is_shell(path):
    with path.open("rb") as file:
        return path.suffix == ".sh" or _SHELL_HEADING.match(file.readline(200))


@pytest.mark.parametrize(
    "checker",
    [
        ["shellcheck", "--external-sources"],
        ["bashate", "--max-line-length=110", "--error=E006", "--ignore=E005"],
    ],
    ids=lambda checker: checker[0],
)
def test_every_shell_script_passes(checker):
    scripts = [
        str(path.relative_to(PROJECT))
        for directory in ("devstack", "tools", ".ci", "cyborg/tests/devstack")
        for path in (PROJECT / directory).rglob("*")
        if path.is_file() and is_shell(path)
    ]
    assert {"devstack/settings", "devstack/lib/cyborg", "tools/test"} <= set(scripts)
    result = subprocess.run(
        [BIN / checker[0], *checker[1:], *scripts], cwd=PROJECT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
