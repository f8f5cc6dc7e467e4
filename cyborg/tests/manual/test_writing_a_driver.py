import os
import re
import shutil
import tomllib

import pytest

from cyborg.tests.manual.reader import ROOT, Reader, blocks
from cyborg.tests.support import programs
from cyborg.tests.support.local import ANY_PORTS, Local

PAGE = "doc/contributor/writing-a-driver.md"
EXAMPLE = ROOT / "doc/contributor/example-driver"


@pytest.fixture
def installed(tmp_path, monkeypatch):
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


def test_the_page_shows_the_files_as_they_are_and_the_driver_is_short():
    for language, name in {"python": "acme_driver.py", "toml": "pyproject.toml", "yaml": "rack.yaml"}.items():
        assert blocks(PAGE, language) == [(EXAMPLE / name).read_text()]
    assert (EXAMPLE / "acme_driver.py").read_text().count("\n") < 60


@pytest.mark.slow
@pytest.mark.usefixtures("installed")
def test_the_conformance_suite_finds_the_driver_and_tries_it_whole_and_as_vfs(tmp_path):
    suite = ROOT / "cyborg/tests/conformance"
    result = programs.run(tmp_path, "pytest", "-v", f"--basetemp={tmp_path}/suite", suite, "-k", "acme")
    assert result.returncode == 0, result.stdout
    samples = re.findall(r"\[(\w+)\] PASSED", result.stdout)
    assert samples.count("acme") == samples.count("acme_vfs") >= 3


@pytest.mark.slow
@pytest.mark.usefixtures("installed")
def test_the_drivers_vf_is_claimed(tmp_path, monkeypatch):
    with Local(tmp_path, "--simulate", EXAMPLE / "rack.yaml", *ANY_PORTS) as local:
        local.read_greeting()
        Reader(local, tmp_path, monkeypatch).follow(PAGE)
        assert [one["experimental"] for one in local.api.devices()] == [True]
