"""Alembic's entry point. `Store` runs it inside a write transaction, so a migration is atomic."""

from alembic import context

from robustcast_services.store.upkeep.migrate import VERSION_TABLE

context.configure(
    connection=context.config.attributes["connection"],
    version_table=VERSION_TABLE,
    transactional_ddl=True,
)
context.run_migrations()
