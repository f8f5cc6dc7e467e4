from functools import cache
from importlib import metadata

from cyborg.objects import releases


@cache
def version() -> str:
    """Other services read our release from it, so it is right even if the package was numbered otherwise."""
    installed, number = metadata.version("cyborg-accel"), releases.CURRENT.number
    return installed if releases.number_of(installed) == number else f"{number}.0.0+{installed}"
