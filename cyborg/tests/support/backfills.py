"""A data migration for the tests, since a release may have none of its own."""

from cyborg.db.backfills import BACKFILLS, Backfill
from cyborg.db.models import Device
from cyborg.objects.maturity import TestedOn

SAMPLE = Backfill("devices' tested_on", Device, Device.tested_on.is_(None), {"tested_on": TestedOn.SIMULATOR})


def add_sample():
    BACKFILLS.append(SAMPLE)
