"""Nova and Cyborg on simulated GPU hosts. It watches through the databases, which costs them least."""

import re
from collections import defaultdict
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from statistics import median
from typing import Any, Final

import sqlalchemy as sa
from sqlalchemy.orm import Session

from cyborg.db import supply
from cyborg.db.models import Deployable, Handle, Request
from cyborg.objects.profiles import MEMORY_CLASS
from cyborg.objects.rules.ranking import Provider
from cyborg.objects.states import HandleState
from cyborg.sim.host import SimulatedHost
from cyborg.tests.cloud import instances
from cyborg.tests.cloud.deployment import Controller
from cyborg.tests.cloud.processes import FOREIGN, Process, foreign_program, our_program, wait_until
from cyborg.tests.drivers.nvidia_cards import card
from cyborg.tests.support import ai_server

HOSTS: Final = ("gpu1", "gpu2", "gpu3")
_CARDS: Final = [f"0000:{bus:02x}:00.0" for bus in (0xE4, 0xE6, 0xE8, 0xEA)]
_BOARD_CLASS: Final = "CUSTOM_LINKED_GPU"
# Each one's class and amount, the smallest first.
CARD_FLAVORS: Final = {**{f"mig{size}": (MEMORY_CLASS, size) for size in (10, 20, 40)}, "whole": ("PGPU", 1)}
BOARD_FLAVORS: Final = {f"linked{size}": (_BOARD_CLASS, size) for size in (1, 2, 4, 8)}
FLAVORS: Final = CARD_FLAVORS | BOARD_FLAVORS
_SERVER: Final = sa.text(
    "SELECT vm_state FROM nova.instances WHERE uuid = :uuid AND NOT deleted AND vm_state != 'building' "
    "UNION SELECT 'no host' FROM nova_cell0.instances WHERE uuid = :uuid AND NOT deleted"
)


