"""What is in an FPGA. It is kept apart from the card's other state, which a reload wipes."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from cyborg.common.serialisation import Malformed, from_json, to_json
from cyborg.host.kernel import read
from cyborg.sim.files import put
from cyborg.sim.tree import Tree

# For the keys of both vendors' cards in a rack file.
Uuid = Annotated[str, Field(pattern=r"^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$")]
Seconds = Annotated[float, Field(ge=0, le=86400)]
_POLL = 0.02


@dataclass(frozen=True)
class Design:
    """The payload of our own images starts with this, as a line of JSON."""

    function: str
    # The interface id that a flash image gives its card, if not the usual one.
    interface: str | None = None
    # The ids of a PCI function that it adds to an N3000.
    brings: str | None = None
    # The card rejects it part of the way through.
    broken: bool = False

    def payload(self, size: int) -> bytes:
        return f"{to_json(self)}\n".encode().ljust(size, b"\xff")

    @classmethod
    def of(cls, payload: bytes) -> "Design":
        try:
            return from_json(payload.partition(b"\n")[0], cls)
        except Malformed:
            return cls("", broken=True)


class Chip:
    def __init__(self, tree: Tree, address: str) -> None:
        self.directory: Path = tree.root / "fpgas" / address
        self.flash = self.directory / "flash"
        # While it exists, loading and flashing stop half way.
        self.pause = self.directory / "pause"

    def design(self) -> Design | None:
        text = read(self.directory / "design")
        return Design.of(text.encode()) if text else None

    def run(self, design: Design | None) -> None:
        put(self.directory / "design", to_json(design) if design else "")

    def record(self, event: str) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        with (self.directory / "history").open("a") as history:
            history.write(f"{event}\n")

    def history(self) -> list[str]:
        """Of load, flash, reload and reset."""
        return (read(self.directory / "history") or "").split()

    def take(self, seconds: float) -> None:
        time.sleep(seconds)
        while self.pause.exists():
            time.sleep(_POLL)
