"""A NIC's port, and the programs that configure it."""

from cyborg.sim import parts
from cyborg.sim.hardware.nic import tools

parts.TOOLS.update(ip=tools.ip, devlink=tools.devlink, ethtool=tools.ethtool)
