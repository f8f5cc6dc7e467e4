"""Online data migrations, on each kind of database."""

import pytest

from cyborg.db.backfills import BATCH
from cyborg.db.models import Device
from cyborg.tests.support.backfills import SAMPLE
from cyborg.tests.support.clients import new_uuid
from cyborg.tests.support.site import gpu
from cyborg.tests.support.statements import recording
from cyborg.tests.support.stories import device_state, hold

pytestmark = pytest.mark.database


def test_old_devices_are_filled_in_batches_and_nothing_else_changes(site):
    site.node(cards=[gpu()])

    def add_old_rows(session):
        real = session.execute(Device.__table__.select()).mappings().one()
        old = {**real, "tested_on": None}
        copies = [
            {**old, "id": 10**8 + n, "uuid": new_uuid(), "address": str(n)} for n in range(3 * (BATCH - 1))
        ]
        session.execute(Device.__table__.insert(), copies)

    site.database.transact(add_old_rows)
    before = site.api(version="2.6").devices()
    assert SAMPLE.run(site.database, max_count=BATCH + 1) == BATCH + 1
    with recording(site) as statements:
        assert SAMPLE.run(site.database, max_count=None) == 2 * BATCH - 4
    assert len([text for text, _ in statements if text.startswith("UPDATE")]) == 2
    assert SAMPLE.remaining(site.database) == 0
    marks = [one["experimental"] for one in site.admin.devices()]
    assert marks == [False, *[True] * 3 * (BATCH - 1)]
    assert site.api(version="2.6").devices() == before


def test_a_device_that_release_19_left_without_tested_on_serves_until_its_agent_says(site):
    node = site.node(cards=[gpu()])
    site.admin.profile("gpu", {"resources:CUSTOM_PCI": "1"})
    site.sql("UPDATE device SET tested_on = NULL")
    assert [one["experimental"] for one in site.admin.devices()] == [None]
    site.nova.delete(hold(site, node))
    site.settle()
    assert device_state(site) == "available"

    # A report names its agent's version, so an upgraded agent's digest is another.
    site.sql("UPDATE host SET digest = 'of release 19'")
    node.report()
    assert [one["experimental"] for one in site.admin.devices()] == [False]
