"""cyborg-manage selftest on a real kernel, and its stand-in consumers against real counterparts."""

import errno
import re
import shlex
import subprocess
from contextlib import ExitStack, suppress

import pytest

from cyborg.drivers.gpu.nvidia.software import cuda
from cyborg.drivers.storage.spdk import initiators
from cyborg.host.errors import HostError
from cyborg.host.kernel import Kernel
from cyborg.tests.kernel.inside import agent, consumer, nvme, nvmet, pci_sim, server
from cyborg.tests.kernel.lab.compute_host import ComputeHost
from cyborg.tests.kernel.lab.equipment import MDEV_PARENT, MDEV_TYPE, NVME_DISK, Disk, Equipment
from cyborg.tests.support.clients import new_uuid
from cyborg.tests.support.programs import BIN
from cyborg.tests.support.site import config_text
from cyborg.tests.support.waiting import TIMEOUT, eventually

CARD, PARENT = "0100:01:00.0", "0100:02:00.0"
NQN, HOST_NQN = "nqn.2026-01.com.example:volume", "nqn.2026-01.com.example:host"
NEW_HOST = Equipment(
    name="selftest",
    options={
        "agent": {"enabled_drivers": "nvme_driver, lvm_driver", "probe_timeout": 60},
        "nvme": {"device_spec": {"address": NVME_DISK}},
        "lvm": {"device_spec": {"volume_group": "scratch"}},
    },
    disks={"data": Disk(16), "pv": Disk(1024 + 16, options="discard=unmap")},
    devices="""
        -device pcie-root-port,id=slot1,chassis=1,addr=5 -device nvme,bus=slot1,serial=private,drive=data
        -device virtio-blk-pci,drive=pv,addr=6
    """,
)
# A GPU's memory is the process's own, and only the MIG device "MIG-good" exists.
LIBCUDA = """
#include <stdlib.h>
#include <string.h>
typedef unsigned long long pointer;
int cuInit(unsigned flags) { return strcmp(getenv("CUDA_VISIBLE_DEVICES"), "MIG-good") ? 100 : 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuCtxCreate_v2(void **context, unsigned flags, int device) { return 0; }
int cuMemAlloc_v2(pointer *memory, size_t size) { *memory = (pointer)malloc(size); return 0; }
int cuMemsetD8_v2(pointer to, unsigned char byte, size_t size) { memset((void *)to, byte, size); return 0; }
int cuMemcpyDtoH_v2(void *to, pointer from, size_t size) { memcpy(to, (void *)from, size); return 0; }
"""


@pytest.fixture
def new_host(image, tmp_path):
    """Its agent has never run."""
    host = ComputeHost(image, tmp_path, None, NEW_HOST)
    with ExitStack() as stack:
        stack.callback(host.power_off)
        host.power_on()
        host.guest.shell(
            f"modprobe -a virtio_blk ext4 nvme dm_mod; mkdir -p {agent.HOME};"
            f"mount -t ext4 /dev/vda {agent.HOME}; DM_DISABLE_UDEV=1 vgcreate scratch /dev/vdb"
        )
        host.guest.call(agent.install, config_text(NEW_HOST.options))
        yield host
        host.guest.check_kernel()


def selftest(host, device):
    report = host.guest.shell(f"{shlex.quote(str(BIN))}/cyborg-manage selftest {device} --yes")
    print(report)
    assert report.endswith("Passed.")
    return report


@pytest.mark.periodic
def test_an_operator_tries_a_new_hosts_devices_as_root(new_host):
    guest = new_host.guest
    report = selftest(new_host, NVME_DISK)
    assert all(
        re.search(line, report) for line in ("VFIO shows 1b36:0010", r"NVMe firmware: +\d", "no mark +ok")
    )
    assert "private" not in report
    assert b"selftest" not in new_host.disk_file("data").read_bytes()
    assert "its block device has 1073741824 bytes" in selftest(new_host, "lvm:scratch")
    assert guest.shell(f"find {agent.HOME}/agent ! -user {agent.USER}") == ""


def test_its_vfio_consumer_opens_a_function_and_an_mdev_and_keeps_others_out(guest):
    guest.load_pci_sim()
    guest.call(pci_sim.plug, CARD)
    guest.call(nvme.rebind, CARD, "vfio-pci")
    guest.call(pci_sim.plug, PARENT, MDEV_PARENT)
    guest.call(
        server.write,
        pci_sim.DEVICES / PARENT / f"mdev_supported_types/{MDEV_TYPE}/create",
        uuid := new_uuid(),
    )
    assert guest.call(consumer.open_twice, "pci", CARD) == ("361bf000", errno.EBUSY)
    assert guest.call(consumer.open_twice, "mdev", uuid) == ("361bf300", errno.EBUSY)


def test_its_nvme_initiator_is_understood_by_linuxs_own_target(guest):
    guest.call(nvmet.export, NQN, HOST_NQN)
    guest.call(nvmet.connect, NQN, HOST_NQN)
    with pytest.raises(HostError, match="status 0x184"):
        guest.call(nvmet.connect, NQN, f"{HOST_NQN}2")


def test_its_vhost_consumer_is_understood_by_qemus_own_back_end(tmp_path_factory):
    path = tmp_path_factory.mktemp("vhost") / "socket"
    export = f"vhost-user-blk,id=export,node-name=disk,writable=on,addr.type=unix,addr.path={path}"
    command = [
        "qemu-storage-daemon",
        "--blockdev",
        f"null-co,node-name=disk,size={3 << 30}",
        "--export",
        export,
    ]

    def connected():
        with suppress(FileNotFoundError, ConnectionRefusedError):
            return Kernel().connect(str(path), TIMEOUT)

    with subprocess.Popen(command) as daemon, ExitStack() as stack:
        stack.callback(daemon.kill)
        connection = stack.enter_context(eventually(connected, "the back end to listen"))
        assert initiators.vhost_capacity(connection) == 3 << 30


def test_its_cuda_process_calls_a_c_library_and_passes_on_its_errors(tmp_path, monkeypatch):
    library = tmp_path / "libcuda.so.1"
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-o", library, "-"], input=LIBCUDA.encode(), check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    with cuda.process_on("MIG-good"):
        pass
    with pytest.raises(HostError, match="cuInit failed with the error 100"), cuda.process_on("MIG-gone"):
        pass
