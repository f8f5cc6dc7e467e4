"""pip installs each form of the package outside the checkout, whole and alone, and it serves a claim."""

import os

import pytest

from cyborg.objects import releases
from cyborg.tests.packaging.forms import UV, Forms, new_venv, run, sources
from cyborg.tests.support.programs import Daemon
from cyborg.tests.support.waiting import eventually

ONE_HOST = """
hosts:
  cn1:
    options:
      agent: {enabled_drivers: pci_driver}
      pci: {device_spec: [{vendor_id: 10de, allow_reset_only: true}]}
    devices:
      - {address: "0000:3b:00.0", ids: "10de:20b5", pci_class: "0302", driver: nouveau}
"""
CLAIM = """
import openstack
from cyborg.client import Claims

cloud = openstack.connect(cloud="cyborg-local")
cloud.accelerator.create_device_profile(name="one-card", groups=[{"resources:CUSTOM_PCI": "1"}])
claims = Claims(cloud)
claim = claims.create("one-card")
claims.delete(claim.uuid)
print(claim.state, len(claim.attachments), len(claims.list()))
"""
LOAD_ENTRY_POINTS = """
from importlib import metadata

for entry_point in metadata.distribution("cyborg-accel").entry_points:
    # OpenStackClient brings what its commands need.
    if not entry_point.group.startswith("openstack."):
        entry_point.load()
"""


def claim(venv, directory, *rack):
    arguments = ("--simulate", *rack, "--state-dir", "state", "--port", 0, "--placement-port", 0)
    with Daemon(directory, venv / "bin/cyborg-local", *arguments) as local:
        # The first start compiles every module that it imports.
        eventually(lambda: "is ready" in local.log() or local.process.poll() is not None, timeout=600)
        assert local.process.poll() is None
        clouds = str(directory / "state/clouds.yaml")
        said = run(venv / "bin/python", "-c", CLAIM, cwd=directory, OS_CLIENT_CONFIG_FILE=clouds)
        assert said == "Bound 1 0\n"
        local.stop()
    assert "Traceback" not in (directory / "state/cyborg.log").read_text()


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("version", "names", "fetcher"),
    [
        ("3.11", "sdist+git", "uv"),
        ("3.13", "wheel", "uv"),
        pytest.param("3.11", "wheel", "pip", marks=pytest.mark.periodic),
        pytest.param("3.13", "git+sdist", "pip", marks=pytest.mark.periodic),
    ],
)
def test_each_form_installs_all_of_the_package_and_serves_a_claim(
    version, names, fetcher, tmp_path, monkeypatch
):
    """The first form runs the default rack. `fetcher` installs its dependencies, which takes pip a minute."""
    for name in ("PYTHONDONTWRITEBYTECODE", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)
    venv = new_venv(os.environ[f"CYBORG_PYTHON_{version.replace('.', '_')}"], tmp_path)
    wanted = {name for name in sources("cyborg") if not name.startswith("cyborg/tests/")}
    (tmp_path / "rack.yaml").write_text(ONE_HOST)

    for number, form in enumerate(names.split("+")):
        directory = tmp_path / form
        directory.mkdir()
        requirement = f"cyborg-accel[local] @ {getattr(Forms(directory), form)()}"
        if number == 0 and fetcher == "uv":
            run(UV, "pip", "install", "--python", venv, requirement, cwd=directory)
        run(UV, "pip", "uninstall", "--python", venv, "cyborg-accel", cwd=directory)
        run(venv / "bin/pip", "install", "--no-compile", requirement, cwd=directory)
        (details,) = venv.glob(f"lib/*/site-packages/cyborg_accel-{releases.CURRENT.number}.*.dist-info")
        assert (details / "INSTALLER").read_text() == "pip\n"
        installed = {line.partition(",")[0] for line in (details / "RECORD").read_text().splitlines()}
        assert {name for name in installed if not name.startswith((details.name, "../"))} == wanted, form
        assert (venv / "etc/cyborg/api-paste.ini").is_file()
        if number == 0:
            run(venv / "bin/python", "-c", LOAD_ENTRY_POINTS, cwd=directory)
        claim(venv, directory, *([tmp_path / "rack.yaml"] if number else []))
