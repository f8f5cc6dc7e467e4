"""Nova's cycle on both contenders in turn, since a machine's speed drifts within minutes."""

import statistics
from typing import Any

from benchmarks.beside_17 import works
from benchmarks.beside_17.contenders import Cyborg17, Ours
from benchmarks.beside_17.meter import Figures

_CLIENTS = 16


def compare_cycles(cloud: Any, rounds: int, seconds: float, workers: int) -> works.Results:
    """Each round's figures, and then the medians of the rounds' gains."""
    latencies, throughputs = [], []
    for number in range(1, rounds + 1):
        alone: list[Figures] = []
        together: list[Figures] = []
        for kind in (Ours, Cyborg17):
            with kind(cloud, workers) as contender:
                targets = works.fake_targets(contender)
                alone.append(works.cycles(contender, targets, seconds))
                yield f"round {number}, {kind.title}, cycle", alone[-1]
                together.append(works.cycles(contender, targets, seconds, _CLIENTS))
                yield f"round {number}, {kind.title}, {_CLIENTS} clients", together[-1]
        latencies.append(alone[1]["median ms"] / alone[0]["median ms"])
        throughputs.append(together[0]["per second"] / together[1]["per second"])
    for work, gains in (("cycle", latencies), (f"{_CLIENTS} clients", throughputs)):
        summary = {"median": statistics.median(gains), "least": min(gains), "most": max(gains)}
        yield f"gain, {work}", {name: round(gain, 1) for name, gain in summary.items()}
