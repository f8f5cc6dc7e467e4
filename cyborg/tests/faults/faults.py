"""The faults. Each lasts while its context is open; afterwards the run starts whatever is down."""

import itertools
from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from signal import SIGCONT, SIGSTOP
from typing import NamedTuple

from cyborg.sim.host import SimulatedHost
from cyborg.tests.support.waiting import PATIENCE, eventually

KINDS = 18
RESTORE = "restore the database"
_OPERATORS_TRAIT = "CUSTOM_RACK_7"


class Fault(NamedTuple):
    kind: str
    # Two faults go together only if they have none of these in common.
    subjects: tuple
    inflict: Callable


def rounds(cloud, checker, random, count):
    """`count` faults, mostly two at a time. Every kind comes once before any comes again."""
    decks = (_deck(cloud, checker, random) for _ in itertools.count())
    waiting = list(itertools.islice(itertools.chain.from_iterable(decks), count))
    while waiting:
        first = waiting.pop(0)
        partner = next((one for one in waiting[:3] if set(one.subjects).isdisjoint(first.subjects)), None)
        if partner:
            waiting.remove(partner)
        yield [first, partner] if partner else [first]


def _deck(cloud, checker, random):
    def on(kind, inflict, services):
        service = random.choice(list(services))
        return Fault(kind, (service.name,), partial(inflict, service))

    def on_a_host(kind, inflict):
        name = random.choice(list(cloud.hosts))
        return Fault(kind, (cloud.agents[name].name,), partial(inflict, cloud, name))

    def by_hand(kind, inflict, chosen):
        return Fault(kind, ("providers",), partial(_by_hand, inflict, cloud.placement, checker, chosen))

    offers, host = list(checker.inventories), random.choice(list(cloud.hosts))
    control_plane = ("database", cloud.api.name, *(one.name for one in cloud.conductors))
    deck = [
        Fault("restart RabbitMQ", ("broker",), partial(_stop, cloud.rabbitmq)),
        Fault("restart the database", ("database",), partial(_stop, cloud.mariadb)),
        Fault(RESTORE, control_plane, partial(_restore, cloud)),
        on_a_host("reboot a host", _reboot),
        on_a_host("start an agent twice", _start_twice),
        # It reports only through the broker.
        (twin := on_a_host("give another host an agent's name", _usurp))._replace(
            subjects=(*twin.subjects, "broker")
        ),
        by_hand("delete a host's providers", _delete, [one for one in offers if one.host == host]),
        by_hand("edit providers", _edit, random.sample(offers, 3)),
    ]
    services = {"the API": [cloud.api], "a conductor": cloud.conductors, "an agent": cloud.agents.values()}
    for name, candidates in services.items():
        deck += [on(f"kill {name}", _kill, candidates), on(f"pause {name}", _pause, candidates)]
    for name, neighbour in (("Placement", cloud.placement_proxy), ("Nova", cloud.nova)):
        deck.append(Fault(f"make {name} fail", (name,), partial(_fail, neighbour)))
        deck.append(Fault(f"make {name} hang", (name,), partial(_hang, neighbour)))
    assert len(deck) == KINDS
    random.shuffle(deck)
    return deck


@contextmanager
def _kill(service):
    service.kill()
    yield


@contextmanager
def _pause(service):
    with service.quiet_moment():
        service.daemon.process.send_signal(SIGSTOP)
    try:
        yield
    finally:
        service.daemon.process.send_signal(SIGCONT)


@contextmanager
def _stop(server):
    server.stop()
    try:
        yield
    finally:
        server.start()


@contextmanager
def _fail(neighbour):
    neighbour.is_down = True
    yield
    neighbour.is_down = False


@contextmanager
def _hang(neighbour):
    neighbour.is_awake.clear()
    try:
        yield
    finally:
        neighbour.is_awake.set()


@contextmanager
def _restore(cloud):
    cloud.restore_database()
    yield


@contextmanager
def _reboot(cloud, name):
    cloud.agents[name].kill()
    cloud.hosts[name].lose_power()
    yield


@contextmanager
def _start_twice(cloud, name):
    twin = cloud.service(f"twin-of-{name}", "agent", cloud.agents[name].options)
    twin.launch()
    yield
    assert twin.daemon.process.wait(2 * PATIENCE) > 0
    assert "state_dir" in twin.daemon.log()
    twin.close()


@contextmanager
def _usurp(cloud, name):
    """It takes half of the agent's nudges, and its record too if the agent seems to be down."""
    directory = cloud.directory / f"usurper-of-{name}"
    own = {
        "DEFAULT": {"state_path": directory},
        "agent": {"enabled_drivers": "", "simulated_host": SimulatedHost(directory / "hardware").root},
    }
    usurper = cloud.service(directory.name, "agent", [*cloud.agents[name].options, own])
    usurper.launch()
    usurper.daemon.wait_until_ready()
    yield
    usurper.kill()


@contextmanager
def _by_hand(change, placement, *arguments):
    with placement.scheduler:
        change(placement, *arguments)
    yield


def _delete(placement, checker, offers):
    """With their allocations, and then the root, as deleting a compute service does."""

    def is_deleted(path):
        if (found := placement.tries("GET", f"{path}/allocations")) is None:
            return True
        for consumer in found["allocations"]:
            placement.tries("DELETE", f"/allocations/{consumer}")
        return placement.tries("DELETE", path) is not None

    for offer in offers:
        eventually(
            partial(is_deleted, f"/resource_providers/{offer.provider}"), f"{offer.name} to be deleted"
        )
        checker.operators_traits[offer] = set()
    # Placement refuses if it has a child by now.
    if root := placement.providers().get(offers[0].host):
        placement.tries("DELETE", f"/resource_providers/{root['uuid']}")


def _edit(placement, checker, offers):
    """One gets too large an inventory, one loses its traits, and one is renamed and moved."""

    def is_replaced(offer, part, content):
        path = f"/resource_providers/{offer.provider}"
        if (provider := placement.tries("GET", path)) is None:
            return True
        body = {part: content, "resource_provider_generation": provider["generation"]}
        if (is_done := placement.tries("PUT", f"{path}/{part}", body) is not None) and part == "traits":
            checker.operators_traits[offer] = set(content)
        return is_done

    inflated, stripped, moved = offers
    inventories = {name: {"total": 500} for name in checker.inventories[inflated]}
    eventually(partial(is_replaced, inflated, "inventories", inventories), "an inventory to be edited")
    placement.call("PUT", f"/traits/{_OPERATORS_TRAIT}")
    eventually(partial(is_replaced, stripped, "traits", [_OPERATORS_TRAIT]), "traits to be edited")
    body = {"name": f"renamed-{moved.name}", "parent_provider_uuid": None}
    placement.tries("PUT", f"/resource_providers/{moved.provider}", body)
