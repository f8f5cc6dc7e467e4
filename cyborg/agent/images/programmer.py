"""What the tasks of all programmable devices share."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from cyborg.agent.activity import Activity
from cyborg.agent.images.bitstreams import BitstreamCache
from cyborg.agent.images.loader import ImageLoader, LookAt
from cyborg.agent.images.programming import Programming
from cyborg.agent.state.holders import Holders
from cyborg.agent.state.loaded_images import LoadedImages
from cyborg.common.locks import DeviceLocks, acquired_within
from cyborg.drivers.base import Driver, Programs, TaskContext
from cyborg.host.errors import InUse
from cyborg.objects.reports import DeviceReport

_LOCK_TIMEOUT = 120


class Programmer:
    def __init__(
        self,
        cache: BitstreamCache,
        loaded_images: LoadedImages,
        holders: Holders,
        activity: Activity,
        look_at: LookAt,
        on_change: Callable[[], None],
    ) -> None:
        self._cache = cache
        self._loaded_images = loaded_images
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
        if not (isinstance(driver, Programs) and device.image):
            return None
        loader = ImageLoader(
            cache=self._cache,
            loaded_images=self._loaded_images,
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
        return Programming(loader, self._cache, self._loaded_images, device, device.image)

    def stranded_image(self, device: DeviceReport) -> str | None:
        """Why a device that cannot be programmed now is not fit for a tenant, if it is not."""
        loaded = self._loaded_images.get(device)
        if loaded is None or loaded.is_fit_for_anybody:
            return None
        return (
            f"{device.identity.address} has a tenant's image, or a part of one, and can no longer be "
            "programmed. Delegate it as before, and clean it."
        )
