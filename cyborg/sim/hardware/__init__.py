"""A module or package for each kind of simulated hardware. cyborg.sim.parts says how to add one."""

import importlib
import pkgutil
from functools import cache


@cache
def load() -> None:
    """Import them all, which registers their descriptions, tools and libraries."""
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(module.name)
