"""nova-compute, able to find the hypervisor in virt/: Nova looks for drivers only below nova.virt."""

from pathlib import Path

import nova.virt
from nova.cmd.compute import main

nova.virt.__path__.append(str(Path(__file__).with_name("virt")))
main()
