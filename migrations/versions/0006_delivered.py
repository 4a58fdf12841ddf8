"""A message remembers that it has arrived, also when it is sent again and that fails."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("outbox", sa.Column("delivered_at", sa.DateTime(timezone=True)))
    op.execute("UPDATE outbox SET delivered_at = tried_at WHERE error IS NULL")
