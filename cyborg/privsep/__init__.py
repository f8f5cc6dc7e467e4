"""The privileged helper's context. sudoers files name `cyborg.privsep.sys_admin_pctxt`, so it is public."""

from oslo_config import cfg
from oslo_privsep import capabilities, priv_context

from cyborg.common import memory
from cyborg.conf import files

if "privsep_sock_path" in cfg.CONF:
    # This is the helper, which has read the files with oslo's parser. It must see what the agent sees.
    files.use_our_parser()
    if not cfg.CONF.reload_config_files():
        raise SystemExit("The privileged helper cannot read its configuration.")
    memory.use_one_arena()

sys_admin_pctxt = priv_context.PrivContext(
    "cyborg.privsep",
    cfg_section="cyborg_sys_admin",
    pypath=f"{__name__}.sys_admin_pctxt",
    # SYS_PTRACE shows what other users' processes have open.
    capabilities=[capabilities.CAP_DAC_OVERRIDE, capabilities.CAP_SYS_ADMIN, capabilities.CAP_SYS_PTRACE],
)
# A call can hang on its device, and must not keep the others waiting.
cfg.CONF.set_default("thread_pool_size", 64, group=sys_admin_pctxt.cfg_section)
