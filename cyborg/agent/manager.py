"""The parts of an agent that work on its host, and that need no conductor."""

from collections.abc import Callable

from oslo_config import cfg

from cyborg.agent.activity import Activity
from cyborg.agent.discovery.describer import Describer
from cyborg.agent.discovery.preconditions import Preconditions
from cyborg.agent.discovery.rechecks import Rechecks
from cyborg.agent.discovery.scanner import Scanner
from cyborg.agent.images.bitstreams import BitstreamCache
from cyborg.agent.images.programmer import Programmer
from cyborg.agent.imported import ImportedHolders
from cyborg.agent.state.cleaned import CleanedFunctions
from cyborg.agent.state.fatal_errors import FatalErrors
from cyborg.agent.state.file import StateFile
from cyborg.agent.state.holders import Holders
from cyborg.agent.state.known_images import KnownImages
from cyborg.agent.state.leases import Leases
from cyborg.agent.state.loaded_images import LoadedImages
from cyborg.agent.state.serials import SharedSerials
from cyborg.agent.tasks.execution import HostState
from cyborg.agent.tasks.restore import Restorer
from cyborg.agent.tasks.runner import Runner
from cyborg.drivers.framework.delegation import Rules
from cyborg.drivers.framework.loading import load_drivers
from cyborg.drivers.support.records import state_directory
from cyborg.host.machine import Machine


class DeviceManager:
    """Makes each part, and gives it what it needs of the others."""

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        machine: Machine,
        ask_for_scan: Callable[[], None] = lambda: None,
        ask_for_recheck: Callable[[], None] = lambda: None,
    ) -> None:
        kernel = machine.kernel
        rules = Rules(conf, kernel, load_drivers(conf, machine))
        self.drivers = {driver.name: driver for driver in rules.drivers}
        self._file = StateFile(state_directory(conf))
        self.agent_uuid = self._file.contents.agent_uuid
        self.holders = holders = Holders(self._file)
        fatal_errors = FatalErrors(self._file, kernel.boot_id)
        loaded_images, activity = LoadedImages(conf, kernel.boot_id), Activity()
        known_images = KnownImages(conf, kernel, holders, loaded_images)
        shared_serials = SharedSerials(self._file)
        describer = Describer(
            machine,
            holders=holders,
            shared_serials=shared_serials,
            fatal_errors=fatal_errors,
            loaded_images=loaded_images,
            known_images=known_images,
            activity=activity,
        )
        self.scanner = Scanner(
            conf,
            rules,
            preconditions=Preconditions(machine, self._file),
            describer=describer,
            shared_serials=shared_serials,
            loaded_images=loaded_images,
            known_images=known_images,
            on_late_answer=ask_for_scan,
        )
        programmer = Programmer(
            BitstreamCache(conf),
            loaded_images,
            known_images,
            holders,
            activity,
            self.scanner.look_at,
            ask_for_scan,
        )
        leases = Leases(kernel, state_directory(conf) / "leases")
        host = HostState(self.scanner, programmer, holders, fatal_errors, CleanedFunctions(kernel), leases)
        self.rechecks = Rechecks(kernel, self.scanner, known_images, ask_for_recheck)
        self.runner = Runner(conf, self.drivers, host, activity, self.rechecks.note)
        self.restorer = Restorer(self.drivers, self.scanner, holders, self.runner)
        self.imported = ImportedHolders(self.drivers, self.scanner, holders)

    def close(self) -> None:
        """Let another agent use the state directory."""
        self._file.close()
