"""One GPU through NVIDIA's management library."""

import math
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from ctypes import byref, c_uint
from dataclasses import dataclass, field
from typing import Any

from cyborg.common.waiting import wait_until
from cyborg.drivers.gpu.nvidia.software.vgpus import TYPE_PREFIX, VgpuType
from cyborg.host.errors import DeviceUnavailable, HostError, InUse
from cyborg.host.kernel import Kernel
from cyborg.host.pci import Address

_NO_PROFILE = 0xFFFFFFFF
# A suffix, as +me or +gfx, says that it shares the engines out differently.
_PROFILE_NAME = re.compile(r"\d+g\.(\d+)gb(.*)")
# The driver may have profiles that the installed nvidia-ml-py does not count.
_PROFILE_INDEXES = range(32)
_RECOVERY_ACTIONS = {
    1: "a reset",
    2: "a reboot of the host",
    3: "its peer-to-peer traffic to be stopped",
    4: "a reset, once its work has drained",
    5: "its IMEX domain to be recovered",
}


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
    has_suffix: bool


@dataclass(frozen=True, slots=True)
class Instance:
    profile_id: int
    cells: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Modes:
    """Each is None on a GPU that has no such mode."""

    mig: bool | None = None
    ecc: bool | None = None

    @property
    def allow_a_scrub(self) -> bool:
        """The driver scrubs as it starts a GPU with ECC on, and under MIG nothing shows when that ends."""
        return bool(self.ecc) and not self.mig


@dataclass(frozen=True, slots=True)
class Facts:
    # Why NVML told nothing of the GPU. The fields after `fault` then have their defaults.
    unknown: str | None = None
    fault: str | None = None
    modes: Modes = Modes()
    pending_modes: Modes = Modes()
    factory_modes: Modes = Modes()
    profiles: list[MigProfile] = field(default_factory=list)
    instances: list[Instance] = field(default_factory=list)
    vgpu_types: list[VgpuType] = field(default_factory=list)
    # It counts only processes outside MIG instances. A running vGPU is such a process.
    has_processes: bool = False
    may_be_persistent: bool = True

    @property
    def why_blind(self) -> str | None:
        """Why nothing is known of a GPU that may well be working, for the host too."""
        return None if self.fault else self.unknown


@dataclass(frozen=True, slots=True)
class MigDevice:
    uuid: str
    is_busy: bool


@contextmanager
def started(kernel: Kernel, *, with_gpus: bool = True) -> Iterator[Any]:
    nvml = kernel.library("pynvml")
    try:
        nvml.nvmlInitWithFlags(
            0 if with_gpus else nvml.NVML_INIT_FLAG_NO_GPUS | nvml.NVML_INIT_FLAG_NO_ATTACH
        )
    except nvml.NVMLError as error:
        if error.value == nvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            raise NoNvml("NVML's library, libnvidia-ml.so.1, is not installed") from None
        raise NoNvml(f"NVML does not start: {error}") from None
    try:
        yield nvml
    finally:
        with suppress(nvml.NVMLError):
            nvml.nvmlShutdown()


def why_unusable(kernel: Kernel) -> str | None:
    try:
        with started(kernel, with_gpus=False):
            return None
    except NoNvml as error:
        return str(error)


@contextmanager
def opened(session: AbstractContextManager[Any], address: Address, what: str) -> Iterator["Gpu"]:
    with session as nvml:
        try:
            yield Gpu(nvml, address)
        except nvml.NVMLError as error:
            kinds = {nvml.NVML_ERROR_IN_USE: InUse, nvml.NVML_ERROR_GPU_IS_LOST: DeviceUnavailable}
            raise kinds.get(error.value, HostError)(f"{what} on {address} failed: {error}.") from None


