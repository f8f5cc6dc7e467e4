"""What a site asks of its database."""

from contextlib import contextmanager

import sqlalchemy as sa


@contextmanager
def recording(site):
    """Every statement and COMMIT, with its parameters."""
    statements = []

    def on_statement(connection, cursor, statement, parameters, context, is_many):
        # Only SQLite is told to begin; the other databases do so by themselves.
        if not statement.startswith("BEGIN"):
            statements.append((statement, parameters))

    listeners = [
        (site.database.engine, "before_cursor_execute", on_statement),
        (site.database.autocommit_engine, "before_cursor_execute", on_statement),
        (site.database.engine, "commit", lambda connection: statements.append(("COMMIT", ()))),
    ]
    for listener in listeners:
        sa.event.listen(*listener)
    yield statements
    for listener in listeners:
        sa.event.remove(*listener)
