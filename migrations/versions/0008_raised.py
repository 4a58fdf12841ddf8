"""An incident records when it was raised, and a monitor how far it has looked ahead."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("incidents", sa.Column("raised", sa.DateTime(timezone=True)))
    op.add_column("monitors", sa.Column("looked_ahead", sa.Text))
