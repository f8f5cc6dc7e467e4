"""Our calls to Fabric Manager's library, against one in C that shares no code with them."""

import subprocess
from pathlib import Path

import pytest

from cyborg.drivers.gpu.nvidia.software import nvfm
from cyborg.drivers.gpu.nvidia.software.nvfm import Answer, Call, Function, Partition, Status
from cyborg.host.errors import HostError
from cyborg.host.kernel import Kernel
from cyborg.host.pci import Address

pytestmark = pytest.mark.slow


@pytest.fixture
def kernel(tmp_path):
    source, log = Path(__file__).with_name("nvfm.c"), f'-DLOG="{tmp_path}/log"'
    subprocess.run(["gcc", "-shared", "-fPIC", log, "-o", tmp_path / "libnvfm.so.1", source], check=True)
    return Kernel(tmp_path / "sys")


def ask(kernel, *call, seconds=30):
    with kernel.lock("test") as lock:
        return nvfm.ask(kernel, Call(*call), seconds, lock, str(kernel.path("/libnvfm.so.1")))


def test_each_call_arrives_with_its_arguments_and_each_answer_comes_back(kernel, tmp_path):
    status, partitions = ask(kernel, "/run/fm", Function.LIST)
    assert (status, len(partitions), partitions[0]) == (0, 64, Partition(100, False, (16,)))
    assert partitions[-1] == Partition(163, True, tuple(range(16, 0, -1)))

    vfs = [Address.parse("0001:c3:02.4"), Address.parse("0000:1b:00.5")]
    calls = [
        ("192.0.2.1:7000", Function.ACTIVATE, [3]),
        ("3:7000", Function.ACTIVATE_WITH_VFS, [4], vfs),
        ("/run/old", Function.DEACTIVATE, [5]),
        ("/run/fm", Function.SET_ACTIVATED, [7, 2]),
        ("/run/fm", Function.SET_ACTIVATED, []),
        ("/run/away", Function.LIST),
    ]
    assert [ask(kernel, *one) for one in calls] == [Answer(one) for one in (0, 0, -18, 0, 0, -9)]
    assert (tmp_path / "log").read_text().splitlines()[1:] == [
        "192.0.2.1:7000 unix=0 type=1 activate 3.",
        "3:7000 unix=0 type=3 activate 4 with 0001:c3:02.4 0000:1b:00.5.",
        "/run/old unix=1 type=0 deactivate 5.",
        "/run/fm unix=1 type=2 active 7 2.",
        "/run/fm unix=1 type=2 active.",
    ]


def test_a_library_that_hangs_crashes_or_is_missing_takes_only_its_own_call(kernel, tmp_path):
    assert ask(kernel, "/run/hangs", Function.LIST, seconds=1) == Answer(Status.TIMEOUT)
    with pytest.raises(HostError, match="Fabric Manager's library failed: exit status -6"):
        ask(kernel, "/run/crashes", Function.LIST)
    (tmp_path / "libnvfm.so.1").unlink()
    with pytest.raises(HostError, match=r"libnvfm\.so\.1: cannot open shared object file"):
        ask(kernel, "/run/fm", Function.LIST)
