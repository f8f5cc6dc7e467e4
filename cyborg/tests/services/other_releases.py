"""Other releases of this project, which run in this virtual environment from a directory of their own."""

import configparser
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import cyborg
from cyborg.tests.support import programs

# The last commit of the previous release. doc/contributor/compatibility.md says when it moves.
PREVIOUS_COMMIT = "9feb36c38139091da35aacae31d07ec44a71cf6b"
_PACKAGE = Path(cyborg.__file__).parent


class Checkout:
    def __init__(self, directory, scripts=programs.BIN):
        self.directory = directory
        self._scripts = scripts

    @contextmanager
    def in_use(self):
        """Programs that are started in this context are this release's."""
        with (
            mock.patch.dict(os.environ, PYTHONPATH=str(self.directory)),
            mock.patch.object(programs, "BIN", self._scripts),
        ):
            yield


def _write_scripts(directory, entry_points):
    """This release's scripts may start from other modules."""
    directory.mkdir()
    for name, module, function in re.findall(r"(\S+) = (\S+):(\S+)", entry_points):
        (directory / name).write_text(f"#!{sys.executable}\nfrom {module} import {function}\n{function}()\n")
        (directory / name).chmod(0o755)
    return directory


def previous_release(directory):
    """The checkout, and its version."""
    paths = ["setup.cfg", "cyborg", ":(exclude)cyborg/tests"]
    archive = subprocess.run(
        ["git", "archive", PREVIOUS_COMMIT, *paths], cwd=_PACKAGE.parent, capture_output=True
    )
    assert archive.returncode == 0, (
        f"This test runs commit {PREVIOUS_COMMIT}, which this copy of the project lacks. Use a full clone, "
        f"or run 'git fetch --unshallow'. git said: {archive.stderr.decode()}"
    )
    # tarfile's extraction filters came after Debian 12's Python.
    directory.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=directory, check=True)
    setup = configparser.ConfigParser()
    setup.read(directory / "setup.cfg")
    version = setup["metadata"]["version"]
    # It hides the installed package's version and entry points.
    metadata = directory / f"cyborg_accel-{version}.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: cyborg-accel\nVersion: {version}\n")
    groups = (f"[{group}]{lines}\n" for group, lines in setup["entry_points"].items())
    (metadata / "entry_points.txt").write_text("".join(groups))
    scripts = _write_scripts(directory / "bin", setup["entry_points"]["console_scripts"])
    return Checkout(directory, scripts), version


def disturbances(host, address):
    """What was written to a function, but for the `power/control` with which each agent keeps it awake."""
    return [one for one in host.writes(address) if one != "control"]


def later_release(directory, *, ahead):
    """This code, with every number in its table of releases raised."""
    shutil.copytree(_PACKAGE, directory / "cyborg", ignore=shutil.ignore_patterns("tests"))
    table = directory / "cyborg/objects/releases.py"
    number = re.compile(r"(Release\(\s*)(\d+)")
    table.write_text(number.sub(lambda found: f"{found[1]}{int(found[2]) + ahead}", table.read_text()))
    return Checkout(directory)
