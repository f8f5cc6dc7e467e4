import pytest

from cyborg.sim import rack
from cyborg.tests.manual.reader import ROOT, blocks
from cyborg.tests.programs import forked

DRIVERS = "enabled_drivers = "


@pytest.mark.slow
def test_the_configuration_on_the_device_pages_has_no_mistake(tmp_path):
    """All examples are checked in one run, so each driver that any of them enables is enabled."""
    examples = [one for page in (ROOT / "doc/admin/devices").glob("*.md") for one in blocks(page, "ini")]
    lines = [line for one in examples for line in one.splitlines() if line.startswith(DRIVERS)]
    drivers = {name for line in lines for name in line.removeprefix(DRIVERS).split(", ")}
    assert {"nvidia_gpu_driver", "lvm_driver", "mdev_driver"} < drivers
    (directory := tmp_path / "etc").mkdir()
    for number, text in enumerate([*examples, f"[agent]\n{DRIVERS}{', '.join(drivers)}\n"]):
        (directory / f"{number:03}.conf").write_text(text)
    result = forked.run(tmp_path, "cyborg-manage", "--config-dir", directory, "check-config")
    assert (result.returncode, result.stdout.splitlines()[:-1]) == (0, [])


def test_the_rack_files_of_the_simulated_cards_can_be_read(tmp_path):
    names = []
    for text in blocks("doc/contributor/simulated-cards.md", "yaml"):
        (path := tmp_path / "rack.yaml").write_text(text)
        names += [host.name for host in rack.load(path)]
    assert names == ["cn1", "ai1", "storage1"]
