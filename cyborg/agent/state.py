"""What the agent keeps on its host's disk: its id, and a note of each handle's holder."""

import json
import threading
from dataclasses import asdict, dataclass
from pathlib import Path

from oslo_config import cfg

from cyborg.common.files import own_directory, write_durably
from cyborg.objects import names
from cyborg.objects.errors import ConfigError
from cyborg.objects.tasks import Task

_FORMAT = 1
_OPTION = "[agent] state_dir"


@dataclass(frozen=True, slots=True)
class _Note:
    address: str
    ids: str
    serial: str | None
    handle_key: str
    holder: str

    def is_about(self, task: Task) -> bool:
        device = task.device
        is_same_card = (
            self.serial == device.serial if self.serial and device.serial else self.address == device.address
        )
        return is_same_card and (self.ids, self.handle_key) == (device.ids, task.handle_key)


def state_directory(conf: cfg.ConfigOpts) -> Path:
    if conf.agent.state_dir:
        return Path(conf.agent.state_dir)
    # The default state_path is inside the package, which an upgrade replaces.
    return Path("/var/lib/cyborg" if conf.state_path == conf.pybasedir else conf.state_path) / "agent"


class State:
    """The notes hold even against a database that was restored from a backup."""

    def __init__(self, directory: Path) -> None:
        self._directory_lock = own_directory(directory, _OPTION)
        self._path = directory / "state.json"
        self._lock = threading.Lock()
        try:
            self._load()
        except (OSError, ValueError, LookupError, TypeError) as error:
            self.close()
            raise ConfigError(f"{_OPTION}: {self._path} cannot be used: {error!r}.") from None

    def close(self) -> None:
        self._directory_lock.close()

    def holder_of(self, task: Task) -> str | None:
        return next((note.holder for note in self._notes if note.is_about(task)), None)

    def note_holder(self, task: Task, holder: str | None) -> None:
        device = task.device
        with self._lock:
            notes = [note for note in self._notes if not note.is_about(task)]
            if holder is not None:
                notes.append(_Note(device.address, device.ids, device.serial, task.handle_key, holder))
            self._save(notes)

    def _load(self) -> None:
        if not self._path.exists():
            self.agent_uuid = names.new_uuid()
            self._save([])
            return
        stored = json.loads(self._path.read_text(encoding="utf-8"))
        if stored["format"] != _FORMAT or not names.as_uuid(stored["agent_uuid"]):
            raise ValueError("a later release wrote it, or it is damaged")
        self.agent_uuid = stored["agent_uuid"]
        self._notes = [_Note(**note) for note in stored["holders"]]

    def _save(self, notes: list[_Note]) -> None:
        stored = {
            "format": _FORMAT,
            "agent_uuid": self.agent_uuid,
            "holders": [asdict(note) for note in notes],
        }
        write_durably(self._path, json.dumps(stored, indent=1))
        self._notes = notes
