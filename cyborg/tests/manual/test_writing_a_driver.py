import re

import pytest

from cyborg.tests.manual.reader import ROOT, Reader, blocks
from cyborg.tests.support import example_driver, programs
from cyborg.tests.support.example_driver import EXAMPLE
from cyborg.tests.support.local import ANY_PORTS, Local
from cyborg.tests.support.waiting import eventually

PAGE = "doc/contributor/writing-a-driver.md"


@pytest.fixture
def installed(tmp_path, monkeypatch):
    example_driver.install(tmp_path, monkeypatch)


def test_the_page_shows_the_files_as_they_are_and_the_driver_is_short():
    for language, name in {"python": "acme_driver.py", "toml": "pyproject.toml", "yaml": "rack.yaml"}.items():
        assert blocks(PAGE, language)[0] == (EXAMPLE / name).read_text()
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
def test_its_vfs_are_claimed_from_a_pool_with_usage_and_an_alarm_is_reported(tmp_path, monkeypatch):
    (tmp_path / "site/watchful.py").write_text(blocks(PAGE, "python")[1])
    (entries,) = tmp_path.glob("site/*/entry_points.txt")
    entries.write_text(entries.read_text().replace("acme_driver:Acme", "watchful:WatchfulAcme"))
    with Local(tmp_path, "--simulate", EXAMPLE / "rack.yaml", "--state-dir", "state", *ANY_PORTS) as local:
        local.read_greeting()
        Reader(local, tmp_path, monkeypatch).follow(PAGE)
        assert [one["experimental"] for one in local.api.devices()] == [True, True]

        first, second = sorted(tmp_path.glob("state/hosts/cn1/sys/bus/pci/devices/0000:[35][be]:00.0"))
        (first / "alarm").write_text("1\n")
        (second / "alarm").mkdir()
        local.paste("openstack accelerator service rescan cn1")
        eventually(lambda: {one["health"]["status"] for one in local.api.devices()} == {"unhealthy"})
        states = local.paste("openstack accelerator device tree -c state -f value")
        assert "unhealthy: its temperature alarm is raised" in states
