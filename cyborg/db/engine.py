"""Connections and transactions."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

import sqlalchemy as sa
from oslo_config import cfg
from oslo_db import exception as db_errors
from oslo_db import options as db_options
from oslo_db.sqlalchemy import engines
from sqlalchemy.orm import Session
from sqlalchemy.orm.exc import StaleDataError

from cyborg.objects.errors import ConfigError, Unavailable

T = TypeVar("T")

_ATTEMPTS = 30
_SQLITE_BUSY_TIMEOUT = 30
# Seconds after its last use in which a connection is used again without a ping. No failover is quicker.
_TRUSTED_FOR = 0.25
_MYSQL_DATETIME = 12
_EXTRAS = {"mysql": "mysql", "mariadb": "mysql", "postgresql": "postgresql"}


class LostRace(Exception):
    """What the transaction read has changed; it starts again."""


# A broken constraint is a lost race too: on the next attempt the code's own check names the cause.
_RACES = (
    LostRace,
    StaleDataError,
    # A device was retired while the transaction waited for its lock.
    sa.exc.NoResultFound,
    db_errors.DBDeadlock,
    db_errors.DBDuplicateEntry,
    db_errors.DBReferenceError,
)
_OUTAGES = (
    db_errors.DBConnectionError,
    db_errors.DBNonExistentDatabase,
    sa.exc.InterfaceError,
    sa.exc.OperationalError,
    sa.exc.TimeoutError,
)


def register_options(conf: cfg.ConfigOpts) -> None:
    # A connection beyond the pool is opened for one use, which costs many times what the use does.
    db_options.set_defaults(conf, connection="sqlite:///$state_path/cyborg.sqlite", max_pool_size=20)


class Database:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.engine = _create_engine(conf.database, autocommit=False)
        self.autocommit_engine = _create_engine(conf.database, autocommit=True)

    @contextmanager
    def autocommit(self) -> Iterator[Session]:
        """For reads, and for writes that are one statement: no transaction, so no COMMIT."""
        with outages_as_unavailable(), Session(self.autocommit_engine, expire_on_commit=False) as session:
            yield session

    def transact(self, work: Callable[[Session], T]) -> T:
        """Run `work` in one transaction, from the start again whenever it loses a race."""

        def attempt() -> T:
            with Session(self.engine, expire_on_commit=False) as session, session.begin():
                return work(session)

        return _despite_races(attempt)

    def read(self, query: sa.Select[*tuple[Any, ...]], **values: object) -> Sequence[Any]:
        """Plain rows, without the cost of a session."""
        with outages_as_unavailable(), self.autocommit_engine.connect() as connection:
            return connection.execute(query, values).all()

    def write(self, statement: sa.Update | sa.Delete, **values: object) -> int:
        """Run one statement that needs no lock, and count the rows that it matched. Even one can deadlock."""

        def attempt() -> int:
            with self.autocommit_engine.connect() as connection:
                return connection.execute(statement, values).rowcount

        return _despite_races(attempt)

    def ping(self) -> None:
        with self.autocommit() as session:
            session.execute(sa.select(1))

    def close(self) -> None:
        self.engine.dispose()
        self.autocommit_engine.dispose()


def _despite_races(attempt: Callable[[], T]) -> T:
    for number in range(_ATTEMPTS):
        with outages_as_unavailable():
            try:
                return attempt()
            except _RACES as error:
                last_race = error
        time.sleep(random.uniform(0, 0.005 * number))
    raise Unavailable("The database is too busy; try again.") from last_race


def changed_rows(session: Session, statement: sa.Update | sa.Delete, **values: object) -> int:
    """Run a write that bypasses the session's objects, and count the rows that it matched."""
    return session.connection().execute(statement, values).rowcount


@contextmanager
def outages_as_unavailable() -> Iterator[None]:
    try:
        yield
    except (db_errors.DBError, sa.exc.SQLAlchemyError) as error:
        # oslo.db wraps the plain DatabaseError that SQLite raises for a damaged file.
        is_damaged = type(getattr(error, "inner_exception", None)) is sa.exc.DatabaseError
        if is_damaged or isinstance(error, _OUTAGES):
            raise Unavailable("The database is not available.") from error
        raise


