"""The names in traits. A model that is not here works too, and has only the vendor's trait."""

from typing import Final

_PRODUCTS = {
    "P100": "15f7 15f8",
    "V100": "1db1 1db4 1db6",
    "T4": "1eb8",
    "A100": "20b0 20f1 20b2 20b5",
    "A30": "20b7",
    "A40": "2235",
    "A10": "2236",
    # The A2 is one of the A16's four chips, and has the same id.
    "A16": "25b6",
    "H100": "2330 2331 2321",
    "H200": "2335",
    "L4": "27b8",
    "L40": "26b5",
    "L40S": "26b9",
    "B200": "2901",
}
VENDOR_ID: Final = "10de"
MODELS: Final = {
    f"{VENDOR_ID}:{one}": name for name, products in _PRODUCTS.items() for one in products.split()
}
