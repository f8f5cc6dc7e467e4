"""The parts of a rack file that a kind of hardware or software defines for itself."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

from pydantic import BeforeValidator

from cyborg.common.serialisation import closed


def _check_boolean(value: object) -> object:
    if str(value).lower() not in ("true", "false", "1", "0"):
        raise ValueError("it must be true or false")
    return value


# A rack file is read as text, in which pydantic would take words such as "on" and "n" for booleans.
Boolean = Annotated[bool, BeforeValidator(_check_boolean)]
NULLABLE = BeforeValidator(lambda value: None if str(value).lower() == "null" else value)


@closed
@dataclass(frozen=True)
class Description:
    """Its fields are what a rack file gives under `key`. What changes while it runs is kept in files."""

    key: ClassVar[str]

    @classmethod
    def kinds(cls) -> dict[str, type[Self]]:
        """The subclasses that a rack file can name, by their keys."""
        found: dict[str, type[Self]] = {}
        for kind in cls.__subclasses__():
            found |= {kind.key: kind} if hasattr(kind, "key") else kind.kinds()
        return found
