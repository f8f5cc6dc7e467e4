"""Opening a prepared handle in the way that its type of consumer does."""

from collections.abc import Iterator
from contextlib import contextmanager

from cyborg.agent.state.overlap import function_of
from cyborg.drivers.base import Driver, Opens, TaskHandle
from cyborg.host.errors import DeviceUnavailable
from cyborg.objects.reports import DeviceReport
from cyborg.objects.tasks import Attachment


@contextmanager
def opened(
    driver: Driver, device: DeviceReport, handle: TaskHandle, attachment: Attachment | None
) -> Iterator[str]:
    """It gives a few words on what the consumer saw."""
    reported, machine = device.handle(handle.key), driver.machine
    kind, function = reported and reported.type, function_of(reported)
    if function or kind == "MDEV":
        consumer = machine.consumer
        try:
            ids = consumer.open_function(function) if function else consumer.open_mdev(handle.uuid)
            yield f"VFIO shows {ids}, and maps memory for its DMA"
        finally:
            consumer.close()
    elif isinstance(driver, Opens) and attachment:
        with driver.opened(device, handle, attachment) as seen:
            yield seen
    else:
        raise DeviceUnavailable(f"The self-test has no consumer for a handle of type {kind}.")
