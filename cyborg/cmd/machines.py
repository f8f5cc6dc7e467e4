"""The machine that an agent manages."""

from pathlib import Path

from oslo_config import cfg

from cyborg.drivers.machines import direct_machine, machine_with_helper
from cyborg.host.kernel import Kernel
from cyborg.host.machine import Machine
from cyborg.objects.errors import ConfigError
from cyborg.privsep._client import helper_channel


def configured_machine(conf: cfg.ConfigOpts) -> Machine:
    if not conf.agent.simulated_host:
        return machine_with_helper(conf, Kernel(), helper_channel(conf))
    # An agent on real hardware has no use for the simulator.
    from cyborg.sim.host import SimulatedHost

    root = Path(conf.agent.simulated_host).resolve()
    # The simulator must never be pointed at a real sysfs.
    if not (root / "cards").is_dir():
        raise ConfigError.about("[agent] simulated_host", f"{root} is not a simulated host.")
    return direct_machine(conf, SimulatedHost(root).kernel)
