"""On SQLite. The services tier does the same on MariaDB, MySQL and PostgreSQL."""

import shutil

import pytest

from cyborg.db.migration import SCRIPTS, Schema
from cyborg.tests.support.schemas import check_later_migration, check_migrations, contractions, open_database


def test_migrations_only_expand_and_end_at_the_models(tmp_path):
    check_migrations(f"sqlite:///{tmp_path}/migrated.sqlite", f"sqlite:///{tmp_path}/modelled.sqlite")


def test_a_later_migration_expands_the_schema_and_can_be_repeated(tmp_path):
    check_later_migration(f"sqlite:///{tmp_path}/cyborg.sqlite", tmp_path)


def test_a_new_migration_gets_the_next_number_and_finds_what_the_schema_lacks(tmp_path):
    with open_database(f"sqlite:///{tmp_path}/cyborg.sqlite") as database:
        schema = Schema(database)
        schema.upgrade()
        number = f"{int(schema.version()) + 1:04}"
        with database.engine.begin() as connection:
            connection.exec_driver_sql("ALTER TABLE device DROP problem")
        scripts = shutil.copytree(SCRIPTS, tmp_path / "migrations")
        Schema(database, scripts=scripts).new_revision("Add the problem", autogenerate=True)
        assert (scripts / f"versions/{number}_add_the_problem.py").is_file()
        Schema(database, scripts=scripts).upgrade()
        with database.engine.begin() as connection:
            assert connection.exec_driver_sql("SELECT problem FROM device").all() == []


@pytest.mark.parametrize(
    ("statement", "is_safe"),
    [
        ("ALTER TABLE card ADD size INTEGER", True),
        ("ALTER TABLE card ADD size INTEGER NOT NULL DEFAULT 1", True),
        ("CREATE INDEX ix ON card (name)", True),
        (
            "CREATE TABLE slot (n INTEGER, FOREIGN KEY (n) REFERENCES card (id) ON DELETE CASCADE)",
            True,
        ),
        ("CREATE TABLE slot (n INTEGER, FOREIGN KEY (n) REFERENCES card (id))", False),
        ("ALTER TABLE card ADD size INTEGER NOT NULL", False),
        ("ALTER TABLE card DROP name", False),
        ("ALTER TABLE card RENAME name TO title", False),
        ("ALTER TABLE card RENAME TO board", False),
        ("CREATE UNIQUE INDEX ix ON card (name)", False),
        ("UPDATE card SET name = ''", False),
        ("DELETE FROM card", False),
    ],
)
def test_the_check_tells_an_expansion_from_a_contraction(tmp_path, statement, is_safe):
    with open_database(f"sqlite:///{tmp_path}/cyborg.sqlite") as database:

        def run(text):
            with database.engine.begin() as connection:
                connection.exec_driver_sql(text)

        run("CREATE TABLE card (id INTEGER PRIMARY KEY, name TEXT)")
        assert (contractions(database, lambda: run(statement)) == []) is is_safe
