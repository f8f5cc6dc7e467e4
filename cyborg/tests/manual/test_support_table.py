import re
import runpy
from importlib.metadata import distribution
from pathlib import Path

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "doc/admin/devices/delegating.md").read_text()


def test_the_support_table_is_what_the_drivers_declare():
    table = runpy.run_path(str(ROOT / "tools/support_table.py"))["table"]()
    assert f"\n\n{table}\n" in PAGE, "Run tools/generate-samples."
    assert "| `intel_qat_driver` | Yes | Yes | Yes | Yes |  | Simulator: **experimental** |  |" in table
    assert "| `mdev_driver` |  | Yes |  |  |  | Kernel |  |" in table
    assert "| Kernel | `managed: false`, VFs (Simulator: **experimental**) |" in table


def test_the_manual_says_what_each_driver_offers():
    rows = PAGE.partition("| Driver | Offers |")[2].partition("\n\n")[0].splitlines()[2:]
    described = {name for row in rows for name in re.findall(r"`(\w+)`", row.split(" | ")[0])}
    assert (
        described == distribution("cyborg-accel").entry_points.select(group="cyborg.accelerator.driver").names
    )
