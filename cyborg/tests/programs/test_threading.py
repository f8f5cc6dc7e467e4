"""Every process of ours has oslo.service's threading backend, whatever the libraries would choose."""

import subprocess
import sys
from importlib import metadata

import pytest

SCRIPTS = metadata.distribution("cyborg-accel").entry_points.select(group="console_scripts")
# A package is imported before its modules, and so before anything that they import.
PACKAGES = sorted(
    {"cyborg.wsgi", "cyborg.privsep", *(script.module.rpartition(".")[0] for script in SCRIPTS)}
)


@pytest.mark.parametrize("package", PACKAGES)
def test_the_package_of_each_entry_point_chooses_threads(package):
    first_use = "from oslo_service import backend, service; print(backend.get_backend_type().value)"
    program = f"import {package}; {first_use}"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "threading\n"
