"""Run it with tools/benchmark, which installs Keystone, Placement and Cyborg 17."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.beside_17 import growth, works
from benchmarks.beside_17.contenders import Cyborg17, Ours
from cyborg.tests.cloud.foundation import Foundation


def _show(title: str, results: works.Results) -> None:
    for work, figures in results:
        print(
            f"{title}: {work}: " + ", ".join(f"{value:g} {name}" for name, value in figures.items()),
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/benchmark beside_17", description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="how long each piece of work is repeated")
    parser.add_argument("--only-ours", action="store_true", help="leave Cyborg 17 out")
    parser.add_argument(
        "--growth", type=int, metavar="CYCLES", help="instead, watch our memory over that many"
    )
    parser.add_argument("--through-agent", action="store_true", help="with --growth, use simulated cards")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Foundation.running(Path(directory)) as cloud:
        for kind in (Ours,) if options.only_ours or options.growth else (Ours, Cyborg17):
            with kind(cloud) as contender:
                if options.growth:
                    results = growth.sample(contender, options.growth, through_agent=options.through_agent)
                else:
                    results = works.everything(contender, options.seconds)
                _show(contender.title, results)


if __name__ == "__main__":
    main()
