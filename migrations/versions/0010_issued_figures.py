"""The monitor's figures describe the issued forecasts, and say where a replay stands in.

Figures that are stored already have no such mark. They were all of replays or of a watched column.
"""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    for table in ("stream_risk", "series_risk"):
        for name in ("inside_80", "inside_95", "informed_risk"):
            op.add_column(table, sa.Column(name, sa.Double))
        for name in ("replayed_rows", "replayed_blocks"):
            op.add_column(table, sa.Column(name, sa.Integer))
    op.add_column("scored_forecasts", sa.Column("informed", sa.Double))
    op.add_column("scored_forecasts", sa.Column("replayed", sa.Boolean))
