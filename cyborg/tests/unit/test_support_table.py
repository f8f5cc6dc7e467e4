import re
from importlib.metadata import entry_points
from pathlib import Path

PAGE = Path(__file__).parents[3] / "doc/drivers.md"


def test_the_manual_says_what_each_driver_declares_it_was_tested_on():
    table = PAGE.read_text().partition("| Tested on |")[2].partition("\n\n")[0]
    documented = {}
    for row in table.splitlines()[2:]:
        names, _, tested_on, *_ = row.strip("| ").split(" | ")
        word = tested_on.split()[0].rstrip(",;").lower()
        documented |= dict.fromkeys(re.findall(r"`(\w+)`", names), word)
    drivers = entry_points(group="cyborg.accelerator.driver")
    assert documented == {entry.name: entry.load().tested_on for entry in drivers}
