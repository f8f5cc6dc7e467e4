"""Online data migrations, on each kind of database."""

import pytest

from cyborg.db.backfills import BACKFILLS, BATCH, Installed
from cyborg.db.models import Device
from cyborg.drivers.framework import loading
from cyborg.tests.functional.test_cost import recording
from cyborg.tests.support.clients import new_uuid
from cyborg.tests.support.site import gpu

pytestmark = pytest.mark.database


def test_old_devices_are_filled_in_batches_and_nothing_else_changes(site):
    site.node(cards=[gpu()])

    def add_old_rows(session):
        real = session.execute(Device.__table__.select()).mappings().one()
        old = {**real, "tested_on": None}
        copies = [
            {**old, "id": 10**8 + n, "uuid": new_uuid(), "address": str(n), "driver": driver}
            for n, driver in enumerate(["pci_driver", "intel_qat_driver", "anothers_driver"] * (BATCH - 1))
        ]
        session.execute(Device.__table__.insert(), copies)

    site.database.transact(add_old_rows)
    before, (backfill,) = site.api(version="2.6").devices(), BACKFILLS
    installed = Installed(loading.tested_on_by_driver())
    assert backfill.run(site.database, installed, max_count=BATCH + 1) == BATCH + 1
    with recording(site) as statements:
        assert backfill.run(site.database, installed, max_count=None) == 2 * BATCH - 4
    assert len([text for text, _ in statements if text.startswith("UPDATE")]) == 2
    assert backfill.remaining(site.database) == 0
    marks = [one["experimental"] for one in site.admin.devices()]
    assert marks == [False, *[False, True, True] * (BATCH - 1)]
    assert site.api(version="2.6").devices() == before
