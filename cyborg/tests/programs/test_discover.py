"""cyborg-manage discover"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from cyborg.sim.cards import Card
from cyborg.sim.host import SimulatedHost
from cyborg.tests.support.site import GPU, OTHER_GPU, config_text, gpu


@pytest.fixture
def host(tmp_path):
    host = SimulatedHost(tmp_path / "host")
    nic = Card("0000:18:00.0", "8086:1572", "0200", driver="i40e", interface="eno1", used_by_host=True)
    host.set_cards([gpu(), gpu(OTHER_GPU, boot_vga=True), nic, Card("10000:00:04.0", "8086:0a54", "0108")])
    return host


def discover(tmp_path, configuration, *arguments):
    (tmp_path / "cyborg.conf").write_text(configuration)
    program = Path(sys.executable).with_name("cyborg-manage")
    command = [program, "--config-file", tmp_path / "cyborg.conf", "discover", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def files_in(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_it_says_why_each_device_is_or_is_not_delegated_and_changes_nothing(tmp_path, host):
    before = files_in(host.root)
    specs = [{"vendor_id": "10de"}, {"address": "10000:00:04.0"}]
    configuration = config_text(
        {"agent": {"enabled_drivers": "pci_driver"}, "pci": {"passthrough_whitelist": specs}}
    )
    rows = json.loads(
        discover(tmp_path, configuration, "--format=json", "--sysfs-root", host.root / "sys").stdout
    )
    expected = [
        ("0000:18:00.0", None, "eno1 is up"),
        (GPU, "pci_driver", "device_spec names it"),
        (OTHER_GPU, None, "console"),
        ("10000:00:04.0", None, "NVMe"),
    ]
    for row, (address, driver, reason) in zip(rows, expected, strict=True):
        assert (row["address"], row["driver"], row["delegated"]) == (address, driver, driver is not None)
        assert reason in row["reason"]
    assert files_in(host.root) == before


def test_the_lines_at_the_end_of_the_table_delegate_a_device(tmp_path, host):
    table = discover(tmp_path, "", "--sysfs-root", host.root).stdout
    assert table.splitlines()[-1].startswith("device_spec = ")
    rows = json.loads(
        discover(
            tmp_path, table[table.rindex("[agent]\n") :], "--format=json", "--sysfs-root", host.root
        ).stdout
    )
    assert [row["address"] for row in rows if row["delegated"]] == [GPU]


def test_it_lists_this_machines_devices(tmp_path):
    rows = json.loads(discover(tmp_path, "", "--format=json").stdout)
    assert {row["address"] for row in rows} == {path.name for path in Path("/sys/bus/pci/devices").glob("*")}
    assert not any(row["delegated"] for row in rows)


def test_a_mistake_is_named(tmp_path):
    for configuration, arguments, cause in [
        ("", ["--sysfs-root", tmp_path], "--sysfs-root"),
        ("[agent]\nenabled_drivers = pci", [], "[agent] enabled_drivers: there is no driver 'pci'"),
        ("[pci]\nexclude_list = 3b", [], "[pci] exclude_list"),
    ]:
        result = discover(tmp_path, configuration, *arguments)
        assert (result.returncode, cause in result.stderr, "Traceback" in result.stderr) == (1, True, False)
