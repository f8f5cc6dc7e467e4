"""What GPUs have in common that are passed through whole or as plain VFs."""

from collections.abc import Mapping
from typing import Final

from cyborg.drivers.base import Delegation, PreparedHandle
from cyborg.drivers.vendor import VendorDriver
from cyborg.objects.reports import DeviceIdentity, DeviceReport

# Not PGPU, which promises a whole card, and not VGPU, for which Nova makes an mdev of its own.
_VF_CLASS: Final = "CUSTOM_GPU_VF"


class GpuDriver(VendorDriver):
    device_type = "GPU"
    resource_class = "PGPU"

    def describe(
        self, delegation: Delegation, identity: DeviceIdentity, prepared: Mapping[str, PreparedHandle]
    ) -> DeviceReport:
        report = super().describe(delegation, identity, prepared)
        if delegation.terms.stays_on_host or delegation.function.parent_address():
            report.deployables[0].resource_class = delegation.terms.spec.resource_class or _VF_CLASS
        return report
