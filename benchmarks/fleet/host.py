"""What one host costs: its first report, and then each heartbeat, for three sizes of host."""

from benchmarks.fleet.cloud import Cloud
from benchmarks.fleet.figures import say
from benchmarks.fleet.hardware import Shape
from cyborg.tests.cloud.processes import wait_until

_SHAPES = {
    "8 devices, the cloud's first (it creates the traits and the class)": Shape(8),
    "8 devices": Shape(8),
    "64 devices": Shape(64),
    "8 devices with 512 VFs": Shape(8, 64),
}


def run(cloud: Cloud, heartbeats: int) -> None:
    for number, (title, shape) in enumerate(_SHAPES.items()):
        say(title)
        _measure(cloud, number, cloud.model(shape), heartbeats)


def _measure(cloud: Cloud, number: int, model: str, heartbeats: int) -> None:
    meter = cloud.meter()
    cloud.add_hosts(range(number, number + 1), model)
    cloud.wait_until_published(number + 1)
    usage = meter()
    say(f"  first report: {usage.placement_calls.total()} Placement calls {dict(usage.placement_calls)}")
    say(f"  {usage.cpu_per('first report', 1)}")
    meter, before, statements = cloud.meter(), cloud.agents.counts()["heartbeat"], _statements(cloud)
    cloud.agents.repeat_heartbeat(number, heartbeats)
    wait_until(lambda: cloud.agents.counts()["heartbeat"] >= before + heartbeats, "the heartbeats")
    usage, statements = meter(), _statements(cloud) - statements
    each = statements / heartbeats
    say(f"  unchanged: {each:.2f} statements a heartbeat, with the conductors' idle loops counted in")
    say(f"  {usage.cpu_per('heartbeat', heartbeats)}")


def _statements(cloud: Cloud) -> int:
    return int(cloud.mariadb.sql("SHOW GLOBAL STATUS LIKE 'Questions'")[0][1])
