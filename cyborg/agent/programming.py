"""Loading images: never under a holder or a neighbour, and never leaving a tenant's for the next."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from oslo_config import cfg

from cyborg.agent.bitstreams import BitstreamCache
from cyborg.agent.loaded import Loaded, key_of
from cyborg.agent.scanner import Scanner
from cyborg.agent.state import State
from cyborg.drivers.base import Programs, Work
from cyborg.drivers.images import Image
from cyborg.host.errors import HostError, InUse, OutOfReach, Unfit
from cyborg.objects.bitstreams import Bitstream, fit_name
from cyborg.objects.reports import DeviceReport, ImageReport

_TURN_PATIENCE = 120
_RESCAN_PERCENT = 95


class Programmer:
    """What the tasks of all programmable devices share."""

    def __init__(self, conf: cfg.ConfigOpts, scanner: Scanner, state: State) -> None:
        self.scanner = scanner
        self.state = state
        self.cache = BitstreamCache(conf)
        self._turns: dict[str, threading.Lock] = defaultdict(threading.Lock)

    @contextmanager
    def turn(self, address: str) -> Iterator[None]:
        """The image is common to all of a device's handles, so their tasks run one at a time."""
        if not self._turns[address].acquire(timeout=_TURN_PATIENCE):
            raise InUse(f"Earlier work on {address} is still running.")
        try:
            yield
        finally:
            self._turns[address].release()


@dataclass(frozen=True, slots=True)
class Programming:
    """One task's part. `keys` are of the handles that the task is on."""

    programmer: Programmer
    driver: Programs
    device: DeviceReport
    facts: ImageReport
    keys: Collection[str]
    work: Work

    def for_holder(
        self, wanted: Bitstream | None, function_id: str | None, begin: Callable[[], None]
    ) -> None:
        """`begin` is called once nothing stands in the way, before the hardware is touched."""
        loaded, images = self._loaded(), self.programmer.scanner.images
        runs = loaded is not None and images.still_runs(self.device, loaded)
        current = loaded.bitstream if loaded and runs else None
        is_pristine = loaded is None or (loaded.finished and not loaded.private)
        has_function = is_pristine and function_id and fit_name(function_id) == self.facts.running
        if wanted and current and (current.uuid, current.hash) == (wanted.uuid, wanted.hash):
            begin()
        elif wanted and not has_function:
            if not (wanted.public or self.facts.default_bitstream):
                raise Unfit(f"{self._address} takes only public images, since it has no default_bitstream.")
            self._load(wanted, begin, private=not wanted.public)
        elif not is_pristine:
            raise OutOfReach(f"{self._address} still has another request's image, or a part of one.")
        else:
            if not runs or (loaded and loaded.running is None):
                # To notice afterwards if the tenant has loaded something.
                images.put(self.device, current, running=self.facts.running)
            begin()

    def for_operator(self, wanted: Bitstream, begin: Callable[[], None]) -> None:
        try:
            self._load(wanted, begin, private=False)
        finally:
            self._unpin()

    def restore(self, *, is_bound: bool) -> None:
        """Only the conductor knows that a handle `is_bound`, rather than in the middle of its prepare."""
        if (loaded := self._loaded()) is None or loaded.bitstream is None:
            return
        if not (loaded.finished or is_bound):
            raise OutOfReach(f"The programming of {self._address} has not finished.")
        if not loaded.finished or (
            self.facts.volatile and self.programmer.scanner.images.has_rebooted(loaded)
        ):
            self._load(loaded.bitstream, lambda: None, private=loaded.private, beside_holders=True)

    def leave_clean(self, *, by_operator: bool) -> None:
        """After the driver's reclaim. The last holder to leave does the work."""
        if self._other_holder([self._address]):
            return
        if loaded := self._loaded():
            if loaded.error and not by_operator:
                raise HostError(loaded.error)
            if reason := self._why_unclean(loaded):
                self._load(self._replacement(loaded, reason), lambda: None, private=False)
            elif loaded.bitstream and loaded.running and self._running_now() == "":
                # The driver's reset has unloaded it.
                self._load(loaded.bitstream, lambda: None, private=False)
        self._unpin()

    @property
    def _address(self) -> str:
        return self.device.identity.address

    def _loaded(self) -> Loaded | None:
        return self.programmer.scanner.images.get(self.device)

    def _why_unclean(self, loaded: Loaded) -> str | None:
        if loaded.private:
            return "it has a tenant's image"
        if not loaded.finished:
            return "its programming did not finish"
        running = self._running_now()
        is_as_found = not running or loaded.running in (None, running)
        if is_as_found or (self.facts.volatile and self.programmer.scanner.images.has_rebooted(loaded)):
            return None
        return "its tenant has loaded an image"

    def _replacement(self, loaded: Loaded, reason: str) -> Bitstream:
        if self.facts.default_bitstream:
            return self.programmer.cache.describe(self.facts.default_bitstream)
        if loaded.bitstream and loaded.finished and not loaded.private:
            return loaded.bitstream
        raise HostError(
            f"{self._address} is not clean: {reason}. Program it, or give it a default_bitstream."
        )

    def _load(
        self, bitstream: Bitstream, begin: Callable[[], None], *, private: bool, beside_holders: bool = False
    ) -> None:
        scanner, before = self.programmer.scanner, self._loaded()
        image = self._checked(bitstream)
        with ExitStack() as stack:
            for address in self.facts.disturbs:
                stack.enter_context(scanner.activity.working_on(address, [None]))
            if not beside_holders and (held := self._other_holder([self._address, *self.facts.disturbs])):
                self._unpin()
                raise Unfit(f"Programming {self._address} would disturb {held}, which a request holds.")
            stack.enter_context(
                scanner.withholding(self.facts.disturbs, f"{self._address} is being programmed")
            )
            begin()
            may_be_private = private or bool(before and before.private)
            scanner.images.put(self.device, bitstream, private=may_be_private, finished=False)
            try:
                self.driver.program(self.device, image, self.work)
            except (InUse, OutOfReach):
                scanner.images.put_back(self.device, before)
                raise
            except HostError as error:
                reason = f"Programming {self._address} with {bitstream.uuid} failed: {error}"
                scanner.images.put(
                    self.device, bitstream, private=may_be_private, finished=False, error=reason
                )
                raise HostError(reason) from None
            self.work.progress("rescan", _RESCAN_PERCENT)
            scanner.images.put(self.device, bitstream, private=private, running=self._running_now())

    def _checked(self, bitstream: Bitstream) -> Image:
        try:
            image = self.programmer.cache.fetch(bitstream, self.work, key_of(self.device))
            self.driver.check_image(self.device, image)
        except Unfit:
            self._unpin()
            raise
        return image

    def _running_now(self) -> str | None:
        now = self.programmer.scanner.look_at(self.device.driver, self._address)
        return now.image.running if now and now.image else None

    def _other_holder(self, addresses: Collection[str]) -> str | None:
        for note in self.programmer.state.notes:
            is_own = note.is_on(self.device.identity)
            is_near = is_own or not {note.address, note.function, note.parent}.isdisjoint(addresses)
            if note.holder and is_near and not (is_own and note.handle_key in self.keys):
                return note.function or note.address
        return None

    def _unpin(self) -> None:
        if not any(note.holder for note in self.programmer.state.notes_on(self.device.identity)):
            self.programmer.cache.release(key_of(self.device))
