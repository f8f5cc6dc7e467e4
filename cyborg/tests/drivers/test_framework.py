"""What protects a device whichever driver has it."""

import json
import os
import subprocess
import sys

import pytest
from oslo_config import cfg

from cyborg import conf as options
from cyborg.drivers.machines import helpers_registry
from cyborg.host.errors import InUse
from cyborg.sim.host import SimulatedHost
from cyborg.tests.support.site import GPU, NVIDIA, config_text, gpu

CLAIMING_DRIVER = """
from cyborg.drivers.vendor import VendorDriver

class Picky(VendorDriver):
    name = "picky_driver"

    def claim(self, function):
        return None
"""
LOAD = """
from oslo_config import cfg
from cyborg.drivers.framework.loading import register_options
register_options(cfg.ConfigOpts(), ["picky_driver"])
"""


def test_the_helper_leaves_a_gpu_that_is_open_through_nvidias_module_without_nvidias_driver_enabled(tmp_path):
    host, path, conf = SimulatedHost(tmp_path / "host"), tmp_path / "cyborg.conf", cfg.ConfigOpts()
    host.plug(gpu(driver="nvidia"))
    information = host.kernel.proc / "driver/nvidia/gpus" / GPU / "information"
    descriptor = host.kernel.proc / "7/fd/5"
    for one in (information, descriptor):
        one.parent.mkdir(parents=True)
    information.write_text("Model: \t\t A100\nDevice Minor: \t 3\n")
    descriptor.symlink_to("/dev/nvidia3")
    path.write_text(config_text({"agent": {"enabled_drivers": "pci_driver"}, "pci": {"device_spec": NVIDIA}}))
    options.register(conf)
    conf(["--config-file", str(path)], default_config_dirs=[])
    helper, arguments = (
        helpers_registry(conf, host.kernel),
        json.dumps({"addresses": [GPU], "variant": False}),
    )

    with pytest.raises(InUse, match="a process has /dev/nvidia3 open"):
        helper.call("pci", "bind_to_vfio", arguments)
    assert host.writes(GPU) == []
    descriptor.unlink()
    helper.call("pci", "bind_to_vfio", arguments)
    assert host.driver(GPU) == "vfio-pci"


def test_a_driver_that_narrows_its_delegation_in_a_method_that_is_never_called_is_refused(tmp_path):
    (tmp_path / "picky.py").write_text(CLAIMING_DRIVER)
    metadata = tmp_path / "picky-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: picky\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[cyborg.accelerator.driver]\npicky_driver = picky:Picky\n")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    ran = subprocess.run([sys.executable, "-c", LOAD], env=environment, capture_output=True, text=True)
    assert "picky_driver has a method 'claim', which must now be 'delegation_terms'" in ran.stderr
