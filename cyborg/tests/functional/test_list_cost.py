"""The first page of a list costs the same at any size, by SQLite's plans for its statements."""

import pytest
import sqlalchemy as sa

from cyborg.api.controllers.root import ROUTES
from cyborg.api.schemas.parameters import PAGING
from cyborg.db.models import Base
from cyborg.tests.support.clients import new_uuid
from cyborg.tests.support.site import gpu
from cyborg.tests.support.statements import recording
from cyborg.tests.support.stories import hold

FEW_ROWS = ("conductor", "device_profile")
NOT_FILTERS = (*PAGING, "sort_dir", "filters.field", "filters.value")
# These read the rows in order until the page is full.
WITHOUT_AN_INDEX = {
    "/accelerator_requests?standalone=false",
    "/devices?device_state=allocated",
    "/devices?device_state=available",
    "/hosts?device_state=allocated",
    "/hosts?device_state=available",
    "/hosts?name_contains",
    "/hosts?state=up",
    "/services?binary",
    "/services?state=up",
    "/usage?since",
}


def filters():
    """Each list's path, a filter's name, and a value for it. Also how WITHOUT_AN_INDEX would name it."""
    for route in (one for one in ROUTES if "limit" in one.query and one.path != "/capacity/fits"):
        for name in route.query.keys() - NOT_FILTERS:
            schema, label = route.query[name].schema(), f"{route.path}?{name}"
            for value in schema.get("enum", ()):
                yield route.path, name, value, f"{label}={value}"
            if "enum" not in schema:
                value = {"since": "2026-01-01", "until": "2026-01-01", "deployable_id": 1}.get(
                    name, new_uuid()
                )
                yield route.path, name, value, label


@pytest.fixture
def planner():
    """An empty SQLite database that has the indexes of the other kinds."""
    with sa.create_engine("sqlite://").connect() as connection:
        Base.metadata.create_all(connection)
        for table in Base.metadata.tables.values():
            for index in table.indexes:
                connection.execute(sa.schema.CreateIndex(index, if_not_exists=True))
        yield connection


def reads_a_whole_table(planner, text, values):
    steps = [step for *_, step in planner.exec_driver_sql(f"EXPLAIN QUERY PLAN {text}", values)]
    scanned = {step.split()[1] for step in steps if step.startswith("SCAN ")}
    return bool(scanned & Base.metadata.tables.keys() - FEW_ROWS)


def test_each_filter_starts_from_an_index(site, planner):
    site.admin.profile("gpu", {"resources:CUSTOM_PCI": "1"})
    hold(site, site.node(cards=[gpu()]))
    scanning = set()
    for path, name, value, label in filters():
        with recording(site) as statements:
            site.admin.get(path, limit=20, **{name: value})
        if any(reads_a_whole_table(planner, *one) for one in statements):
            scanning.add(label)
    assert scanning == WITHOUT_AN_INDEX
