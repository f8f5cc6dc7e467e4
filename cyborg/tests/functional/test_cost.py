"""P7: no step of an allocation, and no heartbeat, costs more as the fleet grows."""

import pytest
import sqlalchemy as sa

from cyborg.db.models import Handle, Request
from cyborg.tests.support.clients import new_uuid
from cyborg.tests.support.faulty_bus import FaultyBus
from cyborg.tests.support.site import GPU, gpu
from cyborg.tests.support.statements import recording
from cyborg.tests.support.stories import hold, start_bind


def allocate(site, node):
    server = new_uuid()
    site.nova.get("/device_profiles", name="fpga")
    site.nova.bind(site.nova.create("fpga"), node.name, node.fake_provider, server)
    assert site.nova.requests(instance=server)[0]["state"] == "Bound"
    site.nova.call("DELETE", "/accelerator_requests", params={"instance": server}, expect=204)


def add_bound_requests(site, count):
    """Copies of a real one, since binding thousands through the API would take minutes."""

    def copy(session):
        request = dict(
            session.execute(Request.__table__.select().where(Request.handle_id.is_not(None))).mappings().one()
        )
        handle = dict(
            session.execute(Handle.__table__.select().where(Handle.id == request["handle_id"]))
            .mappings()
            .one()
        )
        numbers = range(10**8, 10**8 + count)
        session.execute(
            Handle.__table__.insert(),
            [{**handle, "id": n, "uuid": new_uuid(), "key": str(n)} for n in numbers],
        )
        copies = [
            {**request, "id": n, "uuid": new_uuid(), "handle_id": n, "instance_uuid": new_uuid()}
            for n in numbers
        ]
        session.execute(Request.__table__.insert(), copies)

    site.database.transact(copy)


@pytest.mark.database
def test_an_allocation_takes_at_most_21_statements_however_many_rows_there_are(site, fake_node):
    crowded = site.fake_node("cn2")
    site.nova.bind(site.nova.create("fpga"), "cn2", crowded.fake_provider)
    site.placement_proxy.calls.clear()
    with recording(site) as when_empty:
        allocate(site, fake_node)
    add_bound_requests(site, 2000)
    with recording(site) as when_crowded:
        allocate(site, fake_node)
    assert len(when_empty) == len(when_crowded) <= 21
    site.settle()
    assert site.placement_proxy.calls == []


@pytest.mark.parametrize(("devices", "vfs"), [(8, 0), (64, 0), (8, 64)])
def test_an_unchanged_host_costs_two_statements_and_no_report(site, devices, vfs):
    cards = [gpu(f"0000:{2 * number + 16:02x}:00.0", total_vfs=vfs) for number in range(devices)]
    node = site.node(cards=cards, spec={"vendor_id": "10de", **({"num_vfs": vfs} if vfs else {})})
    assert sum(one["num_accelerators"] for one in site.admin.deployables()) == devices * (vfs or 1)
    site.placement_proxy.calls.clear()
    with recording(site) as statements:
        node.report()
    assert (len(statements), site.placement_proxy.calls) == (2, [])


@pytest.mark.database
def test_the_heartbeat_after_a_bind_and_a_release_costs_the_same_however_many_holders_there_are(make_site):
    site = make_site(bus=FaultyBus())
    site.admin.profile("gpu", {"resources:CUSTOM_PCI": "1"})
    node = site.node(cards=[gpu(total_vfs=8)], spec={"address": GPU, "num_vfs": 8})

    def cost():
        leaving = hold(site, node)
        start_bind(site, node)
        node.work()
        site.nova.delete(leaving)
        site.bus.sent.clear()
        with recording(site) as statements:
            node.report()
        handles = site.admin.requests()
        sent = "".join(str(envelope) for envelope in site.bus.sent)
        site.settle()
        return len(statements), sum(one["attach_handle_uuid"] in sent for one in handles)

    first = cost()
    for _ in range(4):
        hold(site, node)
    assert cost() == first == (7, 1)


@pytest.mark.database
def test_a_reboot_needs_a_task_only_for_the_holders_that_the_agent_could_not_restore(make_site):
    site = make_site(bus=FaultyBus())
    site.admin.profile("gpu", {"resources:CUSTOM_PCI": "1"})
    addresses = [f"0000:0{number}:00.0" for number in range(4)]
    node = site.node(cards=map(gpu, addresses))
    *_, unlucky = (hold(site, node, address) for address in addresses)

    def reboot():
        node.reboot()
        node.start()
        site.bus.sent.clear()
        site.settle()
        restores = [one["state"] for one in site.admin.get("/operations", action="restore")["operations"]]
        return sum(envelope.method == "claim_task" for envelope in site.bus.sent), sorted(restores)

    assert reboot() == (0, ["succeeded"] * 4)
    assert {node.driver(address) for address in addresses} == {"vfio-pci"}
    node.change(addresses[-1], bind_fails=True)
    assert reboot() == (1, ["failed", *["succeeded"] * 7])
    assert "vfio-pci refused" in site.admin.request(unlucky)["failure_reason"]
    node.change(addresses[-1], bind_fails=False)
    assert reboot()[0] == 0
    assert site.admin.request(unlucky)["failure_reason"] is None


@pytest.mark.database
def test_a_list_takes_as_many_statements_however_long_it_is(site, fake_node):
    def statements():
        with recording(site) as recorded:
            for name in ("devices", "deployables", "attributes", "accelerator_requests", "operations"):
                site.admin.get(f"/{name}")
        return len(recorded)

    site.nova.bind(site.nova.create("fpga"), fake_node.name, fake_node.fake_provider)
    for_one = statements()
    site.admin.profile("cards", {"resources:CUSTOM_PCI": "1"})
    node = site.node("cn2", cards=[gpu(f"0000:0{number}:00.0") for number in range(3)])
    for number in range(3):
        site.nova.bind(site.nova.create("cards"), node.name, node.provider(f"0000:0{number}:00.0"))
    site.settle()
    assert statements() == for_one == 6


def test_no_statement_of_an_allocation_a_heartbeat_or_a_sweep_reads_a_whole_table(site):
    """Planned on an empty SQLite database with the same tables, whatever the site runs on."""
    site.admin.profile("fpga", {"resources:FPGA": "1"})
    site.admin.profile("gpu", {"resources:CUSTOM_PCI": "1"})
    node = site.node(cards=[gpu()], drivers="pci_driver,fake_driver")
    # An API's first read also looks for Cyborg 17's tables, in the database's own catalog.
    site.admin.devices()
    queries = []

    def on_execute(connection, query, *arguments):
        if isinstance(query, sa.Select | sa.Update | sa.Delete):
            queries.append(query)

    for engine in (site.database.engine, site.database.autocommit_engine):
        sa.event.listen(engine, "before_execute", on_execute)
    allocate(site, node)
    site.nova.delete(hold(site, node))
    site.settle()

    planner = sa.create_engine("sqlite://")
    Request.metadata.create_all(planner)
    assert len(queries) > 50
    with planner.connect() as connection:
        for query in queries:
            compiled = query.compile(planner)
            text = str(compiled)
            for name in compiled.binds:
                text = text.replace(f"__[POSTCOMPILE_{name}]", "?")
            plan = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {text}", (None,) * text.count("?")).all()
            scans = [step for *_, step in plan if step.startswith("SCAN") and "CONSTANT" not in step]
            # There is a row for each controller, however large the fleet.
            assert scans in ([], ["SCAN conductor"]), text
