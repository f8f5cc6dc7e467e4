"""Elastic GPUs against passthrough and fixed layouts: python -m benchmarks.elastic_gpus"""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Final

from benchmarks import gpu_fleets
from benchmarks.gpu_demand import GPU_MEMORY, GPUS, HOURS, LOADS, MIXES, SEEDS, Request, trace

_WORTH: Final[Mapping[str, gpu_fleets.Worth]] = {
    "Requests served": lambda request: 1,
    "Memory in use": lambda request: request.gb_hours,
}
_BASELINES: Final = ("Passthrough", "Fixed, one size a card", "Fixed, mixed")
_ELASTIC: Final = {f"Elastic, {picker}": picker for picker in gpu_fleets.PICKERS}
_CARDS: Final = {"MIG": gpu_fleets.MIG_CARD, "time-sliced": gpu_fleets.TIME_SLICED_CARD}
_RACING: Final = (1, 2, 8, 32)
_SMALL_FLEET: Final = 2


def _shares(traces: Sequence[Sequence[Request]]) -> dict[str, dict[str, float]]:
    """By measure and by way of running the fleet. Each trace and measure has its own best layout."""
    totals = {measure: dict.fromkeys((*_BASELINES, *_ELASTIC, "One pool"), 0.0) for measure in _WORTH}
    for requests in traces:
        served = {name: gpu_fleets.elastic(requests, picker).served for name, picker in _ELASTIC.items()}
        served["Passthrough"] = gpu_fleets.passthrough(requests)
        served["One pool"] = gpu_fleets.one_pool(requests)
        for measure, worth in _WORTH.items():
            for name, some in served.items():
                totals[measure][name] += sum(map(worth, some))
            totals[measure]["Fixed, one size a card"] += gpu_fleets.best_fixed(requests, worth, mixed=False)
            totals[measure]["Fixed, mixed"] += gpu_fleets.best_fixed(requests, worth, mixed=True)
    wholes = (sum(map(len, traces)), len(traces) * GPUS * GPU_MEMORY * HOURS)
    return {
        measure: {name: total / whole for name, total in totals[measure].items()}
        for measure, whole in zip(_WORTH, wholes, strict=True)
    }


def _print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print(f"{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print()


def _compare(load: float) -> None:
    shares = {mix: _shares([trace(mix, seed, load) for seed in SEEDS]) for mix in MIXES}
    for measure in _WORTH:
        found = [shares[mix][measure] for mix in MIXES]
        rows = [[name, *(f"{one[name]:.1%}" for one in found)] for name in found[0]]
        rows += [
            [f"{name} ÷ {baseline}", *(f"{one[name] / one[baseline]:.2f}" for one in found)]
            for name in _ELASTIC
            for baseline in _BASELINES
        ]
        _print_table(f"With demand for {load:.0%} of the memory", [measure, *MIXES], rows)


def _race() -> None:
    rows = []
    for (kind, card), gpus, picker in product(_CARDS.items(), (GPUS, _SMALL_FLEET), gpu_fleets.PICKERS):
        traces = [trace(mix, SEEDS[0], LOADS[0], gpus) for mix in MIXES]
        rows.append([kind, str(gpus), picker])
        for racing in _RACING:
            outcomes = [
                gpu_fleets.elastic(one, picker, racing=racing, gpus=gpus, card=card) for one in traces
            ]
            failed = sum(one.failed for one in outcomes)
            rows[-1].append(f"{failed} ({failed / (failed + sum(len(one.served) for one in outcomes)):.2%})")
    header = ["Cards", "GPUs", "Candidate", *(f"{racing} at once" for racing in _RACING)]
    _print_table("Admitted claims that fail to bind", header, rows)


def main() -> None:
    for load in LOADS:
        _compare(load)
    _race()


if __name__ == "__main__":
    main()
