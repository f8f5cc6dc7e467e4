"""What `devlink` says of a PF. Many drivers answer only some of this, and the program may be missing."""

from dataclasses import dataclass
from typing import Any

from cyborg.common.serialisation import Malformed, from_json
from cyborg.host.errors import DeviceUnavailable
from cyborg.host.kernel import Kernel
from cyborg.host.pci import Function

_TIMEOUT = 10


@dataclass(frozen=True, slots=True)
class PortState:
    is_switchdev: bool
    failed_reporters: list[str]


def port_state(kernel: Kernel, port: Function) -> PortState:
    # One device's reporters can be asked for only one by one, in all but the newest versions.
    health = _ask(kernel, "health", "show").get("health", {})
    own = (
        reporter
        for handle, reporters in health.items()
        if handle.split("/")[:2] == ["pci", str(port.address)]
        for reporter in reporters
    )
    failed = sorted({one.get("reporter", "unnamed") for one in own if one.get("state") == "error"})
    return PortState(is_switchdev(kernel, port), failed)


def is_switchdev(kernel: Kernel, port: Function) -> bool:
    handle = f"pci/{port.address}"
    answer = _ask(kernel, "dev", "eswitch", "show", handle)
    return bool(answer.get("dev", {}).get(handle, {}).get("mode") == "switchdev")


def running_package(kernel: Kernel, port: Function) -> str | None:
    """An E810's DDP package, as its name and version."""
    handle = f"pci/{port.address}"
    info = _ask(kernel, "dev", "info", handle).get("info", {}).get(handle, {})
    running = info.get("versions", {}).get("running", {})
    return f"{running.get('fw.app.name', '')} {running['fw.app']}" if "fw.app" in running else None


def _ask(kernel: Kernel, *question: str) -> dict[str, Any]:
    try:
        ran = kernel.run(["devlink", "-j", *question], _TIMEOUT)
        return {} if ran.status else from_json(ran.stdout, dict[str, Any])
    except (DeviceUnavailable, Malformed):
        return {}
