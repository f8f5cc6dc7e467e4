"""What `Database` promises on every kind of database: isolation, retries, and what its errors mean."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from oslo_db import exception as db_errors

from cyborg.db.engine import LostRace
from cyborg.db.models import Project
from cyborg.objects.errors import Unavailable
from cyborg.tests.support.schemas import open_database

pytestmark = pytest.mark.database
GENERATIONS = sa.select(Project.generation).order_by(Project.id)
RAISE = sa.update(Project).values(generation=Project.generation + 1)


@pytest.fixture
def database(database_url):
    with open_database(database_url) as database:
        database.write(sa.delete(Project))
        database.transact(lambda session: session.add(Project(id="blue", generation=0)))
        yield database
        database.write(sa.delete(Project))


def test_each_read_after_a_lock_includes_what_the_last_holder_wrote(database):
    def count(session):
        session.scalar(GENERATIONS)
        # Long enough for the others to read too, if they are let in.
        time.sleep(0.01)
        session.execute(sa.update(Project).values(id=Project.id))
        seen = session.scalar(GENERATIONS)
        session.execute(sa.update(Project).values(generation=seen + 1))
        return seen

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(database.transact, [count] * 24)) == list(range(24))


def test_single_statements_are_seen_at_once_and_a_failed_transaction_leaves_nothing(database):
    def fail(session):
        session.execute(RAISE)
        assert database.read(GENERATIONS) == [(2,)]
        raise KeyError

    with database.autocommit() as session:
        assert session.scalar(GENERATIONS) == 0
        assert database.write(RAISE) == 1
        assert session.scalar(GENERATIONS) == 1
        session.execute(RAISE)
    with pytest.raises(KeyError):
        database.transact(fail)
    assert database.read(GENERATIONS) == [(2,)]


def test_a_race_is_run_again_from_the_start_and_only_endless_races_are_load(database):
    def lose(times):
        losses = iter(range(times))

        def work(session):
            session.execute(RAISE)
            if next(losses, None) is not None:
                raise LostRace

        return work

    database.transact(lose(10))
    with pytest.raises(Unavailable, match="too busy"):
        database.transact(lose(1000))
    assert database.read(GENERATIONS) == [(1,)]


def test_a_constraint_that_a_race_broke_is_given_another_attempt(database):
    names = iter(["blue", "green"])
    database.transact(lambda session: session.add(Project(id=next(names), generation=7)))
    assert database.read(GENERATIONS) == [(0,), (7,)]


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda session: session.get_one(Project, "green"), sa.exc.NoResultFound),
        (lambda session: session.add(Project(id="blue", generation=0)), db_errors.DBDuplicateEntry),
        (
            lambda session: session.execute(sa.text("SELECT colour FROM project")),
            (sa.exc.OperationalError, db_errors.DBError),
        ),
        (
            lambda session: session.execute(sa.text("INSERT INTO project (id) VALUES ('green')")),
            (sa.exc.OperationalError, db_errors.DBError),
        ),
    ],
    ids=["no row", "duplicate", "unknown column", "no value"],
)
def test_a_mistake_in_the_code_is_reported_as_neither_load_nor_an_outage(database, mistake, error):
    with pytest.raises(error):
        database.transact(mistake)


def test_all_of_unicode_is_kept_and_no_error_quotes_a_parameter(database):
    database.transact(lambda session: session.add(Project(id="🚀", generation=1)))
    assert database.read(sa.select(Project.id).where(Project.generation == 1)) == [("🚀",)]
    with pytest.raises((sa.exc.OperationalError, db_errors.DBError), match="parameters hidden") as failure:
        database.read(sa.select(sa.column("colour")).select_from(Project).where(Project.id == "hunter2"))
    # PostgreSQL itself quotes the part of the statement that it did not understand.
    assert "hunter2" not in str(failure.value).partition("[SQL:")[2]
