"""The [database] options mean what oslo.db says that they mean."""

import logging
import sqlite3
import threading
from contextlib import closing

import pytest
import sqlalchemy as sa
from sqlalchemy.dialects import plugins

from cyborg.objects.errors import ConfigError, Unavailable
from cyborg.tests.support.schemas import open_database
from cyborg.tests.support.waiting import eventually

PLACE = sa.table("place", sa.column("name"))


def named_database(directory, name):
    with closing(sqlite3.connect(directory / name)) as connection:
        connection.executescript(f"CREATE TABLE place (name TEXT); INSERT INTO place VALUES ('{name}')")
    return f"sqlite:///{directory / name}"


@pytest.mark.parametrize(
    ("options", "reads_from"),
    [
        ({}, "primary"),
        ({"synchronous_reader": False}, "primary"),
        ({"mysql_wsrep_sync_wait": 1}, "primary"),
        ({"synchronous_reader": False, "mysql_wsrep_sync_wait": 2}, "primary"),
        ({"synchronous_reader": False, "mysql_wsrep_sync_wait": 1}, "replica"),
    ],
)
def test_a_replica_serves_only_reads_and_only_if_it_cannot_lag(tmp_path, options, reads_from):
    primary, replica = (named_database(tmp_path, name) for name in ("primary", "replica"))
    with open_database(primary, slave_connection=replica, **options) as database:
        assert database.read(sa.select(PLACE)) == [(reads_from,)]
        assert database.transact(lambda session: session.scalar(sa.select(PLACE))) == "primary"
        with database.autocommit() as session:
            assert session.scalar(sa.select(PLACE)) == "primary"
        assert database.write(sa.delete(PLACE).where(PLACE.c.name == "primary")) == 1


def test_two_databases_live_in_one_process_with_their_own_options(tmp_path):
    def describe(session):
        pragmas = ("synchronous", "journal_mode", "foreign_keys")
        return session.scalar(sa.select(PLACE)), *(session.scalar(sa.text(f"PRAGMA {p}")) for p in pragmas)

    with (
        open_database(named_database(tmp_path, "one")) as one,
        open_database(named_database(tmp_path, "other"), sqlite_synchronous=False) as other,
    ):
        described = one.transact(lambda session: [describe(session), other.transact(describe)])
    assert described == [("one", 2, "wal", 1), ("other", 0, "wal", 1)]


@pytest.mark.parametrize("retries", [0, 3])
def test_start_up_ends_after_max_retries(tmp_path, caplog, retries):
    url = f"sqlite:///{tmp_path}/missing/cyborg.sqlite"
    with (
        open_database(url, max_retries=retries, retry_interval=0) as database,
        pytest.raises(ConfigError, match=r"max_retries.*unable to open"),
    ):
        database.connect()
    warnings = [one for one in caplog.record_tuples if one[:2] == ("cyborg.db.engine", logging.WARNING)]
    assert len(warnings) == retries


def test_endless_retries_last_until_the_database_is_there_and_hold_up_no_request(tmp_path, caplog):
    with open_database(f"sqlite:///{tmp_path}/late/db", max_retries=-1, retry_interval=1) as database:
        starting = threading.Thread(target=database.connect, daemon=True)
        starting.start()
        eventually(lambda: "Waiting for the database" in caplog.text)
        with pytest.raises(Unavailable):
            database.read(sa.select(1))
        assert starting.is_alive()
        (tmp_path / "late").mkdir()
        eventually(lambda: not starting.is_alive())


class Labeller(sa.engine.CreateEnginePlugin):
    def update_url(self, url):
        return url

    def engine_created(self, engine):
        engine.update_execution_options(label="seen")


def test_a_plugin_in_the_url_works_beside_ours_as_devstacks_counter_must(tmp_path):
    plugins.register("labeller", __name__, "Labeller")
    url = named_database(tmp_path, "counted")
    for options in (
        {"url": f"{url}?plugin=labeller"},
        {"url": url, "connection_parameters": "plugin=labeller"},
    ):
        with open_database(**options) as database:
            assert (database.engine.get_execution_options(), database.engine.hide_parameters) == (
                {"label": "seen"},
                True,
            )
    with pytest.raises(ConfigError, match=r"\[database\] connection: .*absent"):
        open_database(f"{url}?plugin=absent")
