"""What the tasks of all programmable devices share."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from cyborg.agent.activity import Activity
from cyborg.agent.images.bitstreams import BitstreamCache
from cyborg.agent.images.loader import ImageLoader, LookAt
from cyborg.agent.images.overwriting import Overwriting
from cyborg.agent.images.programming import Programming
from cyborg.agent.state.holders import Holders
from cyborg.agent.state.known_images import KnownImages, unknown_image
from cyborg.agent.state.loaded_images import LoadedImages
from cyborg.agent.state.overlap import held_nearby
from cyborg.common.locks import DeviceLocks, acquired_within
from cyborg.drivers.base import Driver, FunctionDriver, Programs, TaskContext
from cyborg.host.errors import DeviceUnavailable, HostError, InUse
from cyborg.objects.reports import DeviceReport

_LOCK_TIMEOUT = 120


class Programmer:
    def __init__(
        self,
        cache: BitstreamCache,
        loaded_images: LoadedImages,
        known_images: KnownImages,
        holders: Holders,
        activity: Activity,
        look_at: LookAt,
        on_change: Callable[[], None],
    ) -> None:
        self._cache = cache
        self._loaded_images = loaded_images
        self._known_images = known_images
        self._holders = holders
        self._activity = activity
        self._look_at = look_at
        self._on_change = on_change
        self._locks = DeviceLocks()

    @contextmanager
    def locked(self, address: str) -> Iterator[None]:
        """The image is common to all of a device's handles, so their tasks run one at a time."""
        with acquired_within(self._locks[address], _LOCK_TIMEOUT) as is_acquired:
            if not is_acquired:
                raise InUse(f"Earlier work on {address} is still running.")
            yield

    def for_task(
        self, driver: Driver, device: DeviceReport, handle_keys: Collection[str], context: TaskContext
    ) -> Programming | None:
        """None unless the device can be programmed."""
        loader = self._loader(driver, device, handle_keys, context)
        return Programming(loader) if loader else None

    def check_fit_for_a_holder(self, driver: Driver, device: DeviceReport) -> None:
        if not (isinstance(driver, Programs) and device.image) and (stranded := self._stranded_image(device)):
            raise DeviceUnavailable(stranded)
        # Its holder's second handle, or a repeated prepare, finds the card handed over already.
        is_held = any(record.holder for record in self._holders.on(device.identity))
        if (
            isinstance(driver, FunctionDriver)
            and not is_held
            and self._known_images.is_unknown(driver, device)
        ):
            raise DeviceUnavailable(unknown_image(device))

    def hand_over(self, device: DeviceReport) -> None:
        """Once its holder record is written and its image loaded, and before the holder can have it."""
        self._known_images.hand_over(device)

    def leave_clean(
        self,
        driver: Driver,
        device: DeviceReport,
        handle_keys: Collection[str],
        context: TaskContext,
        *,
        is_vouched_for: bool,
        private_image_on: str | None,
    ) -> None:
        """After the driver's reclaim. Raise HostError if the device may still have a tenant's image."""
        if not isinstance(driver, FunctionDriver) or held_nearby(
            self._holders, device.identity, handle_keys, ()
        ):
            # The last holder to leave does the work.
            return
        if isinstance(driver, Programs) and not device.image and device.type == "FPGA":
            # A card that was first found on VFIO shows what it is only now.
            device = self._look_at(device.driver, device.identity.address, handle_keys) or device
        is_unknown = self._known_images.is_unknown(driver, device)
        if private_image_on and not ((loaded := self._loaded_images.get(device)) and loaded.image):
            if not (device.image and device.image.default_bitstream):
                raise HostError(
                    f"{device.identity.address} is not clean: it has a tenant's image from "
                    f"{private_image_on}. Program it, or give it a default_bitstream."
                )
            is_unknown = True
        if loader := self._loader(driver, device, handle_keys, context):
            Overwriting(loader, driver.image_terms(device)).leave_clean(
                is_unknown=is_unknown, is_vouched_for=is_vouched_for
            )
        elif stranded := self._stranded_image(device):
            raise HostError(stranded)
        elif is_unknown and is_vouched_for:
            self._known_images.vouch(device, None)
        elif is_unknown:
            raise HostError(unknown_image(device))

    def _loader(
        self, driver: Driver, device: DeviceReport, handle_keys: Collection[str], context: TaskContext
    ) -> ImageLoader | None:
        if not (isinstance(driver, Programs) and device.image):
            return None
        return ImageLoader(
            cache=self._cache,
            loaded_images=self._loaded_images,
            known_images=self._known_images,
            holders=self._holders,
            activity=self._activity,
            look_at=self._look_at,
            on_change=self._on_change,
            driver=driver,
            device=device,
            facts=device.image,
            keys=handle_keys,
            context=context,
        )

    def _stranded_image(self, device: DeviceReport) -> str | None:
        """Why a device that cannot be programmed now is not fit for a tenant, if it is not."""
        loaded = self._loaded_images.get(device)
        if loaded is None or loaded.is_fit_for_anybody:
            return None
        return (
            f"{device.identity.address} has a tenant's image, or a part of one, and can no longer be "
            "programmed. Delegate it as before, and clean it."
        )
