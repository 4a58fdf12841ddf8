"""An issue records what it was made from, and what its rows mean.

Forecasts that are stored already are medians of single periods.
"""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("forecasts", sa.Column("mean", sa.Double))
    for column in (
        sa.Column("sequence", sa.BigInteger),
        sa.Column("point", sa.Text, nullable=False, server_default="median"),
        sa.Column("cumulative", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("hierarchy", sa.JSON(none_as_null=True)),
    ):
        op.add_column("forecast_issues", column)
