"""The hosts of a fleet: their names, and reports copied from one that a real agent made."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import Any, Final

from oslo_config import cfg

from cyborg.agent.service import Agent
from cyborg.cmd.startup import load_options
from cyborg.drivers.machines import direct_machine
from cyborg.objects.reports import HeartbeatReply, HostReport, Report
from cyborg.rpc import calls
from cyborg.rpc.local import Bus
from cyborg.rpc.server import Server
from cyborg.sim.host import SimulatedHost
from cyborg.tests.drivers import nvidia_cards
from cyborg.tests.support import ai_server
from cyborg.tests.support.site import NVIDIA, config_text, gpu

HOSTS_IN_A_RACK: Final = 10
# Multiplying by it gives each rack its own first eight digits for its UUIDs, scattered as random ones are.
SCATTER: Final = 2654435761
_MODEL, _BOOT = "model-host", "model-boot"


@dataclass(frozen=True, slots=True)
class Shape:
    devices: int = 8
    functions: int = 1
    owner: str = "cyborg"


class Dense(Enum):
    # With NVSwitches, and a pool each of GPUs, NICs and disks.
    LINKED = auto()
    ELASTIC = auto()


def rack_name(rack: int) -> str:
    return f"rack{rack:05}"


def host_name(number: int) -> str:
    rack, place = divmod(number, HOSTS_IN_A_RACK)
    return f"{rack_name(rack)}-n{place}"


def card_address(number: int) -> str:
    return f"0000:{number + 1:02x}:00.0"


def agent_uuid(number: int) -> str:
    rack, place = divmod(number, HOSTS_IN_A_RACK)
    return f"{rack * SCATTER % 2**32:08x}-0000-4000-8000-{place:012}"


def scan(directory: Path, shape: Shape, interval: int) -> str:
    """The report of a real agent on a simulated host, with each handle copied `functions` times, as JSON."""
    hardware = SimulatedHost(directory)
    for number in range(shape.devices):
        hardware.plug(gpu(card_address(number)))
    report = _first_report(
        directory, interval, "pci_driver", {"pci": {"device_spec": {**NVIDIA, "owner": shape.owner}}}
    )
    for device in report.hardware.devices:
        (deployable,) = device.deployables
        (handle,) = deployable.handles
        for number in range(1, shape.functions):
            copy = handle.obj_clone()
            copy.key = f"vf{number}"
            deployable.handles.append(copy)
    return json.dumps(report.plain())


def scan_dense(directory: Path, kind: Dense, name: str, interval: int) -> str:
    """The same of a server with eight H100s. Its serial numbers are made from `name`."""
    hardware = SimulatedHost(directory)
    if kind is Dense.LINKED:
        ai_server.build(hardware, name)
        return json.dumps(_first_report(directory, interval, ai_server.DRIVERS, ai_server.options()).plain())
    for number in range(8):
        address, serial = card_address(number), f"{name.encode().hex()}{number:02x}"
        hardware.plug(nvidia_cards.card("H100-80GB", address=address, serial=serial))
        # Its first report has no slices otherwise.
        nvidia_cards.tamper(hardware, address, mig=True, pending_mig=True)
    spec = {"device_spec": {**NVIDIA, "elastic": "mig", "shapes": [10, 20, 40]}}
    return json.dumps(
        _first_report(directory, interval, nvidia_cards.DRIVER, {nvidia_cards.DRIVER: spec}).plain()
    )


def _first_report(directory: Path, interval: int, drivers: str, sections: Mapping[str, object]) -> HostReport:
    hardware = SimulatedHost(directory)
    options = {
        "DEFAULT": {"host": _MODEL, "state_path": directory, "periodic_interval": interval},
        "agent": {"enabled_drivers": drivers, "resource_provider_name": _MODEL},
        **sections,
    }
    (path := directory / "cyborg.conf").write_text(config_text(options))
    conf = load_options(cfg.ConfigOpts(), [f"--config-file={path}"], default_config_dirs=[])
    reports: list[HostReport] = []

    def keep(report: Report) -> HeartbeatReply:
        reports.append(report.host)
        return HeartbeatReply(report_sequence=None, targets=[])

    transport = Bus().transport(conf)
    server = Server(transport, calls.BACKGROUND, "listener")
    server.serve(calls.HEARTBEAT, lambda beat: HeartbeatReply(report_sequence=0, targets=[]))
    server.serve(calls.REPORT, keep)
    server.start()
    agent = Agent(conf, direct_machine(conf, hardware.kernel), transport)
    agent.rescan()
    agent.heartbeat()
    agent.stop()
    server.stop()
    return reports[0]


def report_of(model: str, name: str, boot_id: str) -> Any:
    """As it is sent."""
    return json.loads(_as_sent(model).replace(_MODEL, name).replace(_BOOT, boot_id))


@cache
def _as_sent(model: str) -> str:
    report = HostReport.from_plain(json.loads(model))
    report.boot_id = _BOOT
    return json.dumps(report.obj_to_primitive())
