"""NVMe disks, with stand-ins for nvme-cli and wipefs."""

from cyborg.sim import parts
from cyborg.sim.hardware.nvme import tools
from cyborg.sim.hardware.nvme.card import Nvme

__all__ = ["Nvme"]

parts.TOOLS.update(nvme=tools.nvme, wipefs=tools.wipefs)
