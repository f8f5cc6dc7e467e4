"""The long run: python -m cyborg.tests.faults.soak DIRECTORY"""

import argparse
import time
from contextlib import ExitStack
from pathlib import Path

from cyborg.cmd.placement_child import PlacementChild
from cyborg.tests.faults.cloud import AUDIT_INTERVAL
from cyborg.tests.faults.program import DEFECTS
from cyborg.tests.faults.run import started
from cyborg.tests.services.deployment import VHOST
from cyborg.tests.support.servers import MariaDB, RabbitMQ

_LONG_SHARE = 0.1


def _arguments():
    parser = argparse.ArgumentParser(description="Faults under load. It ends at the first broken promise.")
    parser.add_argument("directory", type=Path, help="a new directory, for the hosts and the logs")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--allocations", type=int, default=10_000, help="at least so many")
    parser.add_argument("--defect", choices=DEFECTS, help="break Cyborg, to see the run fail")
    arguments = parser.parse_args()
    if arguments.directory.exists():
        parser.error(f"{arguments.directory} exists already.")
    if arguments.faults < 1:
        parser.error("--faults must be at least 1.")
    return arguments


def main():
    given = _arguments()
    directory, began = given.directory.absolute(), time.monotonic()
    with ExitStack() as stack:
        placement = PlacementChild(directory / "placement", 0, durable=False)
        stack.callback(placement.stop)
        mariadb = stack.enter_context(MariaDB(directory / "mariadb"))
        rabbitmq = stack.enter_context(RabbitMQ(directory / "rabbitmq", vhosts=[VHOST]))
        run = stack.enter_context(
            started(directory, mariadb, rabbitmq, placement.url, seed=given.seed, defect=given.defect)
        )
        print(f"Running; follow {run.journal.path}", flush=True)
        run.start_load()
        try:
            run.inflict(given.faults, given.allocations, _LONG_SHARE)
            seconds = run.converge()
            run.empty()
        finally:
            for event, count in sorted(run.journal.counts.copy().items()):
                print(f"{count:7} {event}")
    print(f"Seed {given.seed}: no promise was broken in {time.monotonic() - began:.0f} s.")
    print(f"It converged {seconds:.0f} s after the last fault, with an audit every {AUDIT_INTERVAL} s.")


if __name__ == "__main__":
    main()
