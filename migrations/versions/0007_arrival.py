"""Provisional values, the events behind combined values, and retractions."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

ROW_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "observation_provisional",
        sa.Column("stream", sa.Text, primary_key=True),
        sa.Column("source", sa.Text, primary_key=True),
        sa.Column("parquet", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "observation_events",
        sa.Column("id", ROW_ID, primary_key=True),
        sa.Column("stream", sa.Text, nullable=False),
        sa.Column("first_period", sa.BigInteger, nullable=False),
        sa.Column("last_period", sa.BigInteger, nullable=False),
        sa.Column("rows", sa.BigInteger, nullable=False),
        sa.Column("parquet", sa.LargeBinary, nullable=False),
        sa.Index("observation_events_time", "stream", "last_period", "first_period"),
    )
    op.create_table(
        "observation_retractions",
        sa.Column("stream", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("series", sa.JSON),
        sa.Column("first_period", sa.BigInteger, nullable=False),
        sa.Column("last_period", sa.BigInteger, nullable=False),
        sa.Column("columns", sa.JSON, nullable=False),
        sa.Column("value_count", sa.BigInteger, nullable=False),
        sa.Column("current_period", sa.BigInteger, nullable=False),
        sa.Column("spans", sa.LargeBinary, nullable=False),
        sa.Column("sequence", sa.BigInteger, nullable=False),
        sa.Column("known_at", TIME, nullable=False),
        sa.Column("undone_sequence", sa.BigInteger),
        sa.Column("undone_at", TIME),
    )
