"""Serial numbers that identify nothing, since some models all ship with the same one."""

from collections import Counter
from collections.abc import Iterable

from cyborg.agent.state.file import StateFile
from cyborg.objects.reports import DeviceIdentity


class SharedSerials:
    def __init__(self, file: StateFile) -> None:
        self._file = file

    def learn(self, devices: Iterable[DeviceIdentity]) -> None:
        """Remember for good each number that two of these devices have."""
        uses = Counter(_key(device) for device in devices if device.serial)
        shared = {key for key, count in uses.items() if count > 1}
        with self._file.lock:
            known = self._file.contents.shared_serials
            if not shared.issubset(known):
                self._file.remember(shared_serials=sorted(shared.union(known)))

    def drop_if_shared(self, device: DeviceIdentity) -> None:
        if _key(device) in self._file.contents.shared_serials:
            device.serial = None


def _key(device: DeviceIdentity) -> str:
    return f"{device.ids} {device.serial}"
