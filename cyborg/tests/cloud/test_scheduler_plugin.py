"""The scheduler plugin under Nova's own filter and weight handlers, before a site. It needs no cloud."""

import json
import re
import subprocess
import threading
from typing import NamedTuple

import pytest
import webob

from cyborg.tests.cloud.processes import FOREIGN, clean_environment, foreign_program
from cyborg.tests.packaging.forms import installed_wheel, run
from cyborg.tests.support.clients import new_uuid
from cyborg.tests.support.neighbours import Neighbour, forwarded
from cyborg.tests.support.pools import GPU_SPEC, GPUS, Server, gpus, plain_server, pool
from cyborg.tests.support.site import config_text


class Placed(NamedTuple):
    host: str
    provider: str
    hosts_passed: int


class CyborgProxy(Neighbour):
    def __init__(self, url):
        super().__init__()
        self._cyborg_url = url
        self.questions = []
        self.may_answer = threading.Event()
        self.may_answer.set()

    def answer(self, request):
        self.questions.append(request.json)
        if not self.may_answer.wait(2):
            return webob.Response(status=504)
        return forwarded(request, self._cyborg_url, "X-Auth-Token")


class Scheduler:
    def __init__(self, site, process, proxy):
        self._site, self._process, self.proxy = site, process, proxy
        # The default is too short for a busy machine.
        self.options = {"timeout": 60}
        self.log = ""

    def offers(self, resources, *names):
        """Placement's candidates on those hosts. Nova by itself would prefer them in this order."""
        wanted = ",".join(f"{name}:{amount}" for name, amount in resources.items())
        found = self._site.placement.call("GET", "/allocation_candidates", resourcesdevice_profile_0=wanted)
        providers, hosts = self._site.placement.providers(), []
        roots = {one["uuid"]: one["root_provider_uuid"] for one in providers.values()}
        for place, name in enumerate(names):
            uuid = providers[name]["uuid"]
            own = [one for one in found["allocation_requests"] if roots[min(one["allocations"])] == uuid]
            hosts.append({"name": name, "uuid": uuid, "free_ram_mb": 9000 - 1000 * place, "candidates": own})
        return hosts

    def place(self, group, hosts, count=1, *, parts=("filter", "weigher"), **details):
        """`hosts` are names, or what `offers` gives."""
        self._site.admin.profile(profile := f"p-{new_uuid()}", group)
        resources = {key[10:]: int(value) for key, value in group.items() if key.startswith("resources:")}
        request = {"profile": profile, "resources": resources, "servers": [new_uuid() for _ in range(count)]}
        line = {
            "config_file": self._write_config(),
            "parts": parts,
            "hosts": self.offers(resources, *hosts) if isinstance(hosts[0], str) else hosts,
            "request": {**request, "soft_affinity": False, "is_move": False, **details},
        }
        print(json.dumps(line), file=self._process.stdin, flush=True)
        answer = json.loads(self._process.stdout.readline())
        assert "error" not in answer, answer["error"]
        self.log = answer["log"]
        assert not (self.log and self.proxy.may_answer.is_set()), self.log
        return [Placed(*one) for one in answer["placed"]]

    def _write_config(self):
        login = {"auth_type": "v3password", "auth_url": f"{self._site.keystone.url}/v3", "password": "secret"}
        sections = {
            "DEFAULT": {"state_path": self._site.directory},
            "service_user": {**login, "user_id": "nova"},
            "cyborg": {"endpoint_override": f"{self.proxy.url}/v2"},
            "cyborg_scheduler": self.options,
        }
        (path := self._site.directory / "nova.conf").write_text(config_text(sections))
        return str(path)