class GpuCloud:
    def __init__(self, openstack: Any) -> None:
        self._openstack, self._settings = openstack, openstack.settings
        self._controller = Controller(openstack)
        self._agents: list[Any] = []
        self._schedulers: list[Any] = []
        self._times_seen: dict[str, int] = {}
        self._engine = sa.create_engine(self._settings.mariadb.url("cyborg"), isolation_level="AUTOCOMMIT")

    def start(self) -> None:
        for host in HOSTS:
            (self._settings.directory / host).mkdir()
            state_path = self._settings.directory / host
            self._settings.write(host, {"DEFAULT": {"host": host, "state_path": state_path}})
            python = foreign_program("services", "python")
            self._openstack.start_compute(host, python, FOREIGN / "nova_compute.py")
        self._controller.start()
        self._controller.configure_api(DEFAULT={"debug": False})
        self._controller.configure_conductor(DEFAULT={"debug": False})
        self._openstack.register_computes(*HOSTS)
        self._agents = list(map(self._start_agent, HOSTS))
        # A board's pool, and each card both whole and in slices.
        wait_until(lambda: sum(map(len, self.hosts().values())) == len(HOSTS) * (1 + 2 * len(_CARDS)), "GPUs")
        wait_until(
            lambda: all(
                one.is_pool or one.members[0].supply.has_usable_handle
                for host in self.hosts().values()
                for one in host.values()
            ),
            "the cards' layouts",
        )
        self.wait_for_rest()
        for name, (resource_class, amount) in FLAVORS.items():
            instances.create_flavor(self._openstack.admin, name, [{f"resources:{resource_class}": amount}])

    def start_schedulers(self, machines: int, timeout: float, *, with_plugin: bool) -> None:
        """Machines differ only in that they share no lock_path."""
        for process in (self._openstack.processes["nova-scheduler"], *self._schedulers):
            process.kill()
        self._schedulers, self._times_seen = [], {}
        novas_own = {
            "enabled_filters": "ComputeFilter",
            "weight_classes": "nova.scheduler.weights.all_weighers",
        }
        for name in (f"scheduler{number}" for number in range(machines)):
            own = {
                "DEFAULT": {"host": name, "default_log_levels": "cyborg_nova_scheduler=DEBUG,amqp=WARN"},
                "scheduler": {"workers": 2},
                "oslo_concurrency": {"lock_path": self._settings.directory / name},
                "cyborg_scheduler": {"timeout": timeout},
                "filter_scheduler": {} if with_plugin else novas_own,
            }
            self._settings.write(name, own)
            command = foreign_program("services", "nova-scheduler"), *self._settings.arguments("nova", name)
            self._schedulers.append(Process(self._settings.directory, name, *command).start())
        for process in self._schedulers:
            process.wait_until(lambda one=process: one.log().count("Starting scheduler node") == 2, "workers")

    def close(self) -> None:
        for process in (self._controller, *self._agents, *self._schedulers):
            process.kill()

    def boot(self, flavor: str) -> tuple[str, str]:
        """Its UUID, and what became of it: "active", "no host" or "error"."""
        server = {"name": flavor, "flavorRef": flavor, "imageRef": self._openstack.image, "networks": "none"}
        uuid = self._openstack.admin.compute.create("/servers", "server", **server)
        return uuid, wait_until(lambda: self._scalar(_SERVER.bindparams(uuid=uuid)), f"server {uuid}")

    def delete(self, servers: Collection[str]) -> None:
        def delete_one(uuid: str) -> None:
            self._openstack.admin.compute.call("DELETE", f"/servers/{uuid}")
            allocation = sa.text("SELECT 1 FROM placement.allocations WHERE consumer_id = :uuid")
            for query in (_SERVER, allocation):
                wait_until(lambda one=query: not self._scalar(one.bindparams(uuid=uuid)), "a deletion")

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(delete_one, servers))
        self.wait_for_rest()

    def wait_for_rest(self) -> None:
        """Until all is clean and published."""
        cleaning = sa.select(Handle.id).where(Handle.state == HandleState.RECLAIMING)
        unpublished = sa.select(Deployable.id).where(Deployable.publish_due.is_not(None))
        wait_until(lambda: not (self._scalar(cleaning) or self._scalar(unpublished)), "cleans and Placement")

    def provider_of(self, server: str) -> str:
        return str(self._scalar(sa.select(Request.provider_uuid).where(Request.instance_uuid == server)))

    def hosts(self) -> dict[str, dict[str, Provider]]:
        """As Cyborg has them now."""
        with Session(self._engine) as session:
            parts = supply.parts(session, [], datetime.now(UTC).replace(tzinfo=None), in_detail=True)
        members, hosts = supply.by_pool(parts), defaultdict[str, dict[str, Provider]](dict)
        for part in parts:
            if part.row.pool_id is None and part.row.hostname in HOSTS:
                provider = supply.provider_of(part, members.get(part.row.id, []))
                hosts[part.row.hostname][provider.uuid] = provider
        return hosts

    def ranking_times(self) -> str:
        """Since it was last asked."""
        logs = ""
        for process in self._schedulers:
            log = process.log()
            logs += log[self._times_seen.get(process.name, 0) :]
            self._times_seen[process.name] = len(log)
        times = list(map(float, re.findall(r"ranked the hosts in ([\d.]+) s", logs)))
        spread = f", median {median(times):.3f} s, at most {max(times):.3f} s" if times else ""
        return f"({len(times)} rankings{spread}; {logs.count('own choice stands')} given up)"

    def _scalar(self, query: sa.Executable) -> Any:
        with self._engine.connect() as connection:
            return connection.scalar(query)

    def _start_agent(self, host: str) -> Any:
        machine = SimulatedHost(self._settings.directory / host / "machine")
        machine.set_cards([card("A100-80GB", address, vgpu="mdev") for address in _CARDS])
        ai_server.build(machine, host, only_gpus=True)
        options = ai_server.options(product_id="2330", resource_class=_BOARD_CLASS)["nvidia_gpu_driver"]
        elastic = {"vendor_id": "10de", "product_id": "20b5", "elastic": "mig_vgpu", "whole": True}
        agent = {"resource_provider_name": host, "simulated_host": machine.root}
        sections = {
            "DEFAULT": {"debug": False},
            "agent": {**agent, "enabled_drivers": "nvidia_gpu_driver"},
            "nvidia_gpu_driver": {**options, "device_spec": [options["device_spec"], elastic]},
        }
        self._settings.write(f"{host}-agent", sections)
        command = our_program("cyborg-agent"), *self._settings.arguments("cyborg", host, f"{host}-agent")
        return Process(self._settings.directory, f"cyborg-agent-{host}", *command).start()
