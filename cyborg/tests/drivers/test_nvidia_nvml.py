"""The simulated NVML, and the driver's use of NVML, against the real module nvidia-ml-py."""

import ctypes
import inspect
import re
import time

import pynvml
import pytest

from cyborg.drivers.gpu.nvidia.software import nvml as drivers_nvml
from cyborg.host.kernel import Kernel
from cyborg.host.pci import Address
from cyborg.sim.hardware.nvidia.nvml import Nvml
from cyborg.tests.drivers.nvidia_cards import (
    GPU,
    card,
    gpus_fixture,  # noqa: F401
    tamper,
)

NAMES = [name for name in dir(Nvml) if not name.startswith("_")]


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [(one.name, repr(one.default)) for one in found if one.name != "self"]


def check_fields(simulated, real):
    fields = dict(real._fields_)
    assert [name for name in fields if hasattr(simulated, name)] == [name for name, _ in simulated._fields_]
    for name, kind in simulated._fields_:
        if hasattr(kind, "_fields_"):
            check_fields(kind, fields[name])
        else:
            assert kind is fields[name], name


def test_the_simulator_has_the_real_modules_signatures_constants_and_structures():
    for name in NAMES:
        simulated, real = getattr(Nvml, name), getattr(pynvml, name)
        if name.startswith("NVML_"):
            assert simulated == real, name
        elif name.startswith("nvml"):
            assert parameters(simulated) == parameters(real), name
        elif name == "NVMLError":
            assert simulated(19).value == real(19).value
        elif hasattr(simulated, "_fields_"):
            check_fields(simulated, real)
        else:
            assert (simulated, issubclass(real, ctypes._Pointer)) == (ctypes.c_void_p, True)


def test_the_driver_uses_only_what_is_simulated():
    used = set(re.findall(r"nvml\.((?:c_nvml|nvml|NVML)\w+)", inspect.getsource(drivers_nvml)))
    assert len(used) > 30
    assert used <= set(NAMES)


class LibraryInC:
    """Stands in for libnvidia-ml.so below the real module, and passes its calls on to the simulator."""

    def __init__(self, simulated):
        self._simulated = simulated

    def __getattr__(self, symbol):
        function = getattr(self._simulated, re.sub(r"(_v\d|V)$", "", symbol))

        def call(*arguments):
            try:
                return self._translate(function, [_plain(one) for one in arguments])
            except Nvml.NVMLError as error:
                return error.value

        return call

    def _translate(self, function, arguments):
        name = function.__name__
        if name.endswith("Instances") and "Max" not in name:
            *given, array, count = arguments
            function(*given, ctypes.cast(array, ctypes.POINTER(ctypes.c_void_p)), count)
        elif name == "nvmlDeviceGetFieldValues":
            (value,) = arguments[2]._obj
            _store(value, function(arguments[0], [value.fieldId])[0])
        elif name == "nvmlDeviceGetSupportedVgpus":
            device, count, array = arguments
            count._obj.value = len(types := function(device))
            if array is None:
                return pynvml.NVML_ERROR_INSUFFICIENT_SIZE
            array[:] = types
        elif name.endswith("RunningProcesses"):
            assert function(arguments[0]) == []
        else:
            count = sum(default == repr(inspect.Parameter.empty) for _, default in parameters(function))
            result = function(*arguments[:count])
            results = result if isinstance(result, list | tuple) else [result]
            for place, value in zip(arguments[count:] if result is not None else (), results, strict=False):
                _store(getattr(place, "_obj", place), value)
        return pynvml.NVML_SUCCESS


def _plain(argument):
    if isinstance(argument, ctypes._Pointer):
        return ctypes.cast(argument, ctypes.c_void_p).value
    if isinstance(argument, ctypes.c_char_p):
        return argument.value.decode()
    return argument.value if isinstance(argument, ctypes._SimpleCData) else argument


def _store(place, value):
    if isinstance(place, ctypes._Pointer):
        ctypes.c_void_p.from_buffer(place).value = value
    elif hasattr(value, "_fields_"):
        for name, kind in value._fields_:
            if hasattr(kind, "_fields_"):
                _store(getattr(place, name), getattr(value, name))
            else:
                setattr(place, name, getattr(value, name))
    else:
        place.value = value.encode() if isinstance(value, str) else value


def test_the_driver_gets_the_same_answers_through_the_real_module(gpus, monkeypatch):
    gpus.delegate(card(vgpu="vfio", module_id=3), elastic="mig_vgpu")
    monkeypatch.setattr(pynvml, "nvmlLib", LibraryInC(gpus.host.kernel.library("pynvml")))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    address, instance = Address.parse(GPU), drivers_nvml.Instance(9, (4, 5, 6, 7))
    with (
        drivers_nvml.opened(drivers_nvml.started(Kernel()), address, "Testing") as real,
        drivers_nvml.opened(drivers_nvml.started(gpus.host.kernel), address, "Testing") as simulated,
    ):
        real.make(instance)
        real.set_ecc_mode(False)
        assert real.set_mig_mode(True)
        assert [real.set_persistence(True), real.set_persistence(True)] == [True, False]
        facts = real.facts()
        assert facts == simulated.facts()
        assert real.module_id() == 3
        assert (facts.instances, facts.pending_modes) == ([instance], drivers_nvml.Modes(True, False))
        assert (len(facts.profiles), len(facts.vgpu_types)) == (7, 14)
        (device,) = real.mig_devices(instance_id := real.instance_id(instance))
        assert [device] == simulated.mig_devices(instance_id)
        with pytest.raises(pynvml.NVMLError_InsufficientResources):
            real.make(drivers_nvml.Instance(19, (4,)))
        real.remove(instance)
        tamper(gpus.host, mig=False)
        assert real.wait_for_scrub(0) is None
        tamper(gpus.host, scrubs_until=time.time() + 3600)
        assert "still busy" in real.wait_for_scrub(0)
        tamper(gpus.host, mig=True)
        assert simulated.facts().instances == []


def test_the_simulator_has_the_real_cards_hazards(gpus):
    gpus.delegate(card(vgpu="mdev"), elastic="mig")
    nvml = gpus.host.kernel.library("pynvml")
    nvml.nvmlInit()
    device = nvml.nvmlDeviceGetHandleByPciBusId("00000000:3B:00.0")
    assert nvml.nvmlDeviceGetGpuInstanceProfileInfo(device, pynvml.NVML_GPU_INSTANCE_PROFILE_3_SLICE).id == 9
    with pytest.raises(nvml.NVMLError, match="code 3"):
        nvml.nvmlDeviceGetGpuInstances(device, pynvml.NVML_GPU_INSTANCE_PROFILE_3_SLICE, None, None)
    assert nvml.nvmlDeviceSetMigMode(device, 0) == pynvml.NVML_ERROR_RESET_REQUIRED
    assert nvml.nvmlDeviceGetMigMode(device) == [1, 0]
    assert "unbindLock" in gpus.host.kernel.run(["sriov-manage", "-e", GPU], 60).stdout
    nvml.nvmlShutdown()
    assert gpus.host.kernel.run(["sriov-manage", "-e", GPU], 60).status == 0
