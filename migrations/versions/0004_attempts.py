"""The ledger keeps a slot's earlier failures, and is ordered by number instead of by time."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column(
        "runs", sa.Column("earlier_failures", sa.JSON, nullable=False, server_default="[]")
    )
    op.drop_index("runs_latest", "runs")
    op.create_index("runs_latest", "runs", ["stream", "job", "status", "id"])
