"""Names for people, from the system's pci.ids. Nothing is ever matched by them."""

import re
from functools import cache
from pathlib import Path

from cyborg.host.pci import Function

_FILES = ("/usr/share/hwdata/pci.ids", "/usr/share/misc/pci.ids", "/usr/share/pci.ids")
_CLASSES = {
    0x01: "Storage controller",
    0x02: "Network controller",
    0x03: "Display controller",
    0x04: "Multimedia controller",
    0x06: "Bridge",
    0x0B: "Co-processor",
    0x0C: "Serial bus controller",
    0x10: "Encryption controller",
    0x12: "Processing accelerator",
}


@cache
def _names(vendor_id: str, product_id: str) -> tuple[str, str | None]:
    """The vendor's and the product's. The file has too many entries to keep them all."""
    path = next((Path(name) for name in _FILES if Path(name).is_file()), None)
    text = path.read_bytes() if path else b""
    # A vendor's products follow it, indented and with comments between them.
    vendor = re.search(rf"^{vendor_id}  (.+)\n?((?:[\t#].*\n?)*)".encode(), text, re.MULTILINE)
    if vendor is None:
        return "", None
    product = re.search(rf"^\t{product_id}  (.+)".encode(), vendor[2], re.MULTILINE)
    return vendor[1].decode(errors="replace"), product[1].decode(errors="replace") if product else None


def known_name(function: Function) -> str | None:
    return name_of(function) if _names(function.vendor_id, function.product_id)[1] else None


def name_of(function: Function) -> str:
    vendor, product = _names(function.vendor_id, function.product_id)
    product = product or f"{_CLASSES.get(function.device_class >> 8, 'Device')} {function.ids}"
    return f"{vendor} {product}".strip()
