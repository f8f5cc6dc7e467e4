"""What keeps the privileged helper small, and the commands quick. The figures are in the benchmarks."""

import subprocess
import sys

import pytest

HELPER = """
import sys
from oslo_config import cfg
from cyborg.privsep import _helper, sys_admin_pctxt
from cyborg.host.errors import HostError

cfg.CONF([], default_config_files=[])
sys_admin_pctxt.set_client_mode(False)
try:
    _helper.call("nothing", "nothing", "[]")
except HostError:
    print(*sys.modules)
"""
COMMAND = """
import sys
from cyborg.cmd.{} import main

sys.argv = {}
try:
    main()
except SystemExit:
    print(*sys.modules)
"""

# It stops short of serving, so it looks at no device.
AGENT = """
import sys
from cyborg.cmd import agent, launcher

sys.argv[1:] = {}
launcher.serve = lambda conf, *rest: print(*sys.modules, *(f"[{{section}}]" for section in conf))
agent.main()
"""


def run(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)


def test_the_helper_loads_no_http_client_and_no_database_library():
    loaded = {*run(HELPER).stdout.split()}
    assert "cyborg.drivers.framework.guard" in loaded
    assert not loaded & {"requests", "keystoneauth1", "openstack", "sqlalchemy"}


@pytest.mark.slow
@pytest.mark.parametrize(("driver", "fetches_images"), [("pci_driver", False), ("intel_fpga_driver", True)])
def test_an_agent_loads_an_http_client_only_if_it_may_fetch_images(tmp_path, driver, fetches_images):
    (file := tmp_path / "cyborg.conf").write_text(
        "[DEFAULT]\ntransport_url = fake://\n"
        f"[agent]\nenabled_drivers = {driver}\nstate_dir = {tmp_path}/state\n"
    )
    loaded = {*run(AGENT.format([f"--config-file={file}"])).stdout.split()}
    assert {"requests" in loaded, "[glance]" in loaded} == {fetches_images}
    assert not loaded & {"openstack", "cryptography", "sqlalchemy", "cyborg.sim"}


@pytest.mark.slow
def test_an_agent_that_may_fetch_images_does_not_start_with_a_bad_option_of_glance(tmp_path):
    (file := tmp_path / "cyborg.conf").write_text(
        "[DEFAULT]\ntransport_url = fake://\n[glance]\nnum_retries = three\n"
        f"[agent]\nenabled_drivers = intel_fpga_driver\nstate_dir = {tmp_path}/state\n"
    )
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        run(AGENT.format([f"--config-file={file}"]))
    assert refusal.value.stderr.startswith("error: [glance] num_retries: ")


@pytest.mark.parametrize("program", ["manage", "dbsync"])
def test_help_loads_only_the_libraries_of_options_and_logging(program):
    printed = {*run(COMMAND.format(program, [program, "--help"])).stdout.split()}
    assert {"usage:", "oslo_log"} <= printed
    assert not printed & {"requests", "sqlalchemy", "oslo_messaging", "pydantic", "cotyledon"}


def test_discover_loads_nothing_of_the_control_plane(tmp_path):
    (tmp_path / "bus/pci/devices").mkdir(parents=True)
    arguments = ["manage", "--config-file=/dev/null", "discover", f"--sysfs-root={tmp_path}"]
    printed = {*run(COMMAND.format("manage", arguments)).stdout.split()}
    assert "cyborg.manage.discovering.discovery" in printed
    assert not printed & {"sqlalchemy", "openstack", "pecan"}
