from dataclasses import dataclass

from cyborg.host.control import Control
from cyborg.host.kernel import Kernel


@dataclass(frozen=True, slots=True)
class Machine:
    """All that a driver can reach of its host."""

    kernel: Kernel
    control: Control
