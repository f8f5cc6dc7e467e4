"""The pieces of work that are measured. Each is yielded with its figures."""

import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.beside_17 import reports, seeding
from benchmarks.beside_17.contenders import Contender, Ours, Sections
from benchmarks.beside_17.meter import Figures, measure, memory, with_helper
from benchmarks.beside_17.nova_client import NovaClient, Target
from cyborg.sim.cards import Card
from cyborg.sim.host import SimulatedHost

Results = Iterator[tuple[str, Figures]]
_FAKE: Sections = {"agent": {"enabled_drivers": "fake_driver"}}
# No real card has this vendor, so the privileged helper is delegated nothing of this machine.
_VENDOR = "abcd"
_LARGE, _HUGE = 10_000, 100_000


def add_profile(contender: Contender, name: str, resource_class: str) -> None:
    profile = {"name": name, "groups": [{f"resources:{resource_class}": "1"}]}
    NovaClient(contender.settings, "admin").send("POST", "/device_profiles", [profile])


def fake_targets(contender: Contender) -> list[Target]:
    add_profile(contender, "fake", "FPGA")
    hosts = [contender.start_agent(label, _FAKE) for label in ("fake1", "fake2")]
    return [Target("fake", host, contender.providers_on(host, 1)[0]) for host in hosts]


def card_targets(contender: Contender, label: str, count: int, vfs: int = 0) -> list[Target]:
    """Start an agent, and its privileged helper, on a simulated host with that many cards."""
    machine = SimulatedHost(contender.settings.directory / f"{contender.database}-{label}-machine")
    addresses = (f"0000:{2 * number + 16:02x}:00.0" for number in range(count))
    machine.set_cards(
        [Card(address, f"{_VENDOR}:0001", driver="card", total_vfs=vfs) for address in addresses]
    )
    sections: Sections = {
        "agent": {"enabled_drivers": "pci_driver", "simulated_host": machine.root},
        "pci": {"device_spec": {"vendor_id": _VENDOR, **({"num_vfs": vfs} if vfs else {})}},
    }
    host = contender.start_agent(
        label, sections, sys.executable, Path(__file__).with_name("agent_with_helper.py")
    )
    return [Target("card", host, provider) for provider in contender.providers_on(host, count)]


def cycles(
    contender: Contender, targets: Sequence[Target], seconds: float, clients: int = 1, *, warm_up: bool = True
) -> Figures:
    nova = NovaClient(contender.settings)

    def cycle(number: int) -> None:
        nova.cycle(targets[number % len(targets)])

    if warm_up:
        measure(contender, cycle, seconds=seconds / 5, clients=clients)
    return measure(contender, cycle, seconds=seconds, clients=clients)


def everything(contender: Contender, seconds: float) -> Results:
    targets = fake_targets(contender)
    yield "idle agent, fake driver", {"PSS MiB": memory(contender.processes["agent-fake1"])}
    yield from (
        _our_hosts(contender, seconds) if isinstance(contender, Ours) else _their_host(contender, seconds)
    )
    yield from _large_tables(contender, targets, seconds)


def _large_tables(contender: Contender, targets: Sequence[Target], seconds: float) -> Results:
    admin = NovaClient(contender.settings, "admin")
    NovaClient(contender.settings).boot(targets[0])
    # One cycle of Cyborg 17's takes minutes there.
    if is_ours := isinstance(contender, Ours):
        yield "cycle, just before the tables grow", cycles(contender, targets, seconds)
    seeding.fill(contender, 1, _LARGE)
    listing = measure(contender, lambda number: admin.send("GET", "/deployables"), seconds=seconds)
    yield f"list {_LARGE:,} deployables", listing
    yield f"cycle beside {_LARGE:,} bound requests", cycles(contender, targets, seconds, warm_up=is_ours)
    if is_ours:
        seeding.fill(contender, _LARGE + 1, _HUGE)
        yield f"cycle beside {_HUGE:,} bound requests", cycles(contender, targets, seconds)


def _our_hosts(contender: Contender, seconds: float) -> Results:
    add_profile(contender, "card", "CUSTOM_PCI")
    targets = card_targets(contender, "eight", 8)
    yield "cycle through an agent", cycles(contender, targets, seconds)
    time.sleep(3)
    agent = contender.processes["agent-eight"]
    # The count shows whether the helper is in the figure.
    yield "idle agent and helper, 8 cards", {"PSS MiB": memory(agent), "processes": len(with_helper(agent))}
    yield "first report, 8 devices", _first_report(contender)
    card_targets(contender, "many", 64)
    card_targets(contender, "vfs", 8, vfs=64)
    hosts = {"eight": "8 devices", "many": "64 devices", "vfs": "512 VFs"}
    _wait_until_quiet(contender)
    heartbeats = {what: reports.capture(contender, label, "heartbeat") for label, what in hosts.items()}
    for what, heartbeat in heartbeats.items():
        yield f"unchanged host, {what}", _repeated(contender, heartbeat, seconds)


def _first_report(contender: Contender) -> Figures:
    def report(number: int) -> None:
        card_targets(contender, "new", 8)
        _wait_until_quiet(contender)

    calls = measure(contender, report, seconds=0)["Placement calls"]
    contender.processes["agent-new"].kill()
    return {"Placement calls": calls}


def _wait_until_quiet(contender: Contender) -> None:
    busy = (
        "SELECT id FROM $.deployable WHERE publish_due IS NOT NULL "
        "UNION SELECT id FROM $.operation WHERE finished_at IS NULL"
    )
    contender.processes["conductor"].wait_until(lambda: not contender.sql(busy), "the work to end")


def _their_host(contender: Contender, seconds: float) -> Results:
    fake = reports.capture(contender, "fake2", "report_data")
    report = reports.with_eight_cards(fake, contender.add_host("eight"))
    calls = measure(contender, reports.sender(contender, report), seconds=0)["Placement calls"]
    yield "first report, 8 devices", {"Placement calls": calls}
    yield "unchanged host, 8 devices", _repeated(contender, report, seconds)


def _repeated(contender: Contender, message: reports.Captured, seconds: float) -> Figures:
    figures = measure(contender, reports.sender(contender, message), seconds=seconds / 3)
    return {**figures, "bytes": message.size()}
