"""On SQLite. The services tier does the same on MariaDB and PostgreSQL."""

import pytest

from cyborg.tests.support.schemas import check_migrations, contractions, open_database


def test_migrations_only_expand_and_end_at_the_models(tmp_path):
    check_migrations(f"sqlite:///{tmp_path}/migrated.sqlite", f"sqlite:///{tmp_path}/modelled.sqlite")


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
