"""An sdist has what the install guide needs and the manual is built from, even if it was made without git."""

import runpy
import sys
import tarfile
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from cyborg.objects import releases
from cyborg.tests.manual.reader import blocks
from cyborg.tests.packaging.forms import Forms, run, sources


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sdist")
    with tarfile.open(urlsplit(Forms(directory).sdist()).path) as sdist:
        sdist.extractall(directory / "unpacked")
    (tree,) = (directory / "unpacked").iterdir()
    return tree


def test_it_has_the_units_and_the_manual_and_each_releases_own_notes(unpacked):
    needed = [name for directory in ("doc", "etc", "releasenotes") for name in sources(directory)]
    assert [name for name in needed if not (unpacked / name).is_file()] == []
    markdown = runpy.run_path(str(unpacked / "doc/release_notes.py"))["markdown"]
    current, earlier = markdown(unpacked / "releasenotes", releases.CURRENT.number).split("## Release 19\n")
    assert current.startswith(f"## Release {releases.CURRENT.number}\n")
    assert ("enforce_new_defaults" in current, "enforce_new_defaults" in earlier) == (True, False)
    assert ("is the first release" in current, "is the first release" in earlier) == (False, True)


@pytest.mark.periodic
@pytest.mark.timeout(1200)
def test_the_manual_is_built_from_it(unpacked):
    sphinx = Path(sys.executable).with_name("sphinx-build")
    run(sphinx, "--quiet", "--fail-on-warning", "doc", "html", cwd=unpacked)
    assert "Upgrade steps" in (unpacked / "html/install/release-notes.html").read_text()


@pytest.mark.periodic
@pytest.mark.timeout(1200)
def test_the_install_guides_first_commands_work_in_it(unpacked, tmp_path):
    *commands, making_the_user = blocks("doc/install/install.md", "sh")[0].splitlines()
    assert making_the_user.startswith("useradd ")
    uses = ["command -v openstack", "cyborg-dbsync --help", "openstack accelerator device tree --help"]
    script = "\n".join([*commands, *uses]).replace("/opt/cyborg", str(tmp_path))
    printed = run("bash", "-ec", script, cwd=unpacked)
    for expected in (f"{tmp_path}/bin/openstack\n", "online_data_migrations", "--attention"):
        assert expected in printed
