"""Which of a card's fatal PCIe errors still count against it. The kernel's counter cannot be cleared."""

from collections.abc import Callable

from cyborg.agent.state.file import StateFile


class FatalErrors:
    def __init__(self, file: StateFile, boot_id: Callable[[], str]) -> None:
        self._file = file
        self._boot_id = boot_id

    def count_new(self, address: str, total: int) -> int:
        """How many of `total` came since the card was first seen in this boot, or last forgiven."""
        boot_id = self._boot_id()
        key = f"{boot_id} {address}"
        with self._file.lock:
            baselines = self._file.contents.fatal_error_baselines
            if key in baselines and total >= baselines[key]:
                return total - baselines[key]
            of_this_boot = {name: count for name, count in baselines.items() if name.startswith(boot_id)}
            self._file.remember(fatal_error_baselines={**of_this_boot, key: total})
            return 0

    def forgive(self, address: str) -> None:
        with self._file.lock:
            baselines = dict(self._file.contents.fatal_error_baselines)
            baselines.pop(f"{self._boot_id()} {address}", None)
            self._file.remember(fatal_error_baselines=baselines)
