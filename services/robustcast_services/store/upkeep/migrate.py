"""Bring a database to the newest schema. Alembic is imported only when there is work for it."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from robustcast._utils.errors import InputError

# Not Alembic's usual name, so that the store can share a database with another application.
VERSION_TABLE = "robustcast_version"

_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel carries the migrations inside the package; a checkout has them at its top.
_FOLDER = (_PACKAGE if (_PACKAGE / "migrations").is_dir() else _PACKAGE.parents[1]) / "migrations"


def is_current(connection: Connection) -> bool:
    if not inspect(connection).has_table(VERSION_TABLE):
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
