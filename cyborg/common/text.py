"""Text as people save and type it."""

import difflib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Final

MAX_FILE_BYTES: Final = 1024 * 1024


def decode(content: bytes) -> str:
    """UTF-8 or, as Windows saves it, UTF-16. ValueError names the line that is neither."""
    # JSON's rule suits any text that starts with a byte order mark or with ASCII.
    encoding = json.detect_encoding(content)
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        raise ValueError(f"line {line}: it is not UTF-8; save the file as UTF-8") from None


def read(path: Path) -> str:
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise ValueError(f"it may have at most {MAX_FILE_BYTES} bytes")
    return decode(content)


def plain_spaces(text: str) -> str:
    """Web pages and word processors hand out no-break spaces, which JSON and YAML take for letters."""
    return text.replace("\u00a0", " ")


def near_miss(word: str, known: Iterable[str], likeness: float = 0.75) -> str | None:
    """The known word that this is likely a slip for."""
    folded = {one.lower(): one for one in known}
    close = difflib.get_close_matches(word.lower()[:100], folded, n=1, cutoff=likeness)
    return folded[close[0]] if close else None
