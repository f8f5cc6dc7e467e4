"""Which VFIO driver a function needs, and where its group is opened."""

import re
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Final

from cyborg.host.binding import check_loaded
from cyborg.host.errors import DeviceUnavailable
from cyborg.host.kernel import Kernel, is_there, names_in, paths_matching, read_if_there
from cyborg.host.pci import Function

GENERIC_DRIVER: Final = "vfio-pci"
_ALIAS = re.compile(r"^alias (vfio_pci:\S+) (\S+)$", re.MULTILINE)


def group_node(kernel: Kernel, iommu_group: str | None) -> Path:
    return kernel.dev / "vfio" / str(iommu_group)


def device_nodes(device: Path) -> list[str]:
    """A function's or an mdev's own nodes, with iommufd. Opening one does not yet make its group busy."""
    return [f"/dev/vfio/devices/{one.parent.name}" for one in paths_matching(device, "vfio-dev/*/dev")]


def driver_for(kernel: Kernel, function: Function, *, variant: bool) -> str:
    """The loaded driver's name: vfio-pci, or with `variant` the vendor's own if the kernel has one."""
    module = _variant_module(kernel, function) if variant else None
    registered = names_in(kernel.sys / "module" / module / "drivers") if module else []
    driver = next(
        (name.removeprefix("pci:") for name in registered if name.startswith("pci:")),
        module or GENERIC_DRIVER,
    )
    check_loaded(kernel, driver)
    return driver


def needs_variant(kernel: Kernel, function: Function) -> bool:
    """Most variants only add migration, and DPDK takes none, so a variant is used only on demand."""
    required = kernel.required_vfio_variants.get(function.vendor_id)
    return required is not None and _variant_module(kernel, function) == required


def missing_variant(kernel: Kernel, function: Function) -> str | None:
    """Why a function that needs a variant cannot have it."""
    try:
        if needs_variant(kernel, function):
            driver_for(kernel, function, variant=True)
    except DeviceUnavailable:
        module = kernel.required_vfio_variants[function.vendor_id]
        return f"it needs the {module} driver; run 'modprobe {module}'"
    return None


def _variant_module(kernel: Kernel, function: Function) -> str | None:
    release = read_if_there(kernel.proc / "sys/kernel/osrelease") or ""
    path = kernel.path("/lib/modules") / release / "modules.alias"
    aliases = _aliases(path, path.stat().st_mtime_ns, path.stat().st_size) if is_there(path) else []
    wanted = f"vfio_{read_if_there(function.path / 'modalias')}"
    matches = [
        (pattern.count("*"), module)
        for pattern, module in aliases
        if module != "vfio_pci" and fnmatchcase(wanted, pattern)
    ]
    return str(min(matches)[1]) if matches else None


@lru_cache(maxsize=1)
def _aliases(path: Path, changed_at: int, size: int) -> list[tuple[str, str]]:
    """The file has megabytes, so it is read again only when it has changed."""
    return _ALIAS.findall(read_if_there(path) or "")
