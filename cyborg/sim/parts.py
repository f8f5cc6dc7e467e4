"""How a kind of hardware or software joins the simulator: by a module in cyborg.sim.hardware."""

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import msgspec

from cyborg.host.tools import Ran

if TYPE_CHECKING:
    from cyborg.sim.cards import Card
    from cyborg.sim.tree import Tree

# A stand-in for a program. It takes the arguments after the program's name.
Tool = Callable[["Tree", Sequence[str]], Ran]
# Each gives a stand-in for a vendor's Python module.
LIBRARIES: dict[str, Callable[["Tree"], Any]] = {}
TOOLS: dict[str, Tool] = {}


class _Described(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Its fields are its description in a rack file, under `key`. What changes is kept in files."""

    key: ClassVar[str]

    @classmethod
    def kinds(cls) -> dict[str, type[Self]]:
        load()
        return {kind.key: kind for kind in cls.__subclasses__()}


class Inside(_Described, frozen=True):
    """What a PCI card is beyond the bus. Its hooks run after the simulator's own work."""

    def plugged(self, tree: "Tree", card: "Card") -> None:
        """Before any driver has it."""

    def attached(self, tree: "Tree", card: "Card", driver: str) -> None: ...

    def detached(self, tree: "Tree", card: "Card") -> None:
        """Also when it had no driver."""

    def was_reset(self, tree: "Tree", card: "Card") -> None: ...

    def rebooted(self, tree: "Tree", card: "Card") -> None:
        """Between `detached` and `attached`."""

    def vf(self, card: "Card", plain: "Card", index: int) -> "Card":
        return plain

    def write(self, tree: "Tree", card: "Card", attribute: Path, content: bytes) -> bool:
        """To a file below the card, before the simulator's own work. True if that is all; or OSError."""
        return False

    def ioctl(self, tree: "Tree", card: "Card", node: Path, request: int, argument: bytes) -> bool:
        """False if the node is not its own."""
        return False


class Software(_Described, frozen=True):
    """Something of a host that is no card, such as a volume group."""

    def install(self, tree: "Tree") -> None:
        """What is there already keeps its state."""

    def start(self, tree: "Tree") -> Callable[[], None] | None:
        """Run its daemon, if it has one, until the result is called."""
        return None

    def rebooted(self, tree: "Tree") -> None: ...


@cache
def load() -> None:
    package = importlib.import_module("cyborg.sim.hardware")
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
