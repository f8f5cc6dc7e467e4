"""Checks of the migrations, which run on each kind of database."""

import re
import shutil
from contextlib import closing, contextmanager
from functools import partial

import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from oslo_config import cfg

from cyborg.cmd.startup import load_options
from cyborg.db import engine
from cyborg.db.migration import SCRIPTS, VERSION_TABLE, Schema
from cyborg.db.models import Base, exists_on

_CHANGES_ROWS = re.compile(rf"\s*(UPDATE|DELETE FROM|TRUNCATE|DROP)\s+(?!{VERSION_TABLE}\b)", re.IGNORECASE)

_LATER_MIGRATION = """
import sqlalchemy as sa

from cyborg.db import types
from cyborg.db.migrations.steps import add_column, add_index, add_table, required

revision = "9000"
down_revision = "{head}"


def upgrade():
    add_table("rack", required("id", sa.Integer()), sa.PrimaryKeyConstraint("id"))
    add_column("deployable", sa.Column("colour", types.ExactText(36)))
    add_index("deployable", "colour")
    add_column("device", sa.Column("weight", sa.Integer(), nullable=False, server_default="0"))
"""


def open_database(url, **options):
    conf = load_options(
        cfg.ConfigOpts(), [], engine.register_options, default_config_files=[], default_config_dirs=[]
    )
    for name, value in {"connection": url, **options}.items():
        conf.set_override(name, value, "database")
    return closing(engine.Database(conf))


def later_scripts(directory):
    """Our migrations, and one of a later release that takes every kind of step."""
    scripts = shutil.copytree(SCRIPTS, directory / "migrations")
    head = ScriptDirectory(scripts).get_current_head()
    (scripts / "versions/9000_later.py").write_text(_LATER_MIGRATION.format(head=head))
    return scripts


def facts(database):
    """(table, kind, name, details) for all that the database says of our tables."""
    found = set()
    with database.autocommit() as session:
        inspector = sa.inspect(session.connection())
        for table in set(inspector.get_table_names()) - {VERSION_TABLE}:
            found.add((table, "table", table, *inspector.get_pk_constraint(table)["constrained_columns"]))
            for one in inspector.get_columns(table):
                # With lengths, precisions and collations, which alembic does not always compare.
                kind = one["type"].compile(inspector.dialect)
                is_required = not one["nullable"] and one["default"] is None
                role = "required column" if is_required else "column"
                found.add((table, role, one["name"], kind, one["nullable"], one["default"]))
            for one in inspector.get_indexes(table):
                found.add((table, "unique" if one["unique"] else "index", one["name"], *one["column_names"]))
            for one in inspector.get_unique_constraints(table):
                found.add((table, "unique", one["name"], *one["column_names"]))
            for one in inspector.get_check_constraints(table):
                found.add((table, "check", one["name"], one["sqltext"]))
            for one in inspector.get_foreign_keys(table):
                gives_way = one["options"].get("ondelete") in ("CASCADE", "SET NULL")
                found.add((table, "foreign key", one["name"], one["referred_table"], gives_way))
    return found


@contextmanager
def recording(database):
    statements, engines = [], (database.engine, database.autocommit_engine)

    def record(connection, cursor, statement, *rest):
        statements.append(statement)

    for one in engines:
        sa.event.listen(one, "before_cursor_execute", record)
    yield statements
    for one in engines:
        sa.event.remove(one, "before_cursor_execute", record)


def contractions(database, change):
    """What `change` does that a running service of the release before could trip over."""
    before = facts(database)
    with recording(database) as statements:
        change()
    after, tables = facts(database), {table for table, *_ in before}
    found = [f"removes or changes {fact}" for fact in before - after]
    for fact in after - before:
        table, kind, _, *details = fact
        blocks_deletes = kind == "foreign key" and details[0] in tables and not details[1]
        if blocks_deletes or (table in tables and kind not in ("column", "index")):
            found.append(f"demands {fact}")
    return found + [f"runs {statement}" for statement in statements if _CHANGES_ROWS.match(statement)]


def check_migrations(url, url_for_the_models):
    """Both databases must be empty."""
    scripts = ScriptDirectory(SCRIPTS)
    revisions = [script.revision for script in scripts.walk_revisions()][::-1]
    with open_database(url) as database, open_database(url_for_the_models) as modelled:
        for revision in revisions:
            found = contractions(database, lambda revision=revision: Schema(database).upgrade(revision))
            assert found == [], f"Migration {revision} must only expand the schema."
        with database.autocommit() as session:
            options = {
                "version_table": VERSION_TABLE,
                "include_object": partial(exists_on, database.engine.dialect),
            }
            context = MigrationContext.configure(session.connection(), opts=options)
            assert compare_metadata(context, Base.metadata) == []
        Base.metadata.create_all(modelled.engine)
        assert facts(database) == facts(modelled)


def check_later_migration(url, directory):
    """It only expands, leaves a schema that this release accepts, and can be repeated if interrupted."""
    with open_database(url) as database:
        ours, later = Schema(database), Schema(database, scripts=later_scripts(directory))
        ours.upgrade()
        version, before = ours.version(), facts(database)
        assert (ours.is_current(), later.is_current()) == (True, False)
        assert contractions(database, later.upgrade) == []
        after = facts(database)
        assert {name for _, _, name, *_ in after - before} == {
            *("rack", "id", "colour", "ix_deployable_colour", "weight")
        }
        assert (ours.is_current(), later.is_current()) == (True, True)
        later.stamp(version)
        later.upgrade()
        assert (later.version(), facts(database)) == ("9000", after)
