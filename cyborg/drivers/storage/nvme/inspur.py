"""Inspur's NVMe disks, under the names that Cyborg 17 gave them."""

from oslo_config import cfg

from cyborg.drivers.base import Delegation, DelegationTerms
from cyborg.drivers.storage.nvme.driver import NvmeDriver
from cyborg.drivers.support.device_spec import DeviceSpec, refuse_empty
from cyborg.host import pci
from cyborg.host.machine import Machine

_VENDOR_ID = "1bd4"


class InspurNvmeDriver(NvmeDriver):
    """Without a device_spec it takes every Inspur disk."""

    name = section = "inspur_nvme_ssd_driver"
    device_type = "SSD"
    resource_class = "CUSTOM_SSD"

    def __init__(self, conf: cfg.ConfigOpts, machine: Machine) -> None:
        super().__init__(conf, machine)
        refuse_empty(conf[self.section].device_spec, self.specs, self.option)

    def delegation_terms(self, function: pci.Function) -> DelegationTerms | None:
        if function.vendor_id != _VENDOR_ID:
            return None
        if self.specs:
            return super().delegation_terms(function)
        reason = f"[agent] enabled_drivers names {self.name}, which takes Inspur's disks."
        return self.disk_terms(function, DeviceSpec(), reason)

    def vendor_name(self, function: pci.Function) -> str:
        return "INSPUR"

    def traits(self, delegation: Delegation) -> list[str]:
        return ["CUSTOM_SSD_INSPUR", f"CUSTOM_SSD_PRODUCT_ID_{delegation.function.product_id.upper()}"]

    def class_of(self, function: pci.Function) -> str:
        return self.resource_class
