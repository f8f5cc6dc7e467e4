"""The description of one simulated PCI function."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Card:
    address: str
    # Vendor and product, as 10de:20b5.
    ids: str
    # Class and subclass, as 0302.
    pci_class: str = "1200"
    # The host's own driver for it.
    driver: str | None = None
    serial: str | None = None
    numa_node: int = -1
    # Functions with the same name here share an IOMMU group; "none" means no IOMMU.
    iommu_group: str | None = None
    can_reset: bool = True
    boot_vga: bool = False
    # While the host's driver has it, it has a network interface or a disk of this name.
    interface: str | None = None
    disk: str | None = None
    # That interface is up with an address, or that disk is mounted.
    used_by_host: bool = False
    bind_seconds: float = 0
    bind_fails: bool = False
    reset_seconds: float = 0
    reset_fails: bool = False
