"""The memory of an idle agent and its privileged helper: sudo python -m benchmarks.agent_memory"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks.beside_17.meter import memory, own_memory, with_helper
from benchmarks.dense_hosts import site_in
from cyborg.local.placement_child import PlacementChild
from cyborg.objects.names import provider_uuid
from cyborg.sim.cards import Card
from cyborg.sim.host import SimulatedHost
from cyborg.tests.support.servers import RabbitMQ
from cyborg.tests.support.site import Site, config_text
from cyborg.tests.support.waiting import eventually

# No real card has this vendor, so the privileged helper is delegated nothing of this machine.
_VENDOR = "abcd"
_CARDS = [Card(f"0000:{bus:02x}:00.0", f"{_VENDOR}:0001", driver="card") for bus in range(16, 24)]
_AGENT = Path(__file__).with_name("beside_17") / "agent_with_helper.py"


def _if_alone(processes: Collection[psutil.Process]) -> float:
    """In MiB: about what their PSS would be if no other process used Python or its libraries."""
    files, anonymous = Counter[str](), 0
    for process in processes:
        maps = process.memory_maps()
        anonymous += sum(one.anonymous for one in maps)
        files |= Counter({one.path: one.rss - one.anonymous for one in maps})
    return (anonymous + files.total()) / 2**20


def _measure(site: Site, transport_url: str, name: str) -> tuple[float, float, float]:
    """Once each card has been bound and released."""
    host, file = SimulatedHost(site.directory / name), site.directory / f"{name}.conf"
    host.set_cards(_CARDS)
    options = {
        "DEFAULT": {"host": name, "state_path": host.root, "transport_url": transport_url},
        "agent": {"enabled_drivers": "pci_driver", "standalone": True, "simulated_host": host.root},
        "pci": {"device_spec": {"vendor_id": _VENDOR}},
    }
    file.write_text(config_text(*site.options, options))
    providers = [provider_uuid(f"{name}_{card.address}") for card in _CARDS]

    def are_all(state: str) -> bool:
        return len(site.admin.devices(hostname=name, device_state=state)) == len(_CARDS)

    with subprocess.Popen(
        [sys.executable, _AGENT, f"--config-file={file}"], stderr=subprocess.DEVNULL
    ) as agent:
        try:
            eventually(lambda: are_all("available"), "the agent's first report")
            requests = [site.admin.create("card")[0] for _ in providers]
            for request, provider in zip(requests, providers, strict=True):
                site.admin.bind([request], name, provider)
            eventually(lambda: {one["state"] for one in site.admin.requests()} == {"Bound"}, "the binds")
            site.admin.delete(*requests)
            eventually(lambda: are_all("available"), "the resets")
            time.sleep(3)
            processes = with_helper(agent)
            assert len(processes) == 2, processes
            return memory(agent), own_memory(agent), _if_alone(processes)
        finally:
            agent.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    runs = parser.parse_args().runs
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        placement = PlacementChild(directory / "placement", 0, durable=False)
        stack.callback(placement.stop)
        url = stack.enter_context(RabbitMQ(directory / "rabbitmq")).url()
        site = stack.enter_context(site_in(directory, placement.url, url))
        site.run()
        site.admin.profile("card", {"resources:CUSTOM_PCI": "1"})
        figures = [_measure(site, url, f"cn{number}") for number in range(runs)]
    titles = ("PSS", "anonymous", "PSS if no other process shared their libraries")
    for title, values in zip(titles, zip(*figures, strict=True), strict=True):
        print(f"{title}: {statistics.median(values):.1f} MiB")


if __name__ == "__main__":
    main()
