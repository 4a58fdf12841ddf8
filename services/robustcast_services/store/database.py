"""Connections, transactions and locks, with the same meaning on SQLite and PostgreSQL."""

import hashlib
import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    create_engine,
    event,
    func,
    inspect,
    make_url,
    select,
)
from sqlalchemy.exc import ArgumentError
from sqlalchemy.schema import CreateSchema

from robustcast._utils.errors import InputError
from robustcast_services.store.upkeep.migrate import (
    has_taken_names,
    holds_store,
    is_current,
    upgrade,
)

# SQLite has one writer at a time, and a first load of a large file is one transaction.
_BUSY_SECONDS = 600
# Not "robustcast": PostgreSQL looks first in a schema that is named after the user.
_SCHEMA = "robustcast_store"
_URL_FORMS = "Write sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE."


def parse_url(url: str, folder: Path = Path()) -> URL:
    """Check a store's URL. A relative SQLite file is taken to lie in `folder`."""
    try:
        parsed = make_url(url)
    except (ArgumentError, ValueError):
        raise InputError(f"The setting 'store' is not a database URL. {_URL_FORMS}") from None
    if parsed.get_backend_name() in ("postgres", "postgresql"):
        return parsed.set(drivername="postgresql+psycopg")
    if parsed.get_backend_name() != "sqlite" or parsed.database in (None, "", ":memory:"):
        raise InputError(f"The setting 'store' names no SQLite file or PostgreSQL. {_URL_FORMS}")
    file = (folder / Path(str(parsed.database)).expanduser()).resolve()
    return URL.create("sqlite", database=str(file))


def sqlite_url(file: Path) -> str:
    return URL.create("sqlite", database=str(file)).render_as_string()


class Store:
    """A database with robustcast's tables, which are made or upgraded on opening.

    Where another application has taken one of their names, they are kept apart: in the schema
    `robustcast_store` on PostgreSQL, and in the file NAME.robustcast.db beside a SQLite file.
    """

    def __init__(self, url: str) -> None:
        self.url = parse_url(url)
        self.file = Path(str(self.url.database)) if self.url.drivername == "sqlite" else None
        self.schema: str | None = None
        self.engine = self._new_engine()
        if not self.file and _shares_sessions(self.engine):
            self.close()
            raise InputError(
                "The store is reached through a pooler in transaction mode, which cannot hold the "
                "locks that keep jobs apart. Connect directly, or set pool_mode = session."
            )
        if self._belongs_apart():
            self.engine.dispose()
            self.file, self.schema = (_beside(self.file), None) if self.file else (None, _SCHEMA)
            self.engine = self._new_engine()
        with self.read() as connection:
            current = is_current(connection)
        if not current:
            with self.write("migrations") as connection:
                if self.schema and not inspect(connection).has_schema(self.schema):
                    connection.execute(CreateSchema(self.schema))
                upgrade(connection)

    def _new_engine(self) -> Engine:
        return _sqlite_engine(self.file) if self.file else _postgres_engine(self.url, self.schema)

    def _belongs_apart(self) -> bool:
        with self.read() as connection:
            if holds_store(connection):
                return False
            if self.file:
                return _beside(self.file).exists() or has_taken_names(connection)
            return inspect(connection).has_schema(_SCHEMA) or has_taken_names(connection)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A transaction that sees one snapshot and waits for nobody."""
        with self.engine.connect() as connection:
            if self.file:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(
                    isolation_level="REPEATABLE READ", postgresql_readonly=True
                )
            yield connection

    @contextmanager
    def write(self, turn: str = "") -> Iterator[Connection]:
        """A transaction that commits whole or not at all. Never open one inside another.

        Writers that give the same `turn` go one at a time, so each may read, decide and write.
        """
        with self.engine.begin() as connection:
            if self.file:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(select(func.pg_advisory_xact_lock(_key(f"turn {turn}"))))
            yield connection

    def lock(self, name: str, *, wait: bool = True) -> AbstractContextManager[bool]:
        """Keep other threads and processes from the same long work; gives whether it is held.

        The lock ends with its process or connection, so a crash leaves nothing to wait for. For
        the same reason it only saves work: a write must check for itself that it is the first.
        """
        key = _key(f"lock {name}")
        if self.file:
            return _file_lock(Path(f"{self.file}-locks") / f"{key:x}", wait)
        return _advisory_lock(self.engine, key, wait)


def _beside(file: Path) -> Path:
    return file.with_suffix(".robustcast.db")


def _key(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=7).digest())


@contextmanager
def _file_lock(path: Path, wait: bool) -> Iterator[bool]:
    from filelock import FileLock, Timeout

    path.parent.mkdir(exist_ok=True)
    try:
        held = FileLock(path).acquire(blocking=wait)
    except Timeout:
        yield False
    else:
        with held:
            yield True


@contextmanager
def _advisory_lock(engine: Engine, key: int, wait: bool) -> Iterator[bool]:
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        # Returned to the pool, the connection would pass the lock on to its next borrower.
        connection.detach()
        take = func.pg_advisory_lock if wait else func.pg_try_advisory_lock
        yield connection.scalar(select(take(key))) is not False
        # The server notices a closed connection a moment too late for whoever asks next.
        connection.execute(select(func.pg_advisory_unlock_all()))


def _shares_sessions(engine: Engine) -> bool:
    """Whether two open connections get the same server process, one after the other."""

    def process(connection: Connection) -> int:
        with connection.begin():
            return int(connection.execute(select(func.pg_backend_pid())).scalar_one())

    with engine.connect() as first:
        # A pooler tells its clients a process number of its own making.
        driver: Any = first.connection.driver_connection
        if (own := process(first)) == driver.info.backend_pid:
            return False
        with engine.connect() as second:
            return process(second) == own or process(first) != own


def _sqlite_engine(file: Path) -> Engine:
    file.parent.mkdir(parents=True, exist_ok=True)
    engine = create_engine(
        URL.create("sqlite", database=str(file)),
        connect_args={"timeout": _BUSY_SECONDS, "isolation_level": None},
        max_overflow=-1,
        hide_parameters=True,
    )
    event.listen(engine, "connect", _prepare_sqlite)
    return engine


def _prepare_sqlite(connection: sqlite3.Connection, record: object) -> None:
    # This can be set only in an empty file. A first load's queue of scores is many times the
    # size of all that stays, and the file would never give that space back.
    if not connection.execute("PRAGMA page_count").fetchone()[0]:
        connection.execute("PRAGMA auto_vacuum = FULL")
    # Two processes that turn a new file to WAL together are refused without the busy timeout.
    for attempts_left in reversed(range(100)):
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or not attempts_left:
                raise
            time.sleep(0.05)
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute(f"PRAGMA journal_size_limit = {64 << 20}")


def _postgres_engine(url: URL, schema: str | None) -> Engine:
    patience = {"connect_timeout": "10", "keepalives_idle": "30", "keepalives_interval": "5"}
    try:
        engine = create_engine(
            url.update_query_dict({**patience, **url.query}),
            pool_pre_ping=True,
            max_overflow=40,
            hide_parameters=True,
        )
    except ImportError:
        raise InputError("PostgreSQL needs its driver: install 'robustcast[postgres]'.") from None
    event.listen(engine, "connect", partial(_prepare_postgres, schema), insert=True)
    return engine


def _prepare_postgres(schema: str | None, connection: Any, record: object) -> None:
    # By default the server keeps the locks of a machine that has vanished for over two hours.
    connection.execute("SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 5")
    if schema:
        connection.execute(f"SET search_path = {schema}")
    connection.commit()
