"""The privileged helper's context. sudoers files name `cyborg.privsep.sys_admin_pctxt`, so it is public."""

from oslo_config import cfg
from oslo_privsep import capabilities

from cyborg.common.concurrency import use_threading_backend
from cyborg.conf import HELPER_SECTION
from cyborg.privsep._context import HelperContext

use_threading_backend()

sys_admin_pctxt = HelperContext(
    "cyborg.privsep",
    cfg_section=HELPER_SECTION,
    pypath=f"{__name__}.sys_admin_pctxt",
    # SYS_PTRACE shows what other users' processes have open.
    capabilities=[capabilities.CAP_DAC_OVERRIDE, capabilities.CAP_SYS_ADMIN, capabilities.CAP_SYS_PTRACE],
)
# A call can hang on its device, and must not keep the others waiting.
cfg.CONF.set_default("thread_pool_size", 64, group=HELPER_SECTION)
