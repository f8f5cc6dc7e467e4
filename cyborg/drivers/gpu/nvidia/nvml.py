"""One GPU through NVIDIA's management library."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ctypes import byref, c_uint
from dataclasses import dataclass, field
from typing import Any

from cyborg.drivers.gpu.nvidia.vgpus import TYPE_PREFIX, VgpuType
from cyborg.host.errors import DeviceUnavailable, HostError, InUse
from cyborg.host.kernel import Kernel
from cyborg.host.pci import Address

_NO_PROFILE = 0xFFFFFFFF
# Those with a suffix, as +me, share their engines out differently, and few of them fit.
_PLAIN_PROFILE = re.compile(r"\d+g\.(\d+)gb$")


class NoNvml(DeviceUnavailable):
    """The library is not there, or does not see the GPU."""


@dataclass(frozen=True, slots=True)
class MigProfile:
    id: int
    name: str
    gigabytes: int
    compute_slices: int
    # For each place where one can be, the memory slices that it covers.
    placements: list[tuple[int, ...]]


@dataclass(frozen=True, slots=True)
class Instance:
    profile_id: int
    cells: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Modes:
    """Each is None on a GPU that has no such mode."""

    mig: bool | None = None
    ecc: bool | None = None


@dataclass(frozen=True, slots=True)
class Facts:
    # Why nothing else is known.
    unknown: str | None = None
    fault: str | None = None
    modes: Modes = Modes()
    pending_modes: Modes = Modes()
    factory_modes: Modes = Modes()
    profiles: list[MigProfile] = field(default_factory=list)
    instances: list[Instance] = field(default_factory=list)
    vgpu_types: list[VgpuType] = field(default_factory=list)
    # Outside MIG instances. A running vGPU is one too.
    has_processes: bool = False


@dataclass(frozen=True, slots=True)
class MigDevice:
    uuid: str
    instance_id: int
    is_busy: bool


@contextmanager
def opened(kernel: Kernel, address: Address, what: str) -> Iterator["Gpu"]:
    try:
        nvml = kernel.library("pynvml")
    except ImportError:
        raise NoNvml("nvidia-ml-py is not installed") from None
    try:
        nvml.nvmlInit()
    except nvml.NVMLError as error:
        raise NoNvml(f"NVML does not start: {error}") from None
    try:
        yield Gpu(nvml, address)
    except nvml.NVMLError as error:
        kinds = {nvml.NVML_ERROR_IN_USE: InUse, nvml.NVML_ERROR_GPU_IS_LOST: DeviceUnavailable}
        raise kinds.get(error.value, HostError)(f"{what} on {address} failed: {error}.") from None
    finally:
        with suppress(nvml.NVMLError):
            nvml.nvmlShutdown()


class Gpu:
    def __init__(self, nvml: Any, address: Address) -> None:
        self._nvml = nvml
        self._address = address

    def facts(self) -> Facts:
        nvml = self._nvml
        faults = {
            nvml.NVML_ERROR_GPU_IS_LOST: "its driver has lost it",
            nvml.NVML_ERROR_RESET_REQUIRED: "it needs a reset",
        }
        try:
            return self._facts(self._device())
        except nvml.NVMLError as error:
            if error.value not in faults:
                raise
            return Facts(unknown=faults[error.value], fault=faults[error.value])

    def set_modes(self, modes: Modes) -> None:
        """They may stay pending until a reset."""
        device = self._device()
        if modes.ecc is not None:
            self._nvml.nvmlDeviceSetEccMode(device, int(modes.ecc))
        if modes.mig is not None:
            self._nvml.nvmlDeviceSetMigMode(device, int(modes.mig))

    def make(self, wanted: Instance) -> None:
        """With one compute instance that fills it."""
        nvml = self._nvml
        if (instance := self._find(wanted)) is None:
            place = nvml.c_nvmlGpuInstancePlacement_t(wanted.cells[0], len(wanted.cells))
            instance = nvml.nvmlDeviceCreateGpuInstanceWithPlacement(
                self._device(), wanted.profile_id, byref(place)
            )
        if not self._compute_instances(instance):
            largest = max(self._compute_profiles(instance), key=lambda one: int(one.sliceCount))
            nvml.nvmlGpuInstanceCreateComputeInstance(instance, largest.id)

    def remove(self, unwanted: Instance) -> None:
        if (instance := self._find(unwanted)) is not None:
            for compute_instance in self._compute_instances(instance):
                self._nvml.nvmlComputeInstanceDestroy(compute_instance)
            self._nvml.nvmlGpuInstanceDestroy(instance)

    def mig_devices(self, wanted: Instance) -> list[MigDevice]:
        """One for each of its compute instances."""
        if (instance := self._find(wanted)) is None:
            return []
        nvml, device, found = self._nvml, self._device(), []
        instance_id = nvml.nvmlGpuInstanceGetInfo(instance).id
        for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(device)):
            mig = self._optional(nvml.nvmlDeviceGetMigDeviceHandleByIndex, device, index)
            if mig is not None and nvml.nvmlDeviceGetGpuInstanceId(mig) == instance_id:
                processes = self._optional(nvml.nvmlDeviceGetComputeRunningProcesses, mig)
                found.append(MigDevice(nvml.nvmlDeviceGetUUID(mig), instance_id, bool(processes)))
        return found

    def _device(self) -> Any:
        domain, bus, slot, function = self._address
        bus_id = f"{domain:08X}:{bus:02X}:{slot:02X}.{function:X}"
        if (device := self._optional(self._nvml.nvmlDeviceGetHandleByPciBusId, bus_id)) is None:
            raise NoNvml(f"NVML does not see {self._address}")
        return device

    def _optional(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """None where this GPU, or this version of its driver, has no such thing."""
        nvml = self._nvml
        try:
            return function(*arguments)
        except nvml.NVMLError as error:
            if error.value not in (
                nvml.NVML_ERROR_NOT_SUPPORTED,
                nvml.NVML_ERROR_NOT_FOUND,
                nvml.NVML_ERROR_FUNCTION_NOT_FOUND,
                nvml.NVML_ERROR_INVALID_ARGUMENT,
            ):
                raise
            return None

    def _facts(self, device: Any) -> Facts:
        nvml = self._nvml
        mig, pending_mig = self._switches(nvml.nvmlDeviceGetMigMode, device)
        ecc, pending_ecc = self._switches(nvml.nvmlDeviceGetEccMode, device)
        factory_ecc, *_ = self._switches(nvml.nvmlDeviceGetDefaultEccMode, device)
        infos = self._profile_infos(device) if mig else []
        listings = (nvml.nvmlDeviceGetComputeRunningProcesses, nvml.nvmlDeviceGetGraphicsRunningProcesses)
        return Facts(
            fault=self._fault(device),
            modes=Modes(mig, ecc),
            pending_modes=Modes(pending_mig, pending_ecc),
            factory_modes=Modes(None if mig is None else False, factory_ecc),
            profiles=[profile for info in infos if (profile := self._profile(device, info))],
            instances=[instance for info in infos for instance in self._instances(device, info)],
            vgpu_types=[
                self._vgpu_type(device, number)
                for number in self._optional(nvml.nvmlDeviceGetSupportedVgpus, device) or ()
            ],
            has_processes=not mig and any(self._optional(one, device) for one in listings),
        )

    def _switches(self, function: Callable[..., Any], device: Any) -> list[bool | None]:
        values = self._optional(function, device)
        return [None, None] if values is None else [bool(value) for value in values]

    def _fault(self, device: Any) -> str | None:
        nvml = self._nvml
        *_, is_pending, has_failed = self._optional(nvml.nvmlDeviceGetRemappedRows, device) or (0, 0)
        if has_failed:
            return "it has bad memory that it cannot remap"
        if is_pending:
            return "it needs a reset, to remap bad memory"
        recovery = nvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION
        for answer in self._optional(nvml.nvmlDeviceGetFieldValues, device, [recovery]) or ():
            if answer.nvmlReturn == nvml.NVML_SUCCESS and answer.value.uiVal:
                return "its driver asks for a reset or a reboot"
        return None

    def _vgpu_type(self, device: Any, number: int) -> VgpuType:
        nvml = self._nvml
        profile_id = self._optional(nvml.nvmlVgpuTypeGetGpuInstanceProfileId, number)
        return VgpuType(
            name=f"{TYPE_PREFIX}{number}",
            label=nvml.nvmlVgpuTypeGetName(number),
            megabytes=nvml.nvmlVgpuTypeGetFramebufferSize(number) >> 20,
            most=nvml.nvmlVgpuTypeGetMaxInstances(device, number),
            profile_id=None if profile_id == _NO_PROFILE else profile_id,
        )

    def _profile_infos(self, device: Any) -> list[Any]:
        """Only this call takes a profile's index. All others take the id that it gives."""
        indexes = range(self._nvml.NVML_GPU_INSTANCE_PROFILE_COUNT)
        infos = (
            self._optional(self._nvml.nvmlDeviceGetGpuInstanceProfileInfo, device, one) for one in indexes
        )
        return [info for info in infos if info is not None]

    def _profile(self, device: Any, info: Any) -> MigProfile | None:
        # pynvml's own structures decode their text.
        name = info.name.decode() if isinstance(info.name, bytes) else info.name
        if not (plain := _PLAIN_PROFILE.search(name)):
            return None
        nvml, count = self._nvml, c_uint(0)
        nvml.nvmlDeviceGetGpuInstancePossiblePlacements(device, info.id, None, byref(count))
        places = (nvml.c_nvmlGpuInstancePlacement_t * count.value)()
        nvml.nvmlDeviceGetGpuInstancePossiblePlacements(device, info.id, places, byref(count))
        return MigProfile(info.id, plain[0], int(plain[1]), info.sliceCount, sorted(map(_cells, places)))

    def _instances(self, device: Any, info: Any) -> dict[Instance, Any]:
        nvml, count = self._nvml, c_uint(0)
        handles = (nvml.c_nvmlGpuInstance_t * info.instanceCount)()
        nvml.nvmlDeviceGetGpuInstances(device, info.id, handles, byref(count))
        return {
            Instance(info.id, _cells(nvml.nvmlGpuInstanceGetInfo(one).placement)): one
            for one in handles[: count.value]
        }

    def _find(self, wanted: Instance) -> Any:
        device = self._device()
        info = next((one for one in self._profile_infos(device) if one.id == wanted.profile_id), None)
        return None if info is None else self._instances(device, info).get(wanted)

    def _compute_profiles(self, instance: Any) -> list[Any]:
        nvml = self._nvml
        shared, ask = (
            nvml.NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED,
            nvml.nvmlGpuInstanceGetComputeInstanceProfileInfo,
        )
        infos = (
            self._optional(ask, instance, index, shared)
            for index in range(nvml.NVML_COMPUTE_INSTANCE_PROFILE_COUNT)
        )
        return [info for info in infos if info is not None]

    def _compute_instances(self, instance: Any) -> list[Any]:
        """Of any profile: a tenant may have replaced ours."""
        nvml, found = self._nvml, []
        for info in self._compute_profiles(instance):
            handles, count = (nvml.c_nvmlComputeInstance_t * info.instanceCount)(), c_uint(0)
            nvml.nvmlGpuInstanceGetComputeInstances(instance, info.id, handles, byref(count))
            found += handles[: count.value]
        return found


def _cells(placement: Any) -> tuple[int, ...]:
    return tuple(range(placement.start, placement.start + placement.size))
