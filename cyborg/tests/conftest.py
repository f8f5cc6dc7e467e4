"""A site uses SQLite and the in-process transport, unless the environment asks for servers.

CYBORG_TEST_DATABASE is sqlite, mariadb, mysql or postgresql, and CYBORG_TEST_TRANSPORT is local or rabbitmq.
Each of pytest-xdist's workers starts its own.
"""

import gc
import os
from contextlib import closing, contextmanager

import pytest
from hypothesis import settings
from oslo_config import cfg

from cyborg.cmd.startup import load_options
from cyborg.db import engine
from cyborg.db.migration import Schema
from cyborg.local.placement_child import PlacementChild

pytest.register_assert_rewrite("cyborg.tests.support")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

from cyborg.tests.support.servers import MariaDB, MySQL, PostgreSQL, RabbitMQ  # noqa: E402
from cyborg.tests.support.site import Site  # noqa: E402


def pytest_collection_finish():
    """Each site leaves much garbage, and collecting it would otherwise walk every module and test again."""
    gc.freeze()
    gc.set_threshold(20_000)


def _chosen(variable, *choices):
    choice = os.environ.get(variable) or choices[0]
    assert choice in choices, f"{variable} must be one of {', '.join(choices)}."
    return choice


@pytest.fixture(scope="session")
def mariadb(tmp_path_factory):
    with MariaDB(tmp_path_factory.mktemp("mariadb")) as server:
        yield server


@pytest.fixture(scope="session")
def mysql(tmp_path_factory):
    with MySQL(tmp_path_factory.mktemp("mysql")) as server:
        yield server


@pytest.fixture(scope="session")
def postgresql(tmp_path_factory):
    with PostgreSQL(tmp_path_factory.mktemp("postgresql")) as server:
        yield server


@pytest.fixture(scope="session")
def rabbitmq(tmp_path_factory):
    with RabbitMQ(tmp_path_factory.mktemp("rabbitmq"), vhosts=["quorum", "processes"]) as server:
        yield server


@pytest.fixture(scope="session")
def placement_url(tmp_path_factory):
    child = PlacementChild(tmp_path_factory.mktemp("placement"), 0, durable=False)
    yield child.url
    child.stop()


@pytest.fixture(scope="session")
def _migrated(request, tmp_path_factory):
    """The database's URL, and the engines that sites share, so that each statement is compiled once."""
    kind = _chosen("CYBORG_TEST_DATABASE", "sqlite", "mariadb", "mysql", "postgresql")
    if kind == "sqlite":
        url = f"sqlite:///{tmp_path_factory.mktemp('db')}/cyborg.sqlite"
    else:
        url = request.getfixturevalue(kind).create_database("functional")
    conf = load_options(
        cfg.ConfigOpts(), [], engine.register_options, default_config_files=[], default_config_dirs=[]
    )
    conf.set_override("connection", url, "database")
    conf.set_override("sqlite_synchronous", False, "database")
    with closing(engine.Database(conf)) as database:
        Schema(database).upgrade()
        yield url, database


@pytest.fixture(scope="session")
def database_url(_migrated):
    return _migrated[0]


@pytest.fixture(scope="session")
def transport_url(request):
    """None for the in-process transport."""
    kind = _chosen("CYBORG_TEST_TRANSPORT", "local", "rabbitmq")
    return None if kind == "local" else request.getfixturevalue(kind).url()


@contextmanager
def _site_maker(tmp_path_factory, migrated, *urls):
    (database_url, engines), sites = migrated, []

    def make(**options):
        if sites:
            sites.pop().close()
        shared = None if "database" in options else engines
        sites.append(Site(tmp_path_factory.mktemp("site"), database_url, *urls, engines=shared, **options))
        return sites[0]

    yield make
    for site in sites:
        site.close()


@pytest.fixture
def make_site(tmp_path_factory, _migrated, placement_url, transport_url):
    """Takes options by section, as in `make_site(conductor={"leak_grace": 5})`. One site lives at a time."""
    with _site_maker(tmp_path_factory, _migrated, placement_url, transport_url) as make:
        yield make


@pytest.fixture(scope="module")
def make_module_site(tmp_path_factory, _migrated, placement_url, transport_url):
    """For a site that all the tests of a module share. They must make no other."""
    with _site_maker(tmp_path_factory, _migrated, placement_url, transport_url) as make:
        yield make


@pytest.fixture
def site(make_site):
    return make_site()
