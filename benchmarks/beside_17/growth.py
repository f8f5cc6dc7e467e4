"""Whether memory stays flat while the services work."""

from concurrent.futures import ThreadPoolExecutor

from benchmarks.beside_17 import works
from benchmarks.beside_17.contenders import Contender
from benchmarks.beside_17.meter import own_memory
from benchmarks.beside_17.nova_client import NovaClient

_SAMPLES = 10
_CLIENTS = 4


def sample(contender: Contender, cycles: int, *, through_agent: bool) -> works.Results:
    if through_agent:
        works.add_profile(contender, "card", "CUSTOM_PCI")
    targets = works.card_targets(contender, "eight", 8) if through_agent else works.fake_targets(contender)
    share = cycles // _SAMPLES // _CLIENTS

    def work(client: int) -> None:
        # Its own targets, so that no two clients want one card; and new tokens, which last an hour.
        nova, own = NovaClient(contender.settings), targets[client::_CLIENTS] or targets
        for number in range(share):
            nova.cycle(own[number % len(own)])

    with ThreadPoolExecutor(_CLIENTS) as pool:
        for step in range(1, _SAMPLES + 1):
            list(pool.map(work, range(_CLIENTS)))
            running = {name: process for name, process in contender.processes.items() if process.pid}
            sizes = {f"{name} MiB": own_memory(process) for name, process in running.items()}
            yield f"after {step * share * _CLIENTS:,} cycles", sizes
