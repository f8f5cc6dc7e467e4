"""The options, and the keys of a device_spec, that say how a GPU is divided and cleaned."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Final

from oslo_config import cfg

from cyborg import conf as options
from cyborg.drivers.support import device_spec
from cyborg.drivers.support.device_spec import DeviceSpec
from cyborg.host.pci import Address
from cyborg.objects.errors import ConfigError, quoted

GPU_DEVICES: Final = (
    cfg.ListOpt(
        "enabled_vgpu_types",
        default=[],
        help="vGPU types, such as nvidia-230. Each needs a section [vgpu_<type>], whose option "
        "device_addresses lists the GPUs, or the virtual functions, that serve it.",
    ),
    cfg.BoolOpt(
        "filter_sriov_vfs", default=False, help="Never report a virtual function as a device of its own."
    ),
)
ADMIN_TOOLS: Final = cfg.StrOpt(
    "admin_tools",
    default="/opt/gpu-admin-tools/nvidia_gpu_tools.py",
    regex="^/",
    help="The absolute path of the program of NVIDIA's gpu-admin-tools. If it is there, it is run as root "
    "to scrub whole GPUs and to put their modes back.",
)
_ADDRESSES = cfg.ListOpt("device_addresses", default=[], help="The GPUs that serve this vGPU type.")
_MAX_SHAPES = 32


class Elastic(StrEnum):
    MIG = auto()
    MIG_VGPU = auto()
    VGPU = auto()


class Fabric(StrEnum):
    """Who manages the NVSwitches of a GPU's board."""

    SHARED = auto()
    WHOLE = auto()
    EXTERNAL = auto()


@dataclass(frozen=True, slots=True)
class SlicingPlan:
    """How a GPU is divided: into vGPUs of one type, or elastically into slices of one kind."""

    vgpu_type: str | None = None
    elastic: Elastic | None = None
    shapes: tuple[int, ...] = ()
    vgpu_series: str | None = None


@dataclass(frozen=True, slots=True)
class WholeTerms:
    """How a GPU that is passed through whole is cleaned. A mode that is None stays as at its last bind."""

    ecc: bool | None = None
    confidential: str | None = None
    clean_on_host_driver: bool = True
    allow_reset_only: bool = False


def plan_of(spec: DeviceSpec) -> SlicingPlan | None:
    """None for a GPU that is passed through whole."""
    given = {key: value for key, value in spec.extras.items() if key in _SLICING_KEYS}
    return SlicingPlan(**given) if given else None


def whole_terms_of(spec: DeviceSpec) -> WholeTerms:
    return WholeTerms(**{key: value for key, value in spec.extras.items() if key in _WHOLE_KEYS})


def may_go_whole(spec: DeviceSpec) -> bool:
    """Whether an elastic GPU is also offered whole."""
    return bool(spec.extras.get("whole"))


def fabric_of(spec: DeviceSpec) -> Fabric | None:
    return spec.extras.get("fabric")


def check(spec: DeviceSpec, option: str) -> None:
    plan, fabric = plan_of(spec) or SlicingPlan(), fabric_of(spec)
    whole_key = next((key for key in spec.extras if key in _WHOLE_KEYS), None)
    mistakes = {
        "'num_vfs' does not apply: NVIDIA's driver decides the number of VFs": spec.num_vfs is not None,
        "an entry has 'vgpu_type' or 'elastic', not both": plan.vgpu_type and plan.elastic,
        "'shapes' needs 'elastic'": plan.shapes and not plan.elastic,
        "'vgpu_series' needs 'elastic' to be vgpu or mig_vgpu": plan.vgpu_series
        and plan.elastic in (None, Elastic.MIG),
        "an elastic GPU offers its memory, so it takes no 'resource_class'": plan.elastic
        and spec.resource_class,
        "an elastic GPU offers its own memory, so it takes no 'pool'": plan.elastic and spec.pool,
        "'whole' needs 'elastic'": "whole" in spec.extras and not plan.elastic,
        f"'{whole_key}' is for a GPU that is passed through whole": whole_key
        and plan_of(spec)
        and not may_go_whole(spec),
        "a whole board is sold from one provider, so it needs a 'pool'": fabric is Fabric.WHOLE
        and not spec.pool,
        "the GPUs of a whole board cannot be sliced": fabric is Fabric.WHOLE and plan_of(spec),
        "on a shared fabric a GPU has one vGPU, so give a 'vgpu_type' in place of 'elastic'": (
            fabric is Fabric.SHARED and plan.elastic is Elastic.VGPU
        ),
    }
    if mistake := next((text for text, is_made in mistakes.items() if is_made), None):
        raise ConfigError.about(option, f"{mistake}.")


def listed_types(conf: cfg.ConfigOpts) -> dict[Address, str]:
    """The vGPU type of each address that [gpu_devices] and its [vgpu_*] sections name."""
    types: dict[Address, str] = {}
    for name in dict.fromkeys(filter(None, conf.gpu_devices.enabled_vgpu_types)):
        try:
            section = f"vgpu_{_vgpu_type(name)}"
        except ValueError as error:
            raise ConfigError.about("[gpu_devices] enabled_vgpu_types", f"{quoted(name)} {error}.") from None
        conf.register_opt(_ADDRESSES, group=section)
        options.check(conf, [section])
        option = f"[{section}] device_addresses"
        if not (addresses := device_spec.parse_addresses(conf[section].device_addresses, option)):
            raise ConfigError.about(
                option, f"it is empty, though [gpu_devices] enabled_vgpu_types names {name}."
            )
        for address in sorted(addresses):
            if types.setdefault(address, name) != name:
                raise ConfigError.about(
                    option, f"{address} is also in [vgpu_{types[address]}]; it has one type."
                )
    return types


def _vgpu_type(value: object) -> str:
    if not re.fullmatch("[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name := device_spec.text(value)):
        raise ValueError("must be a vGPU type such as nvidia-230")
    return name


def _shapes(value: object) -> tuple[int, ...]:
    if not (isinstance(value, list) and 0 < len(value) <= _MAX_SHAPES):
        raise ValueError(f"must be an array of 1 to {_MAX_SHAPES} sizes in GB, such as [10, 20, 40]")
    return tuple(sorted({device_spec.count(size, least=1) for size in value}))


_SLICING_KEYS: Mapping[str, device_spec.Parser] = {
    "vgpu_type": _vgpu_type,
    "elastic": lambda value: Elastic(device_spec.one_of(*Elastic)(value)),
    "shapes": _shapes,
    "vgpu_series": lambda value: device_spec.one_of("q", "c", "b", "a")(value).upper(),
}
_WHOLE_KEYS: Mapping[str, device_spec.Parser] = {
    "ecc": device_spec.boolean,
    "confidential": device_spec.one_of("off", "on", "devtools", "ppcie"),
    "clean_on_host_driver": device_spec.boolean,
    "allow_reset_only": device_spec.boolean,
}
SPEC_KEYS: Final[Mapping[str, device_spec.Parser]] = {
    **_SLICING_KEYS,
    **_WHOLE_KEYS,
    "whole": device_spec.boolean,
    "fabric": lambda value: Fabric(device_spec.one_of(*Fabric)(value)),
}
