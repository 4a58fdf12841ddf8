"""Observations, the log of their changes, and each source's progress."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

ROW_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "observation_streams",
        sa.Column("stream", sa.Text, primary_key=True),
        sa.Column("grid", sa.JSON, nullable=False),
        sa.Column("meaning", sa.JSON, nullable=False),
        sa.Column("is_text", sa.JSON, nullable=False),
        sa.Column("sequence", sa.BigInteger, nullable=False),
        sa.Column("rows", sa.BigInteger, nullable=False),
        sa.Column("first_period", sa.BigInteger, nullable=False),
        sa.Column("last_period", sa.BigInteger, nullable=False),
        sa.Column("first_pulled_at", TIME, nullable=False),
        sa.Column("pulled_at", TIME, nullable=False),
        sa.Column("aliases", sa.JSON, nullable=False),
        sa.Column("tally", sa.LargeBinary, nullable=False),
        sa.Column("series", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "observation_segments",
        sa.Column("id", ROW_ID, primary_key=True),
        sa.Column("stream", sa.Text, nullable=False),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("first_period", sa.BigInteger, nullable=False),
        sa.Column("last_period", sa.BigInteger, nullable=False),
        sa.Column("first_series", sa.Integer, nullable=False),
        sa.Column("last_series", sa.Integer, nullable=False),
        sa.Column("fullness", sa.Double, nullable=False),
        sa.Column("parquet", sa.LargeBinary, nullable=False),
        sa.Index("observation_segments_time", "stream", "last_period", "first_period"),
        sa.Index("observation_segments_small", "stream", "source", "fullness"),
    )
    op.create_table(
        "observation_changes",
        sa.Column("id", ROW_ID, primary_key=True),
        sa.Column("stream", sa.Text, nullable=False),
        sa.Column("sequence", sa.BigInteger, nullable=False),
        sa.Column("first_period", sa.BigInteger, nullable=False),
        sa.Column("known_from", TIME),
        sa.Column("known_to", TIME),
        sa.Index("observation_changes_order", "stream", "sequence"),
        sa.Index("observation_changes_known", "stream", "known_to"),
    )
    op.create_table(
        "observation_sources",
        sa.Column("stream", sa.Text, primary_key=True),
        sa.Column("source", sa.Text, primary_key=True),
        sa.Column("settings", sa.Text, nullable=False),
        sa.Column("cursor", sa.JSON, nullable=False),
        sa.Column("digests", sa.JSON, nullable=False),
    )