def facts_of(session: AbstractContextManager[Any], address: Address) -> Facts:
    try:
        with opened(session, address, "Asking NVML") as gpu:
            return gpu.facts()
    except NoNvml as error:
        return Facts(unknown=str(error))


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
            fault = faults.get(error.value)
            return Facts(unknown=fault or f"NVML fails on it: {error}", fault=fault)

    def module_id(self) -> int | None:
        """None unless it is on a board."""
        # Without the last argument, pynvml has all threads share one buffer for the answer.
        return self._optional(self._nvml.nvmlDeviceGetModuleId, self._device(), c_uint()) or None

    def wait_for_scrub(self, seconds: float) -> str | None:
        """Returns why the scrub was not seen to end. One in the background shows only as load."""

        def is_idle() -> bool:
            load = self._nvml.nvmlDeviceGetUtilizationRates(self._device())
            return not (load.gpu or load.memory)

        try:
            return None if wait_until(is_idle, seconds) else f"it is still busy after {seconds:.0f} s"
        except self._nvml.NVMLError as error:
            return f"NVML does not tell its load: {error}"

    def set_ecc_mode(self, is_on: bool) -> None:
        """It is pending until a reset."""
        self._nvml.nvmlDeviceSetEccMode(self._device(), int(is_on))

    def set_mig_mode(self, is_on: bool) -> bool:
        """Whether all is done that NVML can do. If so it may still need a reset; if not, the GPU is busy."""
        nvml = self._nvml
        status = nvml.nvmlDeviceSetMigMode(self._device(), int(is_on))
        if status not in (nvml.NVML_SUCCESS, nvml.NVML_ERROR_RESET_REQUIRED, nvml.NVML_ERROR_IN_USE):
            raise nvml.NVMLError(status)
        return bool(status != nvml.NVML_ERROR_IN_USE)

    def set_persistence(self, is_on: bool) -> bool:
        """Whether that changed it."""
        if is_change := bool(self._nvml.nvmlDeviceGetPersistenceMode(device := self._device())) != is_on:
            self._nvml.nvmlDeviceSetPersistenceMode(device, int(is_on))
        return is_change

    def make(self, wanted: Instance) -> None:
        """Make the GPU instance if it is not there, with one compute instance that fills it."""
        nvml = self._nvml
        if (instance := self._find(wanted)) is None:
            place = nvml.c_nvmlGpuInstancePlacement_t(wanted.cells[0], len(wanted.cells))
            instance = nvml.nvmlDeviceCreateGpuInstanceWithPlacement(
                self._device(), wanted.profile_id, byref(place)
            )
        if not self._compute_instances(instance):
            # Two profiles may have as many slices, and only one of them all the multiprocessors.
            largest = max(
                self._compute_profiles(instance), key=lambda one: (one.multiprocessorCount, one.sliceCount)
            )
            nvml.nvmlGpuInstanceCreateComputeInstance(instance, largest.id)

    def remove(self, unwanted: Instance) -> None:
        if (instance := self._find(unwanted)) is not None:
            for compute_instance in self._compute_instances(instance):
                self._nvml.nvmlComputeInstanceDestroy(compute_instance)
            self._nvml.nvmlGpuInstanceDestroy(instance)
            if self._find(unwanted) is not None:
                raise HostError(f"A MIG instance of {self._address} is still there after its removal.")

    def instance_id(self, wanted: Instance) -> int | None:
        instance = self._find(wanted)
        return None if instance is None else int(self._nvml.nvmlGpuInstanceGetInfo(instance).id)

    def mig_devices(self, instance_id: int) -> list[MigDevice]:
        """One for each of its compute instances."""
        nvml, device, found = self._nvml, self._device(), []
        for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(device)):
            mig = self._unless(
                [nvml.NVML_ERROR_NOT_FOUND], nvml.nvmlDeviceGetMigDeviceHandleByIndex, device, index
            )
            if mig is not None and nvml.nvmlDeviceGetGpuInstanceId(mig) == instance_id:
                found.append(MigDevice(nvml.nvmlDeviceGetUUID(mig), self._has_processes(mig)))
        return found

    def _device(self) -> Any:
        nvml, (domain, bus, slot, function) = self._nvml, self._address
        try:
            return nvml.nvmlDeviceGetHandleByPciBusId(f"{domain:08X}:{bus:02X}:{slot:02X}.{function:X}")
        except nvml.NVMLError as error:
            if error.value == nvml.NVML_ERROR_NOT_FOUND:
                raise NoNvml(f"NVML does not see {self._address}") from None
            if error.value == nvml.NVML_ERROR_UNKNOWN:
                raise NoNvml(
                    f"NVIDIA's driver cannot start {self._address}, as with a GPU in a confidential mode"
                ) from None
            raise

    def _optional(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """None where this GPU, or this version of its driver, has no such thing."""
        absent = (self._nvml.NVML_ERROR_NOT_SUPPORTED, self._nvml.NVML_ERROR_FUNCTION_NOT_FOUND)
        return self._unless(absent, function, *arguments)

    def _listed(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Like `_optional`, and also None for an index or an id that this driver does not know."""
        return self._unless([self._nvml.NVML_ERROR_INVALID_ARGUMENT], self._optional, function, *arguments)

    def _unless(self, absent: Collection[int], function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except self._nvml.NVMLError as error:
            if error.value not in absent:
                raise
            return None

    def _facts(self, device: Any) -> Facts:
        nvml = self._nvml
        mig, pending_mig = self._switches(nvml.nvmlDeviceGetMigMode, device)
        ecc, pending_ecc = self._switches(nvml.nvmlDeviceGetEccMode, device)
        factory_ecc, *_ = self._switches(nvml.nvmlDeviceGetDefaultEccMode, device)
        infos = self._profile_infos(device) if mig else []
        return Facts(
            fault=self._fault(device),
            modes=Modes(mig, ecc),
            pending_modes=Modes(pending_mig, pending_ecc),
            factory_modes=Modes(
                None if mig is None else False, None if ecc is None else factory_ecc is not False
            ),
            profiles=[self._profile(device, info) for info in infos],
            instances=[instance for info in infos for instance in self._instances(device, info)],
            vgpu_types=[
                self._vgpu_type(device, number)
                for number in self._optional(nvml.nvmlDeviceGetSupportedVgpus, device) or ()
            ],
            has_processes=not mig and self._has_processes(device),
            may_be_persistent=self._optional(nvml.nvmlDeviceGetPersistenceMode, device) != 0,
        )

    def _has_processes(self, device: Any) -> bool:
        """A GPU may lack graphics, but a list of compute processes that fails is not an empty one."""
        computing = self._nvml.nvmlDeviceGetComputeRunningProcesses(device)
        return bool(computing or self._optional(self._nvml.nvmlDeviceGetGraphicsRunningProcesses, device))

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
            # A driver from before that field knows no such id.
            if answer.nvmlReturn in (nvml.NVML_ERROR_NOT_SUPPORTED, nvml.NVML_ERROR_INVALID_ARGUMENT):
                continue
            if answer.nvmlReturn != nvml.NVML_SUCCESS:
                raise nvml.NVMLError(answer.nvmlReturn)
            if action := answer.value.uiVal:
                return f"its driver asks for {_RECOVERY_ACTIONS.get(action, f'the recovery action {action}')}"
        return None

    def _vgpu_type(self, device: Any, number: int) -> VgpuType:
        nvml = self._nvml
        profile_id = self._listed(nvml.nvmlVgpuTypeGetGpuInstanceProfileId, number)
        return VgpuType(
            name=f"{TYPE_PREFIX}{number}",
            label=nvml.nvmlVgpuTypeGetName(number),
            megabytes=nvml.nvmlVgpuTypeGetFramebufferSize(number) >> 20,
            most=nvml.nvmlVgpuTypeGetMaxInstances(device, number),
            profile_id=None if profile_id == _NO_PROFILE else profile_id,
        )

    def _profile_infos(self, device: Any) -> list[Any]:
        """Only this call takes a profile's index. All others take the id that it gives."""
        ask = self._nvml.nvmlDeviceGetGpuInstanceProfileInfo
        return [info for index in _PROFILE_INDEXES if (info := self._listed(ask, device, index)) is not None]

    def _profile(self, device: Any, info: Any) -> MigProfile:
        # pynvml's own structures decode their text.
        name = (info.name.decode() if isinstance(info.name, bytes) else info.name).removeprefix("MIG ")
        named = _PROFILE_NAME.fullmatch(name)
        gigabytes = int(named[1]) if named else math.ceil(info.memorySizeMB / 1024)
        nvml, count = self._nvml, c_uint(0)
        nvml.nvmlDeviceGetGpuInstancePossiblePlacements(device, info.id, None, byref(count))
        places = (nvml.c_nvmlGpuInstancePlacement_t * count.value)()
        nvml.nvmlDeviceGetGpuInstancePossiblePlacements(device, info.id, places, byref(count))
        # One that has all the media engines can be anywhere, but only once.
        placements = sorted(map(_cells, places))[: info.instanceCount]
        return MigProfile(info.id, name, gigabytes, info.sliceCount, placements, bool(named and named[2]))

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
        infos = (self._listed(ask, instance, index, shared) for index in _PROFILE_INDEXES)
        return [info for info in infos if info is not None]

    def _compute_instances(self, instance: Any) -> list[Any]:
        """Those of every profile are listed, since a tenant may have replaced the one that we made."""
        nvml, found = self._nvml, []
        for info in self._compute_profiles(instance):
            handles, count = (nvml.c_nvmlComputeInstance_t * info.instanceCount)(), c_uint(0)
            nvml.nvmlGpuInstanceGetComputeInstances(instance, info.id, handles, byref(count))
            found += handles[: count.value]
        return found


def _cells(placement: Any) -> tuple[int, ...]:
    return tuple(range(placement.start, placement.start + placement.size))
