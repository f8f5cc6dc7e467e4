"""Acme's compression cards: whole, or as VFs."""

from typing import ClassVar

from cyborg.drivers.vendor import VendorDriver


class AcmeDriver(VendorDriver):
    # The name of its entry point, and of its section in cyborg.conf.
    name = "acme_driver"
    device_type = "ZIP"
    resource_class = "CUSTOM_ZIP"
    vendor = "ACME"
    # By the PF's vendor and product ids, in lower case.
    models: ClassVar = {"ac3e:0100": "Z100", "ac3e:0200": "Z200"}
