"""The cloud and dashboard tiers run each plugin from its installed wheel. The other forms are the same."""

import sys

import pytest

from cyborg.tests.packaging.forms import ROOT, Forms, install_plugin, new_venv, sources


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    return new_venv(sys.executable, tmp_path_factory.mktemp("pip"))


def contents(files, base):
    return {one.relative_to(base): one.read_bytes() for one in files if one.is_file()}


@pytest.mark.parametrize("form", [Forms.sdist, Forms.wheel, Forms.git])
@pytest.mark.parametrize("plugin", ["nova-scheduler", "dashboard"])
def test_pip_installs_exactly_the_plugins_files(plugin, form, venv, tmp_path):
    project, package = f"plugins/{plugin}", f"cyborg_{plugin.replace('-', '_')}"
    target = install_plugin(venv, form(Forms(tmp_path, project)), tmp_path / "installed")
    wanted = contents((ROOT / name for name in sources(f"{project}/{package}")), ROOT / project)
    assert wanted
    assert contents((target / package).rglob("*"), target) == wanted
