"""Printing what was measured."""

import statistics
from collections.abc import Sequence


def say(line: str) -> None:
    print(line, flush=True)


def spread(seconds: Sequence[float]) -> str:
    ordered = sorted(1000 * one for one in seconds)
    high = ordered[int(0.95 * len(ordered))]
    return (
        f"median {statistics.median(ordered):.1f} ms, 95% {high:.1f}, most {ordered[-1]:.1f} ({len(ordered)})"
    )
