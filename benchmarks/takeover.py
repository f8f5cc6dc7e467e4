"""The time that a take-over of 10,000 devices and requests takes: python -m benchmarks.takeover"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import psutil
import sqlalchemy as sa

from cyborg.local.placement_child import PlacementChild
from cyborg.objects.names import new_uuid
from cyborg.tests.support.clients import PlacementAdmin
from cyborg.tests.support.old_cloud import REQUESTS, OldCloud, pci_info
from cyborg.tests.support.servers import MariaDB, PostgreSQL
from cyborg.tests.support.site import config_text

_SERVERS = {"mariadb": MariaDB, "postgresql": PostgreSQL}
_CARDS_PER_HOST = 8
_VGPUS_PER_CARD = 16


def _old_cloud(devices: int) -> Any:
    """Each device has one request. Every second card is whole, and the others have 16 vGPUs."""
    old = OldCloud()
    profiles = {name: old.profile(name, {f"resources:{name}": "1"}) for name in ("PGPU", "VGPU")}
    for number in range(devices):
        host, slot = divmod(number, _CARDS_PER_HOST)
        address, kind = f"0000:{slot + 0x30:x}:00.0", "VGPU" if number % 2 else "PGPU"
        part = old.deployable(
            old.device(f"cn{host}", address),
            f"cn{host}_{address}",
            kind,
            ["OWNER_CYBORG", "CUSTOM_NVIDIA_20B5"],
            num_accelerators=_VGPUS_PER_CARD if kind == "VGPU" else 1,
        )
        if kind == "PGPU":
            old.handle(part, pci_info(address))
        for index in range(_VGPUS_PER_CARD if kind == "VGPU" else 0):
            old.handle(
                part, pci_info(address, asked_type="nvidia-230", vgpu_mark=f"nvidia-230_{index}"), "MDEV"
            )
        old.bound(profiles[kind], part)
    return old


def _fill_placement(directory: Path, old: Any) -> None:
    """Straight into its tables: through its API, this would take longer than all the rest."""
    engine, metadata = sa.create_engine(f"sqlite:///{directory}/placement.sqlite"), sa.MetaData()
    metadata.reflect(engine)
    hostnames = {device["id"]: device["hostname"] for device in old.rows["devices"]}
    roots = {name: number for number, name in enumerate(dict.fromkeys(hostnames.values()), 1)}
    rows: dict[str, list[dict[str, object]]] = {
        "resource_providers": [],
        "inventories": [],
        "allocations": [],
    }

    def add_provider(number: int, uuid: str, name: str, parent: int | None) -> None:
        tree = {"parent_provider_id": parent, "root_provider_id": parent or number}
        rows["resource_providers"].append({"id": number, "uuid": uuid, "name": name, "generation": 1, **tree})

    for name, number in roots.items():
        add_provider(number, new_uuid(), name, None)
    with engine.begin() as connection:
        classes = {
            row.name: row.id for row in connection.execute(metadata.tables["resource_classes"].select())
        }
        pairs = zip(old.rows["deployables"], old.rows[REQUESTS], strict=True)
        for number, (part, request) in enumerate(pairs, len(roots) + 1):
            add_provider(number, part["rp_uuid"], part["name"], roots[hostnames[part["device_id"]]])
            total = part["num_accelerators"]
            of = {
                "resource_provider_id": number,
                "resource_class_id": classes["VGPU" if total > 1 else "PGPU"],
            }
            limits = {"reserved": 0, "min_unit": 1, "max_unit": total, "step_size": 1, "allocation_ratio": 1}
            rows["inventories"].append({**of, "total": total, **limits})
            rows["allocations"].append({**of, "consumer_id": request["instance_uuid"], "used": 1})
        for table, values in rows.items():
            connection.execute(metadata.tables[table].insert(), values)
    engine.dispose()


@contextmanager
def _database(kind: str, directory: Path) -> Iterator[str]:
    if kind == "sqlite":
        yield f"sqlite:///{directory}/cyborg.sqlite"
        return
    with _SERVERS[kind](directory / kind) as server:
        yield server.create_database("cyborg")


def _cpu_seconds() -> tuple[float, float]:
    """Of the children that have ended, and of the servers."""
    own, servers = os.times(), (one.cpu_times() for one in psutil.Process().children(recursive=True))
    return (
        own.children_user + own.children_system,
        sum(one.user + one.system + one.children_user + one.children_system for one in servers),
    )


def _time_upgrade(path: Path) -> None:
    """CPU time is shown too, since a busy machine stretches only the other."""
    command = [str(Path(sys.executable).with_name("cyborg-dbsync")), f"--config-file={path}", "upgrade"]
    start, before = time.monotonic(), _cpu_seconds()
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    own, servers = (now - then for now, then in zip(_cpu_seconds(), before, strict=True))
    cpu = f"{own:.1f} s in cyborg-dbsync, {servers:.1f} s in the database server and Placement"
    print(f"{time.monotonic() - start:.1f} s. CPU time: {cpu}.", *lines[-3:], sep="\n  ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=10_000)
    parser.add_argument("--database", choices=["sqlite", *_SERVERS], action="append")
    arguments = parser.parse_args()
    old = _old_cloud(arguments.devices)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        placement = PlacementChild(directory / "placement", 0, durable=False)
        stack.callback(placement.stop)
        # Its first answer comes when it has made its tables.
        PlacementAdmin(placement.url).providers()
        _fill_placement(directory / "placement", old)
        for kind in arguments.database or ["sqlite", *_SERVERS]:
            with _database(kind, directory) as url:
                engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg2:"))
                old.write(engine)
                engine.dispose()
                sections = {
                    "database": {"connection": url},
                    "placement": {"auth_type": "none", "endpoint_override": placement.url},
                    "conductor": {"nova_attach_types": "PCI,MDEV"},
                }
                (path := directory / "cyborg.conf").write_text(config_text(sections))
                print(kind, end=": ")
                _time_upgrade(path)


if __name__ == "__main__":
    main()
