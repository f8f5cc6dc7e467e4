"""Text as people save and type it."""

import difflib
from collections.abc import Iterable
from pathlib import Path
from typing import Final

MAX_FILE_BYTES: Final = 1024 * 1024


def read(path: Path, encoding: str = "utf-8-sig") -> str:
    """ValueError if the file is too long, or names the line that is in another encoding."""
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise ValueError(f"it may have at most {MAX_FILE_BYTES} bytes")
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line, name = len(error.object[: error.end].splitlines()), error.encoding.upper()
        raise ValueError(f"line {line}: it is not {name}; save the file as {name}") from None


def plain_spaces(text: str) -> str:
    """Web pages and word processors hand out no-break spaces, which JSON and YAML take for letters."""
    return text.replace("\u00a0", " ")


def near_miss(word: str, known: Iterable[str], likeness: float = 0.75) -> str | None:
    """The known word that this is likely a slip for."""
    folded = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower()[:100], folded, n=1, cutoff=likeness)
    return folded[close[0]] if close else None
