"""Loading images: never under a holder or a neighbour, and never leaving a tenant's for the next."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from oslo_config import cfg

from cyborg.agent.bitstreams import BitstreamCache
from cyborg.agent.loaded import Loaded, LoadedImages
from cyborg.agent.scanner import Scanner
from cyborg.agent.state import State
from cyborg.drivers.base import Programs, Work
from cyborg.drivers.images import Image
from cyborg.host.errors import HostError, InUse, OutOfReach, Unfit
from cyborg.objects.bitstreams import Bitstream, fit_name
from cyborg.objects.reports import DeviceReport, ImageReport

_TURN_PATIENCE = 120
_RESCAN_PERCENT = 95


class _WouldDisturb(Unfit):
    """It ends when the neighbour's holder leaves."""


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
        loaded = self._loaded()
        runs = loaded is not None and self._images.still_runs(self.device, loaded)
        current = loaded.bitstream if loaded and runs else None
        is_pristine = loaded is None or loaded.is_fit_for_anybody
        # Any image can claim a function's id, so the card is believed only about what it came with.
        has_function = (
            is_pristine and not current and function_id and fit_name(function_id) == self.facts.running
        )
        if wanted and current and (current.uuid, current.hash) == (wanted.uuid, wanted.hash):
            begin()
        elif wanted and not has_function:
            self._load(wanted, begin, private=not wanted.public, is_for_a_bind=True)
        elif not is_pristine:
            raise OutOfReach(f"{self._address} still has another request's image, or a part of one.")
        else:
            if not runs or (loaded and loaded.running is None):
                # To notice afterwards if the tenant has loaded something.
                self._record(current, running=self.facts.running)
            begin()

    def for_operator(self, wanted: Bitstream, begin: Callable[[], None]) -> None:
        self._load(wanted, _nothing if self.was_interrupted(wanted) else begin, private=False)

    def was_interrupted(self, wanted: Bitstream | None) -> bool:
        loaded = self._loaded()
        begun = loaded.bitstream if loaded and not (loaded.finished or loaded.error) else None
        return bool(wanted and begun and begun.hash == wanted.hash)

    def restore(self, *, is_bound: bool, is_open: bool) -> None:
        """Only the conductor knows that a handle `is_bound`, rather than in the middle of its prepare."""
        if (loaded := self._loaded()) is None:
            return
        if not (loaded.finished or is_bound):
            raise OutOfReach(f"The programming of {self._address} has not finished.")
        if loaded.finished and not self._images.is_lost_to_a_reboot(self.device, loaded):
            return
        if loaded.bitstream and is_open:
            raise HostError(
                f"{self._address} lost the image {loaded.bitstream.uuid} at the reboot, and its holder "
                "started before the agent did. Stop the holder, and restart the agent."
            )
        if loaded.bitstream:
            self._load(loaded.bitstream, _nothing, private=loaded.private, beside_holders=True)
        elif self.facts.running is not None and not is_open:
            self._record(None, running=self.facts.running)

    def leave_clean(self, *, by_operator: bool) -> None:
        """After the driver's reclaim. The last holder to leave does the work."""
        if self._other_holder([self._address]) or (loaded := self._loaded()) is None:
            return
        if loaded.error and not by_operator:
            raise HostError(loaded.error)
        now = self._look_again()
        try:
            if reason := self._why_unclean(loaded, now.running):
                self._load(self._replacement(loaded, reason), _nothing, private=False)
            elif loaded.bitstream and loaded.running and now.running == "":
                # The driver's reset has unloaded it.
                self._load_if_possible(loaded.bitstream)
        except _WouldDisturb:
            raise
        except Unfit as error:
            # Waiting might be for ever, and would keep an operator from programming it.
            raise HostError(
                f"{self._address} is not clean, and its image cannot be replaced: {error}"
            ) from None

    @property
    def _address(self) -> str:
        return self.device.identity.address

    @property
    def _images(self) -> LoadedImages:
        return self.programmer.scanner.images

    def _loaded(self) -> Loaded | None:
        return self._images.get(self.device)

    def _why_unclean(self, loaded: Loaded, running: str | None) -> str | None:
        if loaded.private:
            return "it has a tenant's image"
        if not loaded.finished:
            return "its programming did not finish"
        if running and loaded.running is None and self.facts.default_bitstream:
            return "nobody knows what it ran before its tenant"
        if running and loaded.running not in (None, running):
            return "it no longer runs the image that its tenant was given"
        return None

    def _replacement(self, loaded: Loaded, reason: str) -> Bitstream:
        if loaded.replacement and loaded.replacement["uuid"] == self.facts.default_bitstream:
            return Bitstream(**loaded.replacement)
        if self.facts.default_bitstream:
            return self.programmer.cache.describe(self.facts.default_bitstream)
        if loaded.bitstream and loaded.is_fit_for_anybody:
            return loaded.bitstream
        raise HostError(
            f"{self._address} is not clean: {reason}. Program it, or give it a default_bitstream."
        )

    def _load_if_possible(self, bitstream: Bitstream) -> None:
        try:
            self._load(bitstream, _nothing, private=False)
        except Unfit:
            self._record(None, running="")

    def _load(
        self,
        bitstream: Bitstream,
        begin: Callable[[], None],
        *,
        private: bool,
        beside_holders: bool = False,
        is_for_a_bind: bool = False,
    ) -> None:
        scanner, before = self.programmer.scanner, self._loaded()
        with ExitStack() as stack:
            image = self._checked(bitstream, stack, is_for_a_bind=is_for_a_bind)
            replacement = before.replacement if before else None
            if private and is_for_a_bind:
                replacement = self._checked_default(stack).plain()
            for address in self.facts.disturbs:
                stack.enter_context(scanner.activity.working_on(address, [None]))
            if not beside_holders and (held := self._other_holder([self._address, *self.facts.disturbs])):
                raise _WouldDisturb(
                    f"Programming {self._address} would disturb {held}, which a request holds."
                )
            begin()
            # Pins go only when it is certain that `before` will not be put back.
            stack.callback(self._unpin, before.needed if before else ())
            may_be_private = private or bool(before and before.private)
            begun = self._new_record(
                bitstream, self.facts, replacement=replacement, private=may_be_private, finished=False
            )
            self._images.put(self.device, begun)
            scanner.on_change()
            try:
                self.driver.program(self.device, image, self.work)
            except (InUse, OutOfReach):
                self._images.put(self.device, before)
                raise
            except HostError as error:
                reason = f"Programming {self._address} with {bitstream.uuid} failed: {error}"
                self._images.put(self.device, replace(begun, error=reason))
                raise HostError(reason) from None
            self.work.progress("rescan", _RESCAN_PERCENT)
            now, kept = self._look_again(), replacement if private else None
            self._images.put(
                self.device,
                self._new_record(bitstream, now, replacement=kept, private=private, running=now.running),
            )

    def _checked_default(self, stack: ExitStack) -> Bitstream:
        """A tenant's image goes in only when what is to overwrite it is at hand."""
        if not self.facts.default_bitstream:
            raise Unfit(f"{self._address} takes only public images, since it has no default_bitstream.")
        try:
            return self._checked(
                self.programmer.cache.describe(self.facts.default_bitstream), stack
            ).bitstream
        except Unfit as error:
            raise Unfit(
                f"{self._address} takes no private image now, for its default_bitstream: {error}"
            ) from None

    def _checked(self, bitstream: Bitstream, stack: ExitStack, *, is_for_a_bind: bool = False) -> Image:
        stack.callback(self._unpin, [bitstream.uuid])
        image = self.programmer.cache.fetch(bitstream, self.work, self._pin(bitstream.uuid))
        self.driver.check_image(self.device, replace(image, is_for_a_bind=is_for_a_bind))
        return image

    def _new_record(self, bitstream: Bitstream | None, facts: ImageReport, **details: Any) -> Loaded:
        image = bitstream.plain() if bitstream else None
        where = (self._address, self.device.identity.ids, list(facts.disturbs))
        return Loaded(self._images.boot_id(), *where, image, **details)

    def _record(self, bitstream: Bitstream | None, *, running: str | None) -> None:
        before = self._loaded()
        self._images.put(self.device, self._new_record(bitstream, self.facts, running=running))
        self._unpin(before.needed if before else ())

    def _look_again(self) -> ImageReport:
        now = self.programmer.scanner.look_at(self.device.driver, self._address)
        unknown: dict[str, Any] = {**self.facts.plain(), "running": None}
        return now.image if now and now.image else ImageReport(**unknown)

    def _other_holder(self, addresses: Collection[str]) -> str | None:
        for note in self.programmer.state.notes:
            is_own = note.is_on(self.device.identity)
            is_near = is_own or not {note.address, note.function, note.parent}.isdisjoint(addresses)
            if note.holder and is_near and not (is_own and note.handle_key in self.keys):
                return note.function or note.address
        return None

    def _pin(self, uuid: str) -> str:
        return f"{self.device.identity.key} {uuid}"

    def _unpin(self, uuids: Collection[str]) -> None:
        """Those that the device's record names stay, so that a restore or an overwrite needs no download."""
        loaded = self._loaded()
        for uuid in {*uuids} - (loaded.needed if loaded else set()):
            self.programmer.cache.release(self._pin(uuid))


def _nothing() -> None:
    return None
