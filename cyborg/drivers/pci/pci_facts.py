"""What the drivers of PCI functions all report alike."""

import json
from typing import Any

from cyborg.host.pci import Function


def address_info(function: Function) -> dict[str, str]:
    return dict(zip(("domain", "bus", "device", "function"), function.address.padded(), strict=True))


def board_fields(function: Function) -> dict[str, Any]:
    """Fields of a DeviceReport."""
    board = {"product_id": function.product_id, "controller": None, "address": str(function.address)}
    return {
        "vendor": function.vendor_id,
        "model": function.product_id,
        "std_board_info": json.dumps(board),
        "vendor_board_info": "miss_vb_info",
    }
