"""python -m benchmarks.fleet NAME. The default sizes are the manual's."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.fleet import candidates, churn, edits, host, load, nova_owned, reads, searches, totals
from benchmarks.fleet.cloud import Cloud
from benchmarks.fleet.hardware import HOSTS_IN_A_RACK, Shape

_FLAGS = {
    "hosts": "a multiple of ten",
    "devices": "cards in each host",
    "seconds": "how long a phase is watched",
    "interval": "seconds between heartbeats",
    "audit_rate": "[conductor] audit_rate",
    "heartbeats": "heartbeats to measure, for each size of host",
    "per_minute": "servers to replace",
    "new_hosts": "hosts that send their first report in the last phase",
    "records": "usage records",
    "timeout": "seconds to wait for one search",
}
_CLOUD = {"interval": 60, "audit_rate": 10}
_BENCHMARKS = {
    "host": (host, {"heartbeats": 3000, **_CLOUD}),
    "load": (load, {"hosts": 10_000, "devices": 8, "seconds": 60, **_CLOUD}),
    "churn": (
        churn,
        {"hosts": 1000, "devices": 8, "seconds": 60, "per_minute": 60, "new_hosts": 50, **_CLOUD},
    ),
    "edits": (edits, {"hosts": 10_000, "devices": 8, **_CLOUD}),
    "totals": (totals, {"hosts": 10_000, "devices": 8, "records": 1_000_000, **_CLOUD}),
    "reads": (reads, {"hosts": 10_000, "devices": 8, **_CLOUD}),
    "searches": (searches, {"hosts": 10_000, "devices": 8, **_CLOUD}),
    "nova_owned": (nova_owned, {"hosts": 10_000, "devices": 8, "seconds": 60, "per_minute": 60, **_CLOUD}),
    "candidates": (candidates, {"hosts": 100, "devices": 8, "timeout": 30}),
}


def _positive(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number.")
    return int(text)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fleet")
    choices = parser.add_subparsers(dest="benchmark", required=True)
    for name, (module, defaults) in _BENCHMARKS.items():
        command = choices.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.add_argument("--keep", type=Path, help="a new directory, in which to leave the logs")
        for flag, default in defaults.items():
            about = f"{_FLAGS[flag]} (default {default})"
            command.add_argument(f"--{flag.replace('_', '-')}", type=_positive, default=default, help=about)
    choices.choices["candidates"].add_argument("--groups", type=_positive, nargs="+", default=[1, 2, 4, 6, 8])
    choices.choices["totals"].add_argument(
        "--dense", action="store_true", help="of each ten hosts, two have linked GPUs and two elastic ones"
    )
    choices.choices["load"].add_argument(
        "--roles", action="store_true", help="run two conductors for reports, and a third for binds"
    )
    arguments = parser.parse_args()
    if getattr(arguments, "hosts", 0) % HOSTS_IN_A_RACK:
        parser.error(f"--hosts must be a multiple of {HOSTS_IN_A_RACK}.")
    if arguments.keep and arguments.keep.exists():
        parser.error(f"{arguments.keep} exists.")
    return arguments


def _run(given: argparse.Namespace, directory: Path) -> None:
    if given.benchmark == "candidates":
        candidates.run(directory, given.hosts, given.devices, given.groups, given.timeout)
        return
    with Cloud.running(directory, given.interval, given.audit_rate) as cloud:
        if given.benchmark == "host":
            host.run(cloud, given.heartbeats)
        elif given.benchmark == "totals":
            totals.run(cloud, given.hosts, Shape(given.devices), given.records, is_dense=given.dense)
        elif given.benchmark == "searches":
            searches.run(cloud, given.hosts, Shape(given.devices))
        elif given.benchmark == "reads":
            reads.run(cloud, given.hosts, Shape(given.devices))
        elif given.benchmark == "load":
            if given.roles:
                cloud.divide_conductors()
            load.run(cloud, given.hosts, Shape(given.devices), given.seconds)
        elif given.benchmark == "edits":
            edits.run(cloud, given.hosts, Shape(given.devices))
        elif given.benchmark == "nova_owned":
            nova_owned.run(cloud, given.hosts, given.devices, given.seconds, given.per_minute / 60)
        else:
            rate = given.per_minute / 60
            churn.run(cloud, given.hosts, Shape(given.devices), given.seconds, rate, given.new_hosts)
        if errors := cloud.errors_logged():
            sys.exit(f"Cyborg logged {errors} lines of errors; --keep leaves the logs.")


if __name__ == "__main__":
    given = _arguments()
    with tempfile.TemporaryDirectory(prefix="cyborg-fleet-") as scratch:
        _run(given, (given.keep or Path(scratch)).absolute())
