"""Other releases of this project, which run in this virtual environment from a directory of their own."""

import configparser
import os
import re
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import cyborg

# The last commit of the previous release. doc/upgrades.md says when it moves.
PREVIOUS_COMMIT = "52e15018d262c94a7d72cc265e5ef050abf54090"
_PACKAGE = Path(cyborg.__file__).parent


class Checkout:
    def __init__(self, directory):
        self.directory = directory

    def in_use(self):
        """Programs that are started in this context are this release's."""
        return mock.patch.dict(os.environ, PYTHONPATH=str(self.directory))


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
    return Checkout(directory), version


def later_release(directory, *, ahead):
    """This code, with every number in its table of releases raised."""
    shutil.copytree(_PACKAGE, directory / "cyborg", ignore=shutil.ignore_patterns("tests"))
    table = directory / "cyborg/objects/releases.py"
    number = re.compile(r"(Release\(\s*)(\d+)")
    table.write_text(number.sub(lambda found: f"{found[1]}{int(found[2]) + ahead}", table.read_text()))
    return Checkout(directory)
