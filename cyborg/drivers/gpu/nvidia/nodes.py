"""The device nodes of a GPU that is on NVIDIA's kernel module, which keeps them out of sysfs."""

import re

from cyborg.host.kernel import Kernel, read


def device_nodes(kernel: Kernel, address: str) -> list[str]:
    information = read(kernel.proc / "driver/nvidia/gpus" / address / "information") or ""
    return [
        f"/dev/nvidia{minor}" for minor in re.findall(r"^Device Minor:\s+(\d+)", information, re.MULTILINE)
    ]
