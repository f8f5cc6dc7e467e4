"""The drivers' conformance suite, which the default tier runs on the simulator, on the real kernel."""

import shlex
import sys
from xml.etree import ElementTree

from cyborg.tests.kernel.inside import rig
from cyborg.tests.kernel.lab.image import PROJECT

SUITE = "cyborg/tests/conformance"


def test_the_drivers_conform_on_a_real_kernel(guest):
    guest.load_pci_sim()
    # The outer conftest.py and pytest's other plugins would take the guest a minute to import.
    guest.shell(
        f"cd {shlex.quote(str(PROJECT))}; PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 "
        f"CYBORG_TEST_RIG={rig.__name__}:KernelRig {shlex.quote(sys.executable)} -m pytest -p pytest_timeout "
        f"-v --tb=short --confcutdir {SUITE} --junitxml /run/lab/suite.xml {SUITE} >/run/lab/suite.log 2>&1 "
        "|| { cat /run/lab/suite.log; false; }"
    )
    assert ElementTree.parse(guest.directory / "suite.xml").find("testsuite").get("skipped") == "0"
    assert f"pci {rig.DOMAIN}:01:00.0" in guest.shell("dmesg")
