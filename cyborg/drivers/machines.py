"""Putting a `Machine` together, for either side of the line that cyborg.host.privileged describes."""

from functools import cache

from oslo_config import cfg

from cyborg.drivers.fpga import recognition as fpga_recognition
from cyborg.drivers.framework.delegation import Rules
from cyborg.drivers.framework.guard import RulesGuard
from cyborg.drivers.framework.loading import load_drivers
from cyborg.drivers.gpu import amd
from cyborg.drivers.gpu.nvidia import models as nvidia_models
from cyborg.drivers.gpu.nvidia.fabric import baseboard as nvidia_baseboard
from cyborg.drivers.gpu.nvidia.software import host_driver as nvidia_module
from cyborg.drivers.gpu.nvidia.software import nodes as nvidia_nodes
from cyborg.drivers.nic import ports as nic_ports
from cyborg.host.kernel import Kernel
from cyborg.host.machine import Machine
from cyborg.host.privileged.channel import Channel, Registry

# These apply whichever drivers are enabled: pci_driver too may be given a card that is on NVIDIA's module.
_DEVICE_NODE_HOOKS = (nvidia_nodes.device_nodes,)
_MODULE_USE_HOOKS = (nvidia_nodes.modeset_use,)
_RESET_OBJECTIONS = (
    nvidia_models.why_reset_is_not_enough,
    amd.why_reset_is_not_enough,
    fpga_recognition.why_reset_is_not_enough,
    nic_ports.why_reset_is_not_enough,
)


def machine_with_helper(conf: cfg.ConfigOpts, kernel: Kernel, channel: Channel) -> Machine:
    """For the agent, whose privileged actions run in the helper."""
    return _assemble(conf, kernel, channel)[0]


def helpers_registry(conf: cfg.ConfigOpts, kernel: Kernel) -> Registry:
    """For the helper: the actions of every enabled driver."""
    machine, guard = _assemble(conf, kernel, None)
    # This makes the drivers, each of which registers its actions. So no call has to load anything.
    guard.rules()
    return machine.registry


def direct_machine(conf: cfg.ConfigOpts, kernel: Kernel) -> Machine:
    """For a process that may write to this kernel itself, and so is both sides at once."""
    return _assemble(conf, kernel, None)[0]


def _assemble(conf: cfg.ConfigOpts, kernel: Kernel, channel: Channel | None) -> tuple[Machine, RulesGuard]:
    kernel.device_node_hooks = _DEVICE_NODE_HOOKS
    kernel.module_use_hooks = _MODULE_USE_HOOKS
    kernel.vendor_drivers = {nvidia_models.VENDOR_ID: nvidia_module.DRIVER}
    kernel.required_vfio_variants = {nvidia_models.VENDOR_ID: nvidia_models.GRACE_VFIO_VARIANT}
    # The guard needs the drivers, which need the machine, which needs the guard.
    guard = RulesGuard(kernel, cache(lambda: Rules(conf, kernel, load_drivers(conf, machine))))
    unbind_guards = {nvidia_module.DRIVER: nvidia_module.HostDriver(kernel)}
    machine: Machine = Machine(kernel, guard, channel, unbind_guards)
    machine.reset_objections = _RESET_OBJECTIONS
    machine.fabric_objections = (nvidia_baseboard.why_fabric_is_needed,)
    return machine, guard
