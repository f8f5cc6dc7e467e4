"""Print the oldest supported version of each dependency as a pin, or check that those are installed."""

import argparse
import configparser
import sys
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).parents[1]
# The `openstack` command brings these, so only the tests require them.
CLIENT = ("cliff", "osc-lib", "python-openstackclient")


def requirements_in(text: str) -> list[Requirement]:
    lines = (line.partition("#")[0].strip() for line in text.splitlines())
    return [Requirement(line) for line in lines if line]


def floors() -> dict[str, Version]:
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    wanted = requirements_in("\n".join([(ROOT / "requirements.txt").read_text(), *setup["extras"].values()]))
    for_tests = requirements_in((ROOT / "test-requirements.txt").read_text())
    found = {}
    for requirement in [*wanted, *(one for one in for_tests if one.name in CLIENT)]:
        lowest = [Version(bound.version) for bound in requirement.specifier if bound.operator == ">="]
        if not lowest:
            sys.exit(f"{requirement.name} has no floor. Write it as NAME>=VERSION.")
        found[requirement.name] = max(lowest)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="Fail unless this environment has the floors.")
    if not parser.parse_args().check:
        print("\n".join(f"{name}=={floor}" for name, floor in floors().items()))
    elif others := [
        f"{name} is at {installed}, and not at its floor, {floor}."
        for name, floor in floors().items()
        if (installed := Version(metadata.version(name))) != floor
    ]:
        sys.exit("\n".join(others))


if __name__ == "__main__":
    main()
