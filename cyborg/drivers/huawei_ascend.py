"""Huawei's Ascend AI processors."""

from typing import ClassVar, Final

from cyborg.drivers.vendor import VendorDriver
from cyborg.host import pci

_NAMED: Final = {"d100": "ASCEND_310", "d500": "ASCEND_310P", "d801": "ASCEND_910", "d802": "ASCEND_910B"}
# Huawei's driver takes these too, and says no more about them.
_UNNAMED: Final = ("d105", "d501", "d803", "d804", "d806", "d807")
_MODELS: Final = {**_NAMED, **{product: f"ASCEND_{product.upper()}" for product in _UNNAMED}}


class AscendDriver(VendorDriver):
    name = "huawei_ascend_driver"
    device_type = "AICHIP"
    resource_class = "CUSTOM_AICHIP"
    vendor = "HUAWEI"
    models: ClassVar = {f"19e5:{product}": model for product, model in _MODELS.items()}
    delegated_by_name = ("19e5:d100",)

    def vendor_name(self, function: pci.Function) -> str:
        # As Cyborg 17 spells it.
        return "huawei"
