"""The schema's versions, through alembic."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from alembic.util import CommandError

from cyborg.db import compatibility, old_tables
from cyborg.db.engine import Database, outages_as_unavailable
from cyborg.objects.errors import ConfigError, Unavailable

VERSION_TABLE: Final = "schema_version"
_SCRIPTS = str(Path(__file__).with_name("migrations"))


class Schema:
    def __init__(self, database: Database, mysql_engine: str = "InnoDB") -> None:
        self._database = database
        self._mysql_engine = mysql_engine

    def version(self) -> str | None:
        with self._database.autocommit() as session:
            options = {"version_table": VERSION_TABLE}
            return MigrationContext.configure(session.connection(), opts=options).get_current_revision()

    def check(self) -> None:
        """Raise Unavailable unless the database answers and has every table that this release needs."""
        scripts = ScriptDirectory(_SCRIPTS)
        known = {script.revision for script in scripts.walk_revisions()}
        version = self.version()
        # A version that we do not know is a later release's, and migrations only expand.
        if version is None or (version in known and version != scripts.get_current_head()):
            raise Unavailable("Its schema is not current; run 'cyborg-dbsync upgrade'.")

    def check_before_start(self) -> None:
        """Also raise ConfigError if this release is too far from those of the other services."""
        self.check()
        old_tables.check_imported(self._database)
        compatibility.check(self._database)

    def upgrade(self, revision: str = "head") -> None:
        if self.version() is not None:
            compatibility.check(self._database)
        with self._alembic() as config:
            command.upgrade(config, revision)

    def create(self) -> None:
        if version := self.version():
            raise ConfigError(f"The database already has a schema, at version {version}; use 'upgrade'.")
        self.upgrade()

    def stamp(self, revision: str) -> None:
        with self._alembic() as config:
            command.stamp(config, revision)

    def new_revision(self, message: str | None, *, autogenerate: bool) -> None:
        with self._alembic() as config:
            command.revision(config, message=message, autogenerate=autogenerate)

    @contextmanager
    def _alembic(self) -> Iterator[Config]:
        config = Config()
        config.set_main_option("script_location", _SCRIPTS.replace("%", "%%"))
        with outages_as_unavailable(), self._database.engine.begin() as connection:
            config.attributes.update(connection=connection, mysql_engine=self._mysql_engine)
            try:
                yield config
            except CommandError as error:
                raise ConfigError(str(error)) from None
