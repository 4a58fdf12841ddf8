"""Backups. Each is one SQLite file, whichever database it came from or goes to."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import JSON, ColumnElement, Connection, LargeBinary, Table, func, null, select

from robustcast._utils.errors import InputError
from robustcast_services.store.database import Store, sqlite_url
from robustcast_services.store.upkeep.migrate import VERSION_TABLE, all_tables


def back_up(store: Store, path: Path) -> None:
    """Write one snapshot, while the service runs. The file appears whole or not at all."""
    if path.exists():
        raise InputError(f"{path} exists already. Give the backup a new name.")
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent}. Make it, or name another.")
    with store.read() as connection:
        if _is_empty(connection):
            raise InputError(
                f"The store {store.file or store.url.database} is empty, so a backup would hold "
                "nothing. Check --config and ROBUSTCAST_STORE."
            )
    with TemporaryDirectory(dir=path.parent, prefix=".robustcast-") as folder:
        draft = Path(folder) / "backup.db"
        if store.file:
            with store.engine.connect() as connection:
                connection.exec_driver_sql("VACUUM INTO ?", (str(draft),))
        else:
            with Store(sqlite_url(draft)) as copy, store.read() as source, copy.write() as target:
                _copy(source, target)
        draft.rename(path)


def restore(store: Store, path: Path, *, replace: bool = False) -> None:
    """Fill the store from a backup, in one transaction. The backup is only read."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if store.file and path.samefile(store.file):
        raise InputError(f"{path} is the store itself. Name a file from `robustcast backup`.")
    if (log := Path(f"{path}-wal")).is_file() and log.stat().st_size:
        raise InputError(
            f"{path} is a store whose newest changes lie in {log.name}. "
            "Run `robustcast backup` on it, and restore that file."
        )
    with TemporaryDirectory(prefix="robustcast-") as folder:
        # Opening a backup from an older release migrates it, so a copy is opened.
        draft = shutil.copyfile(path, Path(folder) / "backup.db")
        if not _is_sound(draft):
            raise InputError(f"{path} is damaged, or is not a file from `robustcast backup`.")
        with Store(sqlite_url(draft)) as backup, backup.read() as source, store.write() as target:
            _empty(target, replace)
            _copy(source, target)


def _is_sound(path: Path) -> bool:
    try:
        with closing(sqlite3.connect(path)) as connection:
            connection.execute(f"SELECT version_num FROM {VERSION_TABLE}")
            return bool(connection.execute("PRAGMA quick_check").fetchone() == ("ok",))
    except sqlite3.DatabaseError:
        return False


def _is_empty(connection: Connection) -> bool:
    firsts = (select(1).select_from(table).limit(1) for table in all_tables())
    return not any(connection.scalar(first) for first in firsts)


def _empty(connection: Connection, replace: bool) -> None:
    tables = all_tables()[::-1]
    if connection.dialect.name == "postgresql":
        names = ", ".join(table.name for table in tables)
        connection.exec_driver_sql(f"LOCK TABLE {names} IN EXCLUSIVE MODE")
    if not (replace or _is_empty(connection)):
        raise InputError(
            "The store is not empty. Restore into a new one, or add --replace to discard "
            "all that it holds."
        )
    for table in tables:
        connection.execute(table.delete())


def _copy(source: Connection, target: Connection) -> None:
    for table in all_tables():
        copy_rows(source, target, table)


def copy_rows(
    source: Connection, target: Connection, table: Table, *conditions: ColumnElement[bool]
) -> None:
    has_blobs = any(isinstance(column.type, LargeBinary) for column in table.columns)
    # SQLAlchemy would store None as JSON's own null.
    nullable_json = [c.name for c in table.columns if isinstance(c.type, JSON) and c.nullable]
    query = table.select().where(*conditions)
    query = query.execution_options(yield_per=4 if has_blobs else 20_000)
    for rows in source.execute(query).mappings().partitions():
        values = [
            {**row, **{name: null() for name in nullable_json if row[name] is None}} for row in rows
        ]
        target.execute(table.insert(), values)
    if target.dialect.name == "postgresql" and (key := table.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(table.name, key.name)
        target.execute(select(func.setval(sequence, func.max(key))))
