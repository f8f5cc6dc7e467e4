"""What can be told of a GPU by its ids. A model that is not here works too, with only the vendor's trait."""

from typing import Final

from cyborg.host.kernel import Kernel, read
from cyborg.host.pci import Function

_PRODUCTS = {
    "P100": "15f7 15f8",
    "V100": "1db1 1db4 1db6",
    "T4": "1eb8",
    "A100": "20b0 20f1 20b2 20b3 20b5",
    "A800": "20bd 20f3 20f5",
    "A30": "20b7",
    "A40": "2235",
    "A10": "2236",
    "A16": "25b6",
    "H100": "2330 2331 2321 2339",
    "H800": "2322 2324",
    "H20": "2329",
    "H200": "2335 233b",
    "GH200": "2342 2345 2348",
    "L4": "27b8",
    "L20": "26ba",
    "L40": "26b5",
    "L40S": "26b9",
    "B200": "2901",
    "GB200": "2941",
    "B300": "3182",
    "RTX_PRO_6000": "2bb5",
}
VENDOR_ID: Final = "10de"
MODELS: Final = {
    f"{VENDOR_ID}:{one}": name for name, products in _PRODUCTS.items() for one in products.split()
}
# A guest reaches the memory of a Grace GPU only through this driver.
GRACE_VFIO_VARIANT: Final = "nvgrace_gpu_vfio_pci"
# VGA, 3D and other display controllers. An NVSwitch is none of them.
_GPU_CLASSES = (0x0300, 0x0302, 0x0380)
_SWITCH_CLASS = 0x0680
_FIRST_TURING_ID, _FIRST_HOPPER_ID = 0x1E00, 0x2300
# SXM modules whose board may have NVSwitches. Those of Blackwell always do, but not on the PCI bus.
_BLACKWELL_MODULES = ("2901", "2909", "3182")
BOARD_MODULES: Final = (
    *("1db8", "20b0", "20b2", "20b3", "20bd", "20f3"),
    *("2324", "2328", "2329", "232c", "2330", "2335", "2336", "2337", "2338", "2339"),
    *_BLACKWELL_MODULES,
)
# The A2 is one of the A16's four chips, so only its subsystem's id differs.
_A2 = (f"{VENDOR_ID}:25b6", "0x157e")


def is_gpu(function: Function) -> bool:
    return function.vendor_id == VENDOR_ID and function.device_class in _GPU_CLASSES


def is_switch(function: Function) -> bool:
    return function.vendor_id == VENDOR_ID and function.device_class == _SWITCH_CLASS


def is_board_module(gpu: Function) -> bool:
    """As opposed to a PCIe card. An unknown model may be one, unless it has a display's class."""
    may_be = gpu.ids not in MODELS and gpu.device_class == _GPU_CLASSES[1]
    return is_gpu(gpu) and (gpu.product_id in BOARD_MODULES or may_be)


def has_hidden_switches(gpu: Function) -> bool:
    return gpu.product_id in _BLACKWELL_MODULES


def loses_links_at_a_reset(gpu: Function) -> bool:
    return int(gpu.product_id, 16) < _FIRST_HOPPER_ID


def is_a2(gpu: Function) -> bool:
    return (gpu.ids, read(gpu.path / "subsystem_device")) == _A2


def is_before_turing(gpu: Function) -> bool:
    return int(gpu.product_id, 16) < _FIRST_TURING_ID


def why_reset_is_not_enough(kernel: Kernel, function: Function) -> str | None:
    """For a driver that has no other way to clean a card."""
    if not is_gpu(function) or function.parent_address():
        return None
    return (
        "a reset neither scrubs the memory of an NVIDIA GPU nor puts back the modes that a tenant stores on "
        "it. Delegate it to nvidia_gpu_driver"
    )
