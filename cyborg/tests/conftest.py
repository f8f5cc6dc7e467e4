"""The functional tests use SQLite and the in-process transport, unless the services tier gives them servers.

CYBORG_TEST_DATABASE_URL and CYBORG_TEST_TRANSPORT_URL name those, with {worker} for pytest-xdist's worker.
"""

import os

import pytest
from hypothesis import settings
from oslo_config import cfg

from cyborg.cmd.placement_child import PlacementChild
from cyborg.cmd.startup import load_options
from cyborg.db import engine
from cyborg.db.migration import Schema

pytest.register_assert_rewrite("cyborg.tests.support")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

from cyborg.tests.support.site import Site  # noqa: E402


def _from_environment(name):
    return os.environ.get(name, "").format(worker=os.environ.get("PYTEST_XDIST_WORKER", "gw0")) or None


@pytest.fixture(scope="session")
def placement_url(tmp_path_factory):
    child = PlacementChild(tmp_path_factory.mktemp("placement"), 0, durable=False)
    yield child.url
    child.stop()


@pytest.fixture(scope="session")
def database_url(tmp_path_factory):
    url = (
        _from_environment("CYBORG_TEST_DATABASE_URL")
        or f"sqlite:///{tmp_path_factory.mktemp('db')}/cyborg.sqlite"
    )
    conf = load_options(
        cfg.ConfigOpts(), [], engine.register_options, default_config_files=[], default_config_dirs=[]
    )
    conf.set_override("connection", url, "database")
    database = engine.Database(conf)
    Schema(database).upgrade()
    database.close()
    return url


@pytest.fixture
def make_site(tmp_path_factory, database_url, placement_url):
    """Takes options by section, as in `make_site(conductor={"leak_grace": 5})`. One site lives at a time."""
    sites = []

    def make(**options):
        if sites:
            sites.pop().close()
        transport_url = _from_environment("CYBORG_TEST_TRANSPORT_URL")
        sites.append(
            Site(tmp_path_factory.mktemp("site"), database_url, placement_url, transport_url, **options)
        )
        return sites[0]

    yield make
    for site in sites:
        site.close()


@pytest.fixture
def site(make_site):
    return make_site()
