"""Which image a device is to run: the one that its holder asked for, and never a tenant's for the next."""

from collections.abc import Callable

from cyborg.agent.images.bitstreams import BitstreamCache, SourceAway
from cyborg.agent.images.loader import ImageLoader, WouldDisturb
from cyborg.agent.state.loaded_images import LoadedImageRecord, LoadedImages
from cyborg.host.errors import DeviceUnavailable, HostError, ImageUnusable
from cyborg.objects.bitstreams import Bitstream, fit_name
from cyborg.objects.reports import DeviceReport, ImageReport


class Programming:
    """One task's decisions about one device."""

    def __init__(
        self,
        loader: ImageLoader,
        cache: BitstreamCache,
        loaded_images: LoadedImages,
        device: DeviceReport,
        facts: ImageReport,
    ) -> None:
        self._loader = loader
        self._cache = cache
        self._images = loaded_images
        self._device = device
        self._address = device.identity.address
        self._facts = facts

    def for_holder(
        self, wanted: Bitstream | None, function_id: str | None, begin: Callable[[], None]
    ) -> None:
        """`begin` is called once nothing stands in the way, before the hardware is touched."""
        loaded = self._loader.loaded()
        runs = loaded is not None and self._images.still_runs(self._device, loaded)
        current = loaded.bitstream if loaded and runs else None
        is_pristine = loaded is None or loaded.is_fit_for_anybody
        # Any image can state any function's id, so the card is believed only about what it came with.
        has_function = (
            is_pristine and not current and function_id and fit_name(function_id) == self._facts.running
        )
        if wanted and current and (current.uuid, current.hash) == (wanted.uuid, wanted.hash):
            begin()
        elif wanted and not has_function:
            self._loader.load(wanted, begin, private=not wanted.public, is_for_a_bind=True)
        elif not is_pristine:
            raise DeviceUnavailable(f"{self._address} still has another request's image, or a part of one.")
        else:
            if not runs or (loaded and loaded.running is None):
                # To notice afterwards if the tenant has loaded something.
                self._loader.record(current, running=self._facts.running)
            begin()

    def for_operator(self, wanted: Bitstream, begin: Callable[[], None]) -> None:
        self._loader.load(wanted, None if self.was_interrupted(wanted) else begin)

    def was_interrupted(self, wanted: Bitstream | None) -> bool:
        loaded = self._loader.loaded()
        begun = loaded.bitstream if loaded and not (loaded.finished or loaded.error) else None
        return bool(wanted and begun and begun.hash == wanted.hash)

    def restore(self, *, is_bound: bool, is_open: bool) -> None:
        """Only the conductor knows that a handle `is_bound`, rather than in the middle of its prepare."""
        if (loaded := self._loader.loaded()) is None:
            return
        if not (loaded.finished or is_bound):
            raise DeviceUnavailable(f"The programming of {self._address} has not finished.")
        if loaded.finished and not self._images.is_lost_to_a_reboot(self._device, loaded):
            return
        if loaded.bitstream and is_open:
            raise HostError(
                f"{self._address} lost the image {loaded.bitstream.uuid} at the reboot, and its holder "
                "started before the agent did. Stop the holder, and restart the agent."
            )
        if loaded.bitstream:
            self._loader.load(loaded.bitstream, private=loaded.private, beside_holders=True)
        elif self._facts.running is not None and not is_open:
            self._loader.record(None, running=self._facts.running)

    def record_unknown_image(self) -> None:
        """For a card of which nobody saw what it ran before its tenant."""
        if self._loader.loaded() is None:
            self._loader.record(None, running=None)

    def leave_clean(self, *, by_operator: bool) -> None:
        """After the driver's reclaim. The last holder to leave does the work."""
        if self._loader.other_holder() or (loaded := self._loader.loaded()) is None:
            return
        if loaded.error and not by_operator:
            raise HostError(loaded.error)
        now = self._loader.look_again()
        try:
            if reason := self._why_unclean(loaded, now.running):
                self._loader.load(self._replacement(loaded, reason))
            elif loaded.bitstream and loaded.running and now.running == "":
                # The driver's reset has unloaded it.
                self._load_if_possible(loaded.bitstream)
        except (WouldDisturb, SourceAway):
            raise
        except ImageUnusable as error:
            # A deferred reclaim might wait for ever, and would keep an operator from programming the card.
            raise HostError(
                f"{self._address} is not clean, and its image cannot be replaced: {error}"
            ) from None

    def _why_unclean(self, loaded: LoadedImageRecord, running: str | None) -> str | None:
        if loaded.private:
            return "it has a tenant's image"
        if not loaded.finished:
            return "its programming did not finish"
        if running and loaded.running is None and self._facts.default_bitstream:
            return "nobody knows what it ran before its tenant"
        if running and loaded.running not in (None, running):
            return "it no longer runs the image that its tenant was given"
        return None

    def _replacement(self, loaded: LoadedImageRecord, reason: str) -> Bitstream:
        if loaded.replacement and loaded.replacement["uuid"] == self._facts.default_bitstream:
            return Bitstream(**loaded.replacement)
        if self._facts.default_bitstream:
            return self._cache.describe(self._facts.default_bitstream)
        if loaded.bitstream and loaded.is_fit_for_anybody:
            return loaded.bitstream
        raise HostError(
            f"{self._address} is not clean: {reason}. Program it, or give it a default_bitstream."
        )

    def _load_if_possible(self, bitstream: Bitstream) -> None:
        try:
            self._loader.load(bitstream)
        except ImageUnusable:
            self._loader.record(None, running="")
