"""Bring a database to the newest schema. Alembic is imported only when there is work for it."""

from importlib import import_module
from pathlib import Path

from sqlalchemy import Connection, Table, inspect, text

from robustcast._utils.errors import InputError
from robustcast_services.store.schema import metadata

# Not Alembic's usual name, so that the store can share a database with another application.
VERSION_TABLE = "robustcast_version"

_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel carries the migrations inside the package; a checkout has them at its top.
_FOLDER = (_PACKAGE if (_PACKAGE / "migrations").is_dir() else _PACKAGE.parents[1]) / "migrations"

_TABLE_MODULES = (
    *("checkpoints", "forecasts", "models", "observations.schema", "overrides", "runs"),
    "upkeep.size",
    *(f"monitoring.{name}" for name in ("arrivals", "incidents", "outbox", "risk", "scores")),
)


def all_tables() -> list[Table]:
    """Those that others refer to come first."""
    for module in _TABLE_MODULES:
        import_module(f"robustcast_services.store.{module}")
    return metadata.sorted_tables


def holds_store(connection: Connection) -> bool:
    return inspect(connection).has_table(VERSION_TABLE)


def has_taken_names(connection: Connection) -> bool:
    """Whether a database has a table or a view under a name that the store needs."""
    found = inspect(connection)
    schema = found.default_schema_name
    taken = {*found.get_table_names(schema), *found.get_view_names(schema)}
    return bool(taken) and not {name.lower() for name in taken}.isdisjoint(
        table.name for table in all_tables()
    )


def is_current(connection: Connection) -> bool:
    if not holds_store(connection):
        return False
    stored = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}")) or ""
    newest = max(file.name.partition("_")[0] for file in _FOLDER.glob("versions/[0-9]*.py"))
    if stored > newest:
        raise InputError(
            f"The store has schema {stored}, and this robustcast knows only up to {newest}. "
            "Upgrade robustcast, or restore an older backup into a new store."
        )
    return stored == newest


def upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
    command.upgrade(config, "head")
