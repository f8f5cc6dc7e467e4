"""cyborg-agent, with its privileged helper started. On a simulated host it would never need one."""

from contextlib import suppress

from oslo_config import cfg

from cyborg.cmd import agent, machines
from cyborg.host.errors import HostError
from cyborg.host.machine import Machine
from cyborg.privsep._client import helper_channel


def _machine_and_helper(conf: cfg.ConfigOpts) -> Machine:
    # The helper loads its drivers, finds no such action, and so touches nothing.
    with suppress(HostError):
        helper_channel(conf)("nothing", "nothing", "[]")
    return machines.configured_machine(conf)


if __name__ == "__main__":
    vars(agent)["configured_machine"] = _machine_and_helper
    agent.main()
