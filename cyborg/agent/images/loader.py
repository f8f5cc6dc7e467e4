"""Putting one image into one device, so that its record and the cache's pins stay true after any crash."""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from cyborg.agent.activity import Activity
from cyborg.agent.images.bitstreams import BitstreamCache
from cyborg.agent.state.holders import Holders
from cyborg.agent.state.known_images import KnownImages
from cyborg.agent.state.loaded_images import LoadedImageRecord, LoadedImages
from cyborg.agent.state.overlap import held_nearby
from cyborg.drivers.base import Programs, TaskContext
from cyborg.drivers.support.images import Image
from cyborg.host.errors import DeviceUnavailable, HostError, ImageUnusable, InUse
from cyborg.objects.bitstreams import Bitstream
from cyborg.objects.reports import DeviceReport, ImageReport

_RESCAN_PERCENT = 95
# Takes a driver's name and an address, and gives the device as it is now.
LookAt = Callable[[str, str, Collection[str]], DeviceReport | None]


class WouldDisturb(ImageUnusable):
    """Another function of the card is held. The image can be loaded once that is released."""


@dataclass(frozen=True, slots=True)
class ImageLoader:
    """`keys` are of the handles that the task is on."""

    cache: BitstreamCache
    loaded_images: LoadedImages
    known_images: KnownImages
    holders: Holders
    activity: Activity
    look_at: LookAt
    on_change: Callable[[], None]
    driver: Programs
    device: DeviceReport
    facts: ImageReport
    keys: Collection[str]
    context: TaskContext

    def loaded(self) -> LoadedImageRecord | None:
        return self.loaded_images.get(self.device)

    def load(
        self,
        bitstream: Bitstream,
        begin: Callable[[], None] | None = None,
        *,
        private: bool = False,
        beside_holders: bool = False,
        is_for_a_bind: bool = False,
    ) -> None:
        """`begin` is called once nothing stands in the way, before the hardware is touched."""
        before = self.loaded()
        with ExitStack() as stack:
            image = self._checked(bitstream, stack, is_for_a_bind=is_for_a_bind)
            replacement = before.replacement if before else None
            if private and is_for_a_bind:
                replacement = self._checked_default(stack).plain()
            elif is_for_a_bind and before and before.is_fit_for_anybody:
                replacement = before.image
            image = replace(image, overwrites_private=bool(before and before.private))
            for address in self.facts.disturbs:
                stack.enter_context(self.activity.working_on(address, [None]))
            if not beside_holders and (held := self.other_holder(self.facts.disturbs)):
                raise WouldDisturb(
                    f"Programming {self._address} would disturb {held}, which a request holds."
                )
            if begin:
                begin()
            # Pins go only when it is certain that `before` will not be put back.
            pinned = before.pinned if before else set()
            stack.callback(self._unpin, pinned)
            begun = self._new_record(
                bitstream,
                self.facts,
                replacement=replacement,
                earlier=sorted(pinned),
                private=private or bool(before and before.private),
                finished=False,
            )
            self._program(image, begun, before)
            self.context.progress("rescan", _RESCAN_PERCENT)
            now, kept = self.look_again(), replacement if private else None
            self.known_images.vouch(self.device, now.running)
            self._put(
                self._new_record(bitstream, now, replacement=kept, private=private, running=now.running)
            )

    def record(self, bitstream: Bitstream | None, *, running: str | None) -> None:
        """What the device runs without our loading it."""
        before = self.loaded()
        self._put(self._new_record(bitstream, self.facts, running=running))
        self._unpin(before.pinned if before else ())

    def look_again(self) -> ImageReport:
        now = self.look_at(self.device.driver, self._address, self.keys)
        unknown: dict[str, Any] = {**self.facts.plain(), "running": None}
        return now.image if now and now.image else ImageReport(**unknown)

    def has_had_a_holder(self) -> bool:
        """Since its last clean."""
        return bool(self.holders.on(self.device.identity))

    def other_holder(self, neighbours: Collection[str] = ()) -> str | None:
        return held_nearby(self.holders, self.device.identity, self.keys, neighbours)

    @property
    def _address(self) -> str:
        return self.device.identity.address

    def _program(self, image: Image, begun: LoadedImageRecord, before: LoadedImageRecord | None) -> None:
        self._put(begun)
        self.on_change()
        try:
            self.driver.program(self.device, image, self.context)
        except (InUse, DeviceUnavailable):
            self._put(before)
            raise
        except HostError as error:
            reason = f"Programming {self._address} with {image.bitstream.uuid} failed: {error}"
            # The record's error becomes the device's health, which other projects can read.
            discreet = f"{self._address} has a part of a tenant's image, since its programming failed."
            self._put(replace(begun, error=discreet if begun.private else reason))
            raise HostError(reason) from None

    def _checked_default(self, stack: ExitStack) -> Bitstream:
        """A tenant's image goes in only when what is to overwrite it is at hand."""
        if not self.facts.default_bitstream:
            raise ImageUnusable(
                f"{self._address} takes only public images, since it has no default_bitstream."
            )
        try:
            return self._checked(self.cache.describe(self.facts.default_bitstream), stack).bitstream
        except ImageUnusable as error:
            raise ImageUnusable(
                f"{self._address} takes no private image now, for its default_bitstream: {error}"
            ) from None

    def _checked(self, bitstream: Bitstream, stack: ExitStack, *, is_for_a_bind: bool = False) -> Image:
        stack.callback(self._unpin, [bitstream.uuid])
        image = self.cache.fetch(bitstream, self.context, self._pin(bitstream.uuid))
        self.driver.check_image(self.device, replace(image, is_for_a_bind=is_for_a_bind))
        return image

    def _new_record(
        self, bitstream: Bitstream | None, facts: ImageReport, **details: Any
    ) -> LoadedImageRecord:
        identity, image = self.device.identity, bitstream.plain() if bitstream else None
        where = (identity.key, identity.address, identity.ids, list(facts.disturbs))
        return LoadedImageRecord(self.loaded_images.boot_id(), *where, image, **details)

    def _put(self, loaded: LoadedImageRecord | None) -> None:
        self.loaded_images.put(self.device, loaded)

    def _pin(self, uuid: str) -> str:
        return f"{self.device.identity.key} {uuid}"

    def _unpin(self, uuids: Collection[str]) -> None:
        """Images in the device's record stay pinned, so that a restore or an overwrite needs no download."""
        loaded = self.loaded()
        for uuid in {*uuids} - (loaded.needed if loaded else set()):
            self.cache.release(self._pin(uuid))
