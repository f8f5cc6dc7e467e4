"""The CPU time of encoding and decoding messages: python -m benchmarks.messages"""

import json
import time
import timeit
from collections.abc import Callable
from functools import partial

from cyborg.objects.base import Message
from cyborg.objects.commands import Bind, Caller, PatchRequests
from cyborg.objects.names import new_uuid
from cyborg.objects.reports import (
    Capability,
    DeployableReport,
    DeviceIdentity,
    DeviceReport,
    HandleReport,
    Hardware,
    Heartbeat,
    HostReport,
)

_DEVICES, _HANDLES = 64, 8


def _device(bus: int) -> DeviceReport:
    address = {"domain": "0000", "bus": f"{bus:02x}", "device": "00"}
    handles = [
        HandleReport(key=f"vf{number}", type="PCI", info={**address, "function": str(number)})
        for number in range(_HANDLES)
    ]
    deployable = DeployableReport(
        key="vfs",
        name=f"cn1_{bus}",
        driver_name="PCI",
        resource_class="CUSTOM_PCI",
        traits=["CUSTOM_PCI_NVIDIA", "CUSTOM_PCI_PRODUCT_ID_20B5"],
        handles=handles,
    )
    return DeviceReport(
        identity=DeviceIdentity(address=f"0000:{bus:02x}:00.0", ids="10de:20b5"),
        driver="pci_driver",
        type="PCI",
        vendor="10de",
        model="20b5",
        std_board_info=json.dumps(address),
        vendor_board_info="{}",
        capabilities=[Capability.RESET, Capability.CLEAN],
        deployables=[deployable],
    )


def _report() -> Message:
    devices = [_device(bus) for bus in range(_DEVICES)]
    return HostReport(
        provider_names=["cn1"],
        standalone=False,
        version="19.0.0",
        boot_id=new_uuid(),
        heartbeat_interval=60,
        hardware=Hardware(devices=devices, unreadable={}, failed_drivers={}, bystanders={}),
    )


def _bind(uuid: str = new_uuid()) -> Message:
    bind = Bind(
        request_uuid=uuid,
        hostname="cn1",
        provider_uuid=uuid,
        instance_uuid=uuid,
        project_id=uuid,
        settings={},
    )
    caller = Caller(project_id=uuid, user_id=uuid, asked_at=0)
    return PatchRequests(
        caller=caller, binds=[bind], unbinds=[], additive=False, caller_reads_managed=False, images=[]
    )


def _heartbeat(uuid: str = new_uuid()) -> Message:
    return Heartbeat(agent_uuid=uuid, name="cn1", digest="0" * 64)


def _microseconds(work: Callable[[], object]) -> str:
    timer = timeit.Timer(work, timer=time.process_time)
    number, _ = timer.autorange()
    return f"{min(timer.repeat(5, number)) / number * 1e6:,.1f}"


def main() -> None:
    print("| Microseconds | Build | Encode | Decode | The library's encode | The library's decode |")
    print("|---|---|---|---|---|---|")
    report = f"A report of {_DEVICES} devices with {_HANDLES} handles each"
    for name, build in {"A heartbeat": _heartbeat, "A bind": _bind, report: _report}.items():
        message = build()
        wire = json.loads(json.dumps(message.encode()))
        ours: tuple[Callable[[], object], ...] = (build, message.encode, partial(type(message).decode, wire))
        generic: tuple[Callable[[], object], ...] = (
            message.obj_to_primitive,
            partial(Message.obj_from_primitive, wire),
        )
        print(f"| {name} | {' | '.join(map(_microseconds, (*ours, *generic)))} |")


if __name__ == "__main__":
    main()
