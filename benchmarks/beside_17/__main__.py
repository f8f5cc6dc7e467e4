"""Run it with tools/benchmark, which installs Keystone, Placement and Cyborg 17."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.beside_17 import growth, rounds, works
from benchmarks.beside_17.contenders import Cyborg17, Ours
from cyborg.tests.cloud.foundation import Foundation
from cyborg.tests.support.servers import DurableMariaDB


def _show(title: str, results: works.Results) -> None:
    for work, figures in results:
        print(
            f"{title}: {work}: " + ", ".join(f"{value:g} {name}" for name, value in figures.items()),
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/benchmark beside_17", description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="how long each piece of work is repeated")
    parser.add_argument("--rounds", type=int, default=3, help="how often the two take turns at Nova's cycle")
    parser.add_argument(
        "--api-workers",
        type=int,
        default=os.cpu_count(),
        help="of each; by default one per CPU, as in cyborg-api",
    )
    parser.add_argument("--only-cycle", action="store_true", help="leave the other pieces of work out")
    parser.add_argument("--only-ours", action="store_true", help="leave Cyborg 17 and the rounds out")
    parser.add_argument(
        "--growth", type=int, metavar="CYCLES", help="instead, watch our memory over that many"
    )
    parser.add_argument("--through-agent", action="store_true", help="with --growth, use simulated cards")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as directory,
        Foundation.running(Path(directory), DurableMariaDB) as cloud,
    ):
        if options.growth:
            with Ours(cloud, 1) as ours:
                _show(ours.title, growth.sample(ours, options.growth, through_agent=options.through_agent))
            return
        if not options.only_ours:
            _show("both", rounds.compare_cycles(cloud, options.rounds, options.seconds, options.api_workers))
        if options.only_cycle:
            return
        for kind in (Ours,) if options.only_ours else (Ours, Cyborg17):
            with kind(cloud, options.api_workers) as contender:
                _show(contender.title, works.everything(contender, options.seconds))


if __name__ == "__main__":
    main()
