"""What keeps the privileged helper small. Its size is in the benchmarks."""

import subprocess
import sys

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


def run(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)


def test_the_helper_loads_no_http_client_and_no_database_library():
    loaded = {*run(HELPER).stdout.split()}
    assert "cyborg.drivers.framework.guard" in loaded
    assert not loaded & {"requests", "keystoneauth1", "openstack", "sqlalchemy"}
