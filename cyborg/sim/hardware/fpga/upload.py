"""The kernel's worker that writes a flash: a process of its own, since it must outlive any agent.

It starts without site packages, so it uses only the standard library.
"""

import sys
import time
from pathlib import Path

_STEPS = 10
_PAUSE_POLL, _LONGEST_PAUSE = 0.02, 300


def write_flash(upload: Path, chip: Path, size: int, seconds: float, error: str) -> None:
    """It stops with an OSError, and leaves the flash useless, if its driver goes meanwhile."""

    def show(name: str, value: object) -> None:
        # It is missing from the directory of a driver that came back.
        (upload / ".staged").stat()
        (upload / ".draft").write_text(f"{value}\n")
        (upload / ".draft").replace(upload / name)

    show("status", "transferring")
    for step in range(1, _STEPS + 1):
        time.sleep(seconds / 2 / _STEPS)
        show("remaining_size", size - size * step // _STEPS)
    (chip / "flash").write_text("half written")
    show("status", "programming")
    time.sleep(seconds / 2)
    deadline = time.monotonic() + _LONGEST_PAUSE
    while (chip / "pause").exists() and time.monotonic() < deadline:
        time.sleep(_PAUSE_POLL)
    if not error:
        (chip / "flash").write_bytes((upload / ".staged").read_bytes())
    show("error", error)
    show("status", "idle")


if __name__ == "__main__":
    upload_path, chip_path, size_text, seconds_text, error_text = sys.argv[1:]
    write_flash(Path(upload_path), Path(chip_path), int(size_text), float(seconds_text), error_text)
