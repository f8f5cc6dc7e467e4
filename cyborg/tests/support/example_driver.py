"""The driver of the manual's page on writing one."""

import os
import shutil
import tomllib
from pathlib import Path

EXAMPLE = Path(__file__).parents[3] / "doc/contributor/example-driver"


def install(tmp_path, monkeypatch):
    """For the processes that the test starts, as pip would leave it. Building it would need the network."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    ((group, entries),) = project["entry-points"].items()
    ((name, target),) = entries.items()
    info = tmp_path / "site/cyborg_acme-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    (info / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
    shutil.copy(EXAMPLE / "acme_driver.py", info.parent)
    monkeypatch.setenv("PYTHONPATH", str(info.parent), prepend=os.pathsep)
