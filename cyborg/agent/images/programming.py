"""Which image a device is to run: the one that its holder, or an operator, has asked for."""

from collections.abc import Callable

from cyborg.agent.images.loader import ImageLoader
from cyborg.host.errors import DeviceUnavailable, HostError
from cyborg.objects.bitstreams import Bitstream, fit_name


class Programming:
    """One task's decisions about one device."""

    def __init__(self, loader: ImageLoader) -> None:
        self._loader = loader
        self._images = loader.loaded_images
        self._device = loader.device
        self._address = loader.device.identity.address
        self._facts = loader.facts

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

    def restore(self, *, is_bound: bool, is_open: Callable[[], bool]) -> None:
        """Only the conductor knows that a handle `is_bound`, rather than in the middle of its prepare."""
        if (loaded := self._loader.loaded()) is None:
            return
        if not (loaded.finished or is_bound):
            raise DeviceUnavailable(f"The programming of {self._address} has not finished.")
        if loaded.finished and not self._images.is_lost_to_a_reboot(self._device, loaded):
            return
        if loaded.bitstream and is_open():
            raise HostError(
                f"{self._address} lost its image at the reboot, and its holder "
                "started before the agent did. Stop the holder, and restart the agent."
            )
        if loaded.bitstream:
            self._load_again(loaded.bitstream, private=loaded.private)
        elif self._facts.running is not None and not is_open():
            self._loader.record(None, running=self._facts.running)

    def _load_again(self, bitstream: Bitstream, *, private: bool) -> None:
        try:
            self._loader.load(bitstream, private=private, beside_holders=True)
        except HostError as error:
            if not private:
                raise
            # The reason becomes the device's health, which other projects can read.
            raise type(error)(str(error).replace(bitstream.uuid, "of its holder")) from None