def _url(options: Any) -> sa.URL:
    try:
        url = sa.make_url(options.connection)
    except (sa.exc.ArgumentError, ValueError):
        raise ConfigError.about("[database] connection", "it is not a database URL.") from None
    if url.get_backend_name() == "sqlite" and url.database in (None, "", ":memory:"):
        raise ConfigError.about("[database] connection", "an SQLite database must be a file.")
    if url.drivername == "postgresql":
        return url.set(drivername="postgresql+psycopg2")
    if url.get_backend_name() in ("mysql", "mariadb"):
        # Existing files say charset=utf8, which cannot carry all of Unicode.
        return url.update_query_dict({"charset": "utf8mb4"})
    return url


def _create_engine(options: Any, *, autocommit: bool) -> sa.Engine:
    url = _url(options)
    try:
        engine: sa.Engine = engines.create_engine(
            url.render_as_string(hide_password=False),
            sqlite_fk=True,
            sqlite_synchronous=options.sqlite_synchronous,
            mysql_sql_mode=options.mysql_sql_mode,
            mysql_wsrep_sync_wait=options.mysql_wsrep_sync_wait,
            connection_recycle_time=options.connection_recycle_time,
            connection_debug=options.connection_debug,
            connection_trace=options.connection_trace,
            connection_parameters=options.connection_parameters,
            max_pool_size=options.max_pool_size,
            max_overflow=options.max_overflow,
            pool_timeout=options.pool_timeout,
            max_retries=0,
            thread_checkin=False,
            # oslo.db has no other way to pass arguments on to SQLAlchemy.
            _engine_target=partial(_with_our_arguments, autocommit),
        )
    except sa.exc.NoSuchModuleError:
        raise ConfigError.about(
            "[database] connection", f"{url.drivername} is not a known database."
        ) from None
    except ImportError as error:
        extra = _EXTRAS.get(url.get_backend_name(), "mysql")
        raise ConfigError.about("[database] connection", f"{error}. Install cyborg-accel[{extra}].") from None
    sa.event.listen(engine, "checkin", _note_last_use)
    sa.event.listen(engine, "checkout", partial(_ping_if_idle, engine.dialect))
    if engine.driver == "pymysql":
        sa.event.listen(engine, "connect", _parse_times_quickly)
    if url.get_backend_name() == "sqlite":
        sa.event.listen(engine, "connect", _use_write_ahead_log)
        sa.event.listen(engine, "checkout", _suppress_plain_begin)
        if not autocommit:
            sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))
    return engine


def _with_our_arguments(autocommit: bool, url: sa.URL, **arguments: Any) -> tuple[sa.Engine, sa.Engine]:
    # Sessions always end their transaction, so the pool's own ROLLBACK would be a wasted round trip.
    arguments.update(pool_reset_on_return=None, hide_parameters=True)
    arguments.update(pool_pre_ping=False, pool_use_lifo=True)
    if url.get_backend_name() == "sqlite":
        arguments.update(poolclass=sa.QueuePool, max_overflow=-1)
        arguments["connect_args"]["timeout"] = _SQLITE_BUSY_TIMEOUT
    elif autocommit:
        arguments.update(isolation_level="AUTOCOMMIT", skip_autocommit_rollback=True)
    else:
        # What is read after taking a lock must include the last holder's writes.
        arguments.update(isolation_level="READ COMMITTED")
    engine = sa.create_engine(url, **arguments)
    return engine, engine


def _note_last_use(connection: object, record: Any) -> None:
    record.info["used_at"] = time.monotonic()


def _ping_if_idle(dialect: Any, connection: object, record: Any, proxy: object) -> None:
    """The server may have closed it; the pool then opens another."""
    if time.monotonic() - record.info.get("used_at", math.inf) > _TRUSTED_FOR:
        try:
            dialect.do_ping(connection)
        except dialect.loaded_dbapi.Error as error:
            raise sa.exc.InvalidatePoolError from error


def _parse_times_quickly(connection: Any, record: object) -> None:
    """PyMySQL's own way costs more than the rest of a row. It is kept for Cyborg 17's zero dates."""
    lenient = connection.decoders[_MYSQL_DATETIME]

    def parse(text: str) -> object:
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            return lenient(text)

    connection.decoders[_MYSQL_DATETIME] = parse


def _use_write_ahead_log(connection: Any, record: object) -> None:
    connection.execute("PRAGMA journal_mode = WAL")


def _suppress_plain_begin(connection: object, record: Any, proxy: object) -> None:
    # After oslo.db's plain BEGIN, a transaction that reads and then writes fails when another wrote.
    record.info["in_transaction"] = True
