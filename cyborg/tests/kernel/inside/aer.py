"""PCIe errors, through the kernel's aer_inject. Only QEMU's cards have AER."""

import struct
from pathlib import Path

from cyborg.tests.kernel.inside.server import shell

_MALFORMED_TLP = 1 << 18


def inject_fatal_error(address):
    domain, bus, slot, function = (int(part, 16) for part in address.replace(".", ":").split(":"))
    shell("modprobe aer_inject")
    error = struct.pack("BBB7I", bus, slot, function, _MALFORMED_TLP, 0, 0, 0, 0, 0, domain)
    Path("/dev/aer_inject").write_bytes(error)
