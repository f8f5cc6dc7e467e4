"""cyborg-dbsync on SQLite. The services tier runs it on the other databases."""

import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa

from cyborg.db.models import Base
from cyborg.tests.programs.forked import output, refusal
from cyborg.tests.support.old_cloud import OldCloud
from cyborg.tests.support.ports import free_port

DBSYNC = ("cyborg-dbsync", "--config-file", "cyborg.conf")


@pytest.fixture
def home(tmp_path):
    (tmp_path / "cyborg.conf").write_text(f"[DEFAULT]\nstate_path = {tmp_path}\n")
    return tmp_path


def sql(home, statement):
    with closing(sqlite3.connect(home / "cyborg.sqlite", isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def tables(home):
    return {name for (name,) in sql(home, "SELECT name FROM sqlite_master WHERE type = 'table'")}


@pytest.mark.parametrize("command", ["upgrade", "create_schema"])
def test_an_empty_database_gets_its_schema_once(home, command):
    assert output(home, *DBSYNC, "version") == "None\n"
    assert "run 'cyborg-dbsync upgrade'" in refusal(home, *DBSYNC, "online_data_migrations")
    output(home, *DBSYNC, command)
    assert tables(home) >= set(Base.metadata.tables)
    ((version,),) = sql(home, "SELECT version_num FROM schema_version")
    output(home, *DBSYNC, "upgrade")
    assert output(home, *DBSYNC, "version") == f"{version}\n"
    assert "no data migrations" in output(home, *DBSYNC, "online_data_migrations")
    assert "already has a schema" in refusal(home, *DBSYNC, "create_schema")


def test_stamp_records_a_version_and_nothing_else(home):
    output(home, *DBSYNC, "stamp", "--revision", "0006")
    assert (output(home, *DBSYNC, "version"), tables(home)) == ("0006\n", {"schema_version"})


def test_a_later_releases_schema_is_usable_but_is_not_upgraded(home):
    output(home, *DBSYNC, "upgrade")
    sql(home, "UPDATE schema_version SET version_num = '9999'")
    output(home, *DBSYNC, "online_data_migrations")
    assert "9999" in refusal(home, *DBSYNC, "upgrade")


def test_a_schema_from_before_the_first_migration_is_refused_untouched(home):
    output(home, *DBSYNC, "upgrade")
    sql(home, "UPDATE schema_version SET version_num = '0003'")
    assert "run 'cyborg-dbsync upgrade'" in refusal(home, *DBSYNC, "online_data_migrations")
    said = refusal(home, *DBSYNC, "upgrade")
    assert "at version 0003" in said
    assert "with release 19 first" in said
    assert output(home, *DBSYNC, "version") == "0003\n"


def test_a_table_of_another_shape_is_not_taken_for_ours(home):
    sql(home, "CREATE TABLE project (id TEXT)")
    assert "a table 'project', which lacks generation" in refusal(home, *DBSYNC, "upgrade")
    assert tables(home) == {"project"}


def test_it_retries_as_often_as_it_is_told_to(home):
    url = f"postgresql://u:hunter2@127.0.0.1:{free_port()}/cyborg"
    (home / "cyborg.conf").write_text(
        f"[database]\nconnection = {url}\nmax_retries = 2\nretry_interval = 0\n"
    )
    said = refusal(home, *DBSYNC, "upgrade")
    assert "max_retries: all 2 retries are used up. The database is not available." in said
    assert "hunter2" not in said


def write_old(home, old):
    engine = sa.create_engine(f"sqlite:///{home}/cyborg.sqlite")
    old.write(engine)
    engine.dispose()


def test_a_dry_run_makes_no_table_and_the_real_run_names_what_only_sqlite_allows(home):
    assert "nothing to take over" in output(home, *DBSYNC, "upgrade", "--dry-run")
    old = OldCloud()
    kept, lost = old.fake_device("cn1"), old.fake_device("cn2")
    profile = old.profile("fpga", {"resources:FPGA": "1"})
    holder, stranded = old.bound(profile, kept), old.bound(profile, lost)
    old.rows["devices"].pop()
    old.rows["device_profiles"].pop()
    write_old(home, old)
    sql(home, "UPDATE devices SET created_at = '0000-00-00 00:00:00'")
    before = tables(home)
    rehearsal = output(home, *DBSYNC, "upgrade", "--dry-run")
    assert tables(home) == before
    for text in (
        f"malformed row: deployable {lost['uuid']} ('cn2_FakeDevice'): What it was part of is gone.",
        f"stuck bind: request {stranded['uuid']}",
        "('lost-profile-5')",
        "It has no time of creation",
        "not checked: Placement: Placement cannot be called: [placement] auth_type is not set.",
        "To import: hosts 1, devices 1, deployables 1, attributes 2, handles 16, profiles 1, requests 2.",
    ):
        assert text in rehearsal
    assert output(home, *DBSYNC, "upgrade").splitlines()[:-1] == rehearsal.splitlines()[:-1]
    assert sql(home, "SELECT uuid FROM accelerator_request WHERE state = 'Bound'") == [(holder["uuid"],)]
    assert "leave out --revision" in refusal(home, *DBSYNC, "upgrade", "--dry-run", "--revision", "0006")


def test_releases_that_cannot_be_taken_over_are_refused_untouched(home):
    old = OldCloud(release=3)
    old.profile("fpga", {"resources:FPGA": "1"})
    write_old(home, old)
    before = tables(home)
    assert "revision 'c1b5abada09c'. Only Cyborg's releases 4 to 17" in refusal(home, *DBSYNC, "upgrade")
    sql(home, "DELETE FROM alembic_version")
    assert "lack device_profiles.description" in refusal(home, *DBSYNC, "upgrade")
    assert tables(home) == before


def test_mistakes_are_explained(home):
    assert "usage:" in refusal(home, *DBSYNC)
    assert "invalid choice: 'downgrade'" in refusal(home, *DBSYNC, "downgrade")
    assert "'nonsense'" in refusal(home, *DBSYNC, "upgrade", "--revision", "nonsense")
    assert "not up to date" in refusal(home, *DBSYNC, "revision", "-m", "x", "--autogenerate")
    for url, cause in {
        f"sqlite:///{home}/cyborg.conf": "not a database",
        f"sqlite:///{home}/missing/cyborg.sqlite": "unable to open",
        f"mysql+pymysql://u:hunter2@127.0.0.1:{free_port()}/cyborg": "refused",
        f"postgresql://u:hunter2@127.0.0.1:{free_port()}/cyborg": "refused",
    }.items():
        (home / "cyborg.conf").write_text(f"[database]\nconnection = {url}\n# {'-' * 200}\n")
        said = refusal(home, *DBSYNC, "upgrade")
        assert "error: The database is not available." in said
        assert cause in said
        assert "hunter2" not in said