@pytest.fixture(scope="module")
def nova_process(tmp_path_factory):
    """It has the plugin as pip installs it."""
    home, python = tmp_path_factory.mktemp("scheduler"), foreign_program("services", "python")
    installed = str(installed_wheel("nova-scheduler", home))
    where = "import importlib.util; print(importlib.util.find_spec('cyborg_nova_scheduler').origin)"
    assert run(python, "-c", where, cwd=home, PYTHONPATH=installed).startswith(installed)
    with subprocess.Popen(
        [python, FOREIGN / "scheduling_requests.py"],
        env=clean_environment(home, PYTHONPATH=installed),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        yield process


@pytest.fixture
def scheduler(site, nova_process):
    proxy = CyborgProxy(site.url)
    yield Scheduler(site, nova_process, proxy)
    proxy.stop()


def pooled(site, name, slots):
    return plain_server(site, name, slots, [GPU_SPEC])


def single_cards(site, name, count):
    node = plain_server(site, name, range(count), [{"product_id": "20b5", "resource_class": "PGPU"}])
    return [node.provider(one) for one in GPUS[:count]]


def hosts_of(placed):
    return [one.host for one in placed]


@pytest.mark.parametrize(
    ("part", "chosen", "passed"), [("filter", "roomy", 2), ("weigher", "snug", 3)], ids=["filter", "weigher"]
)
def test_either_part_alone_avoids_a_refusal_in_one_call_and_only_the_weigher_packs(
    site, scheduler, part, chosen, passed
):
    hosts = {"apart": (3, 4), "roomy": range(3), "snug": range(2)}
    nodes = {name: pooled(site, name, slots) for name, slots in hosts.items()}
    near = gpus(2, **{"accel:affinity": "numa"})
    assert scheduler.place(near, list(hosts), parts=[part]) == [(chosen, pool(nodes[chosen]), passed)]
    assert len(scheduler.proxy.questions) == 1


def test_a_soft_policy_outweighs_packing_but_not_a_bind_that_would_fail(site, scheduler):
    # Placement would admit two servers here, but only one pair of cards is on one node.
    pooled(site, "first", (0, 1, 2, 4))
    pooled(site, "snug", range(2))
    near = gpus(2, **{"accel:affinity": "numa"})
    assert hosts_of(scheduler.place(near, ["first", "snug"], 2, soft_affinity=True)) == ["first", "snug"]


def test_a_batch_gets_a_card_each_though_pending_servers_never_came(site, scheduler):
    cards = single_cards(site, "cn1", 4)
    scheduler.place(gpus(1), ["cn1"], 2)
    assert sorted(one.provider for one in scheduler.place(gpus(1), ["cn1"], 4)) == sorted(cards)


def test_a_server_that_is_being_evacuated_is_pending_though_it_still_has_its_old_requests(site, scheduler):
    server = Server(site, pooled(site, "dead", [0]), gpus(1)).boot()
    single_cards(site, "cn1", 1)
    single_cards(site, "cn2", 1)
    hosts = ["cn1", "cn2"]
    assert hosts_of(scheduler.place(gpus(1), hosts, servers=[server.uuid], is_move=True)) == ["cn1"]
    assert hosts_of(scheduler.place(gpus(1), hosts)) == ["cn2"]


@pytest.mark.parametrize(("cards", "asked_about"), [(1, 200), (3, 255)])
def test_a_sample_of_a_large_fleet_is_ranked_and_all_of_it_stays_usable(scheduler, cards, asked_about):
    def host(number):
        candidates = [{"mappings": {"device_profile_0": [new_uuid()]}} for _ in range(cards)]
        ram = 100 if number else 9000
        return {"name": f"cn{number}", "uuid": new_uuid(), "free_ram_mb": ram, "candidates": candidates}

    placed = scheduler.place(gpus(1), list(map(host, range(250))), cards)
    (question,) = scheduler.proxy.questions
    assert len(question["candidates"]) == asked_about
    assert {(one.host, one.hosts_passed) for one in placed} == {("cn0", 250)}
    assert len({one.provider for one in placed}) == cards


def test_by_default_a_batch_waits_once_for_a_silent_cyborg_and_then_novas_choice_stands(site, scheduler):
    pooled(site, "roomy", range(3))
    pooled(site, "snug", range(1))
    scheduler.options.clear()
    scheduler.proxy.may_answer.clear()
    assert hosts_of(scheduler.place(gpus(1), ["roomy", "snug"], 2)) == ["roomy", "roomy"]
    (waited,) = re.findall(r"own choice stands.* after ([\d.]+) s: TimeoutError", scheduler.log)
    assert float(waited) >= 0.8
