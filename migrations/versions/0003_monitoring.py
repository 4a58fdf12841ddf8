"""Block risk, evidence, ICP results, incidents and the outbox."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

ROW_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    _create_figures()
    _create_state()
    _create_incidents()


def _figures() -> list[sa.Column[Any]]:
    risks = ["risk", "q50", "q90", "q95", "q99"]
    names = [*risks, *(f"unanchored_{name}" for name in risks)]
    names += ["coverage_80", "coverage_95", "shift", "gamma"]
    return [
        sa.Column("row_count", sa.Integer, nullable=False),
        *(sa.Column(name, sa.Double) for name in names),
    ]


def _create_figures() -> None:
    op.create_table(
        "stream_risk",
        sa.Column("stream", sa.Text, primary_key=True),
        sa.Column("time", TIME, primary_key=True),
        *_figures(),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "series_risk",
        sa.Column("stream", sa.Text, primary_key=True),
        sa.Column("time", TIME, primary_key=True),
        sa.Column("series", sa.Text, primary_key=True),
        *_figures(),
        sqlite_with_rowid=False,
    )
    values = ["actual", "forecast", "lo_80", "hi_80", "lo_95", "hi_95"]
    op.create_table(
        "scored_forecasts",
        sa.Column("stream", sa.Text, primary_key=True),
        sa.Column("time", TIME, primary_key=True),
        sa.Column("series", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Double) for name in values),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "invariance_evidence",
        sa.Column("stream", sa.Text, nullable=False),
        sa.Column("time", TIME, nullable=False),
        sa.Column("variable", sa.Text),
        sa.Column("evidence", sa.Double),
        sa.Column("series", sa.Text),
        sa.Index("invariance_evidence_time", "stream", "time"),
    )
    op.create_table(
        "icp_results",
        sa.Column("id", ROW_ID, primary_key=True),
        sa.Column("stream", sa.Text, nullable=False),
        sa.Column("time", TIME, nullable=False),
        sa.Column("timezone", sa.Text),
        sa.Column("incident_id", ROW_ID),
        sa.Column("rejected", sa.Boolean, nullable=False),
        sa.Column("summary", sa.Text, nullable=False),
        sa.Column("result", sa.JSON, nullable=False),
        sa.Index("icp_results_time", "stream", "time"),
        sqlite_autoincrement=True,
    )


def _create_state() -> None:
    op.create_table(
        "monitors",
        sa.Column("stream", sa.Text, primary_key=True),
        sa.Column("verdict", sa.Text, nullable=False),
        sa.Column("timezone", sa.Text),
        sa.Column("updated_at", TIME, nullable=False),
        sa.Column("end_period", sa.BigInteger, nullable=False),
        sa.Column("history_end", sa.BigInteger),
        sa.Column("layout", sa.Text, nullable=False),
        sa.Column("state", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "feeds",
        sa.Column("stream", sa.Text, primary_key=True),
        sa.Column("last_period", sa.BigInteger, nullable=False),
        sa.Column("first_seen_at", TIME, nullable=False),
        sa.Column("advanced_at", TIME, nullable=False),
        sa.Column("checked_at", TIME, nullable=False),
        sa.Column("longest_gap", sa.Double, nullable=False),
        sa.Column("allowance", sa.Double, nullable=False),
    )


def _create_incidents() -> None:
    op.create_table(
        "incidents",
        sa.Column("id", ROW_ID, primary_key=True),
        sa.Column("stream", sa.Text, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("pages", sa.Boolean, nullable=False),
        sa.Column("since", TIME, nullable=False),
        sa.Column("opened", TIME, nullable=False),
        sa.Column("closed", TIME),
        sa.Column("timezone", sa.Text),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("updated_at", TIME, nullable=False),
        sa.Column("resolved_at", TIME),
        sa.Column("paged_at", TIME),
        sa.Column("paged_kind", sa.Text),
        sa.Column("paged_series", sa.Integer),
        sa.Column("acknowledged_at", TIME),
        sa.Column("acknowledged_by", sa.Text),
        sa.Column("silenced_until", TIME),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("variables", sa.JSON, nullable=False),
        sa.Column("series", sa.JSON, nullable=False),
        sa.Column("details", sa.JSON, nullable=False),
        sa.UniqueConstraint("stream", "key", name="incidents_key"),
        sa.Index("incidents_open", "resolved_at", "stream"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "outbox",
        sa.Column("id", ROW_ID, primary_key=True),
        sa.Column(
            "incident_id", ROW_ID, sa.ForeignKey("incidents.id", ondelete="CASCADE"), nullable=False
        ),
        sa.Column("notifier", sa.Text, nullable=False),
        sa.Column("event", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("queued_at", TIME, nullable=False),
        sa.Column("due_at", TIME, nullable=False),
        sa.Column("tried_at", TIME),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("error", sa.Text),
        sa.Index("outbox_incident", "incident_id", "notifier"),
        sa.Index("outbox_status", "status", "notifier"),
        sqlite_autoincrement=True,
    )
