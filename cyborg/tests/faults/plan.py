"""Which faults a seed gives, in which order, and how long each lasts."""

import itertools
from collections import Counter
from typing import NamedTuple

from cyborg.tests.faults.faults import REPLACE, RESTORE

_SECONDS = (0.2, 0.5, 1, 1, 2, 3)
# Longer than every timeout, and than three heartbeats.
_LONG_SECONDS = 15
_OLDEST_DUMP = 5


class Step(NamedTuple):
    kind: str
    seconds: float
    # Whether the database is dumped first, for a restore that is to come.
    dumps: bool


def plan(random, shares, count, long_share=0.0):
    """Every kind has had its share before any has more."""

    def shuffled():
        return random.sample(kinds := list(Counter(shares).elements()), len(kinds))

    def seconds(kind):
        return _LONG_SECONDS if kind == REPLACE or random.random() < long_share else random.choice(_SECONDS)

    kinds = list(itertools.islice(itertools.chain.from_iterable(iter(shuffled, None)), count))
    restores = (index for index, kind in enumerate(kinds) if kind == RESTORE)
    dumps = {max(index - random.randint(0, _OLDEST_DUMP), 0) for index in restores}
    return [Step(kind, seconds(kind), index in dumps) for index, kind in enumerate(kinds)]
