"""What the commands and each list's first page cost, in a tenth of the fleet and in all of it."""

from benchmarks.fleet import commands, copying, hardware, lists
from benchmarks.fleet.cloud import Cloud
from benchmarks.fleet.figures import say

_HISTORY = ("cyborg.operation", "cyborg.usage_record")
# The copies have no agents, so their cards bind at once and nothing falls due for them.
_AT_REST = (
    "UPDATE cyborg.attach_handle SET needs_agent = 0",
    "UPDATE cyborg.deployable SET audit_due = UTC_TIMESTAMP() + INTERVAL 1 DAY",
    "UPDATE cyborg.accelerator_request SET leak_check_due = NULL",
)
_ALIVE = "UPDATE cyborg.host SET alive_until = UTC_TIMESTAMP() + INTERVAL 1 DAY"
# Each was held for an hour of the last 40 days, and their ids rise with their starts.
_PAST_USAGE = (
    "UPDATE cyborg.usage_record, (SELECT MIN(id) AS low, MAX(id) AS high FROM cyborg.usage_record "
    "WHERE id > 1000000) AS ids SET held_handle_id = NULL, "
    "started_at = UNIX_TIMESTAMP() - 3600 - (high - id) * 3456000 DIV (high - low), "
    "ended_at = UNIX_TIMESTAMP() - (high - id) * 3456000 DIV (high - low) WHERE id > 1000000",
    "ANALYZE TABLE cyborg.usage_record",
)


def run(cloud: Cloud, hosts: int, shape: hardware.Shape) -> None:
    first_rack, pages = fill(cloud, shape), []
    for size, before in ((hosts // 10, hardware.HOSTS_IN_A_RACK), (hosts, hosts // 10)):
        grow(cloud, first_rack, before, size)
        say(f"{size} hosts of {shape.devices} cards:")
        pages.append(lists.first_pages(cloud))
        lists.deployables(cloud)
        commands.run(cloud)
    lists.compare(*pages)


def fill(cloud: Cloud, shape: hardware.Shape) -> copying.Original:
    cloud.fill_first_rack(cloud.model(shape))
    for root in {card.root for card in cloud.cards()}:
        path = f"/resource_providers/{root}/traits"
        cloud.placement.call(
            "PUT", path, {**cloud.placement.call("GET", path), "traits": ["COMPUTE_ACCELERATORS"]}
        )
    for statement in _AT_REST:
        cloud.mariadb.sql(statement)
    commands.add_profiles(cloud)
    return copying.Original(cloud.mariadb, (*copying.PLACEMENT, *copying.CYBORG, *_HISTORY))


def grow(cloud: Cloud, first_rack: copying.Original, before: int, hosts: int) -> None:
    cloud.wait_until_summed_up()
    cloud.mariadb.sql(_ALIVE)
    first_rack.copy(hosts // hardware.HOSTS_IN_A_RACK, start=before // hardware.HOSTS_IN_A_RACK)
    for statement in (_ALIVE, *_PAST_USAGE):
        cloud.mariadb.sql(statement)
