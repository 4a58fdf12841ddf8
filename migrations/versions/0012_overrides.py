"""A planner's overrides, and the model's own mean beside each forecast that one has changed."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    time = sa.DateTime(timezone=True)
    op.create_table(
        "overrides",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("stream", sa.Text, nullable=False),
        sa.Column("series", sa.Text),
        sa.Column("since", time, nullable=False),
        sa.Column("until", time, nullable=False),
        sa.Column("timezone", sa.Text),
        sa.Column("how", sa.Text, nullable=False),
        sa.Column("value", sa.Double, nullable=False),
        sa.Column("who", sa.Text, nullable=False),
        sa.Column("why", sa.Text),
        sa.Column("made_at", time, nullable=False),
        sa.Column("withdrawn_at", time),
        sa.Column("withdrawn_by", sa.Text),
    )
    op.create_index("overrides_until", "overrides", ["stream", "until"])
    op.add_column("forecasts", sa.Column("model_mean", sa.Double))
