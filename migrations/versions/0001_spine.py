"""Runs, model versions, forecasts, checkpoints and the queue of scores."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ROW_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("id", ROW_ID, primary_key=True),
        sa.Column("stream", sa.Text, nullable=False),
        sa.Column("job", sa.Text, nullable=False),
        sa.Column("slot", TIME, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("started_at", TIME, nullable=False),
        sa.Column("seconds", sa.Double, nullable=False),
        sa.Column("error", sa.Text),
        sa.Column("details", sa.JSON, nullable=False),
        sa.UniqueConstraint("stream", "job", "slot", name="runs_slot"),
        sa.Index("runs_latest", "stream", "job", "status", "started_at"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "model_versions",
        sa.Column("stream", sa.Text, primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("cutoff", TIME, nullable=False),
        sa.Column("timezone", sa.Text),
        sa.Column("gamma", sa.Double, nullable=False),
        sa.Column("known", sa.JSON, nullable=False),
        sa.Column("past", sa.JSON, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("explanation", sa.JSON, nullable=False),
        sa.Column("state", sa.LargeBinary, nullable=False),
        sa.UniqueConstraint("stream", "digest", name="model_versions_digest"),
    )
    op.create_table(
        "model_events",
        sa.Column("id", ROW_ID, primary_key=True),
        sa.Column("stream", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("happened_at", TIME, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Index("model_events_stream", "stream", "id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "forecast_issues",
        sa.Column("id", ROW_ID, primary_key=True),
        sa.Column("stream", sa.Text, nullable=False),
        sa.Column("slot", TIME, nullable=False),
        sa.Column("issued_at", TIME, nullable=False),
        sa.Column("as_of", TIME),
        sa.Column("replay", sa.Boolean, nullable=False),
        sa.Column("origin", TIME, nullable=False),
        sa.Column("timezone", sa.Text),
        sa.Column("model_version", sa.Integer, nullable=False),
        sa.Column("series_count", sa.Integer, nullable=False),
        sa.Column("row_count", sa.Integer, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("notes", sa.JSON, nullable=False),
        sa.UniqueConstraint("stream", "slot", name="forecast_issues_slot"),
        sa.Index("forecast_issues_origin", "stream", "origin", "id"),
        sa.Index("forecast_issues_latest", "stream", "replay", "id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "forecasts",
        sa.Column("issue_id", ROW_ID, sa.ForeignKey("forecast_issues.id"), primary_key=True),
        sa.Column("series", sa.Text, primary_key=True),
        sa.Column("step", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("stream", sa.Text, nullable=False),
        sa.Column("origin", TIME, nullable=False),
        sa.Column("time", TIME, nullable=False),
        *(sa.Column(name, sa.Double) for name in ("forecast", "lo_80", "hi_80", "lo_95", "hi_95")),
        sa.Column("model", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "checkpoints",
        sa.Column("stream", sa.Text, primary_key=True),
        sa.Column("frontier", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("recipe", sa.Text, nullable=False),
        sa.Column("sequence", sa.BigInteger, nullable=False),
        sa.Column("as_of", TIME),
        sa.Column("state", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "score_queue",
        sa.Column("id", ROW_ID, primary_key=True),
        sa.Column("stream", sa.Text, nullable=False),
        sa.Column("queued_at", TIME, nullable=False),
        sa.Column("ends_pass", sa.Boolean, nullable=False),
        sa.Column("state", sa.LargeBinary, nullable=False),
        sa.Index("score_queue_stream", "stream", "id"),
        sqlite_autoincrement=True,
    )
