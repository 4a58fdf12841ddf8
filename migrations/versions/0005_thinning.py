"""Forecasts gain further columns and a distribution, and the store can be thinned and measured.

All that is stored already is marked as kept, so thinning never deletes it.
"""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

ROW_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.add_column("forecasts", sa.Column("median", sa.Double))
    op.add_column("forecasts", sa.Column("extras", sa.Text))
    op.add_column("forecast_issues", sa.Column("last_time", TIME))
    op.add_column("forecast_issues", sa.Column("layout", sa.JSON))
    for table, order in (("forecast_issues", "id"), ("model_versions", "version")):
        op.add_column(
            table, sa.Column("kept", sa.Boolean, nullable=False, server_default=sa.true())
        )
        op.create_index(f"{table}_kept", table, ["stream", "kept", order])
    op.create_index("forecast_issues_model", "forecast_issues", ["stream", "model_version"])
    op.create_table(
        "forecast_distributions",
        sa.Column("issue_id", ROW_ID, sa.ForeignKey("forecast_issues.id"), primary_key=True),
        sa.Column("stream", sa.Text, nullable=False),
        sa.Column("state", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "store_sizes",
        sa.Column("measured_at", TIME, primary_key=True),
        sa.Column("dialect", sa.Text, primary_key=True),
        sa.Column("bytes", sa.BigInteger, nullable=False),
    )
