"""A source's record of finished periods, and how far a stream may hold fragments of totals.

A waiting value keeps the time at which it last changed, as that at which it was written.
"""

from io import BytesIO

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("observation_streams", sa.Column("unchecked_until", sa.BigInteger))
    op.execute("UPDATE observation_streams SET unchecked_until = last_period")
    op.add_column("observation_provisional", sa.Column("outcomes", sa.JSON))
    columns = sa.column("stream"), sa.column("source"), sa.column("parquet", sa.LargeBinary)
    waiting, connection = sa.table("observation_provisional", *columns), op.get_bind()
    for stream, source, parquet in connection.execute(sa.select(waiting)).all():
        row = sa.update(waiting).filter_by(stream=stream, source=source)
        connection.execute(row.values(parquet=_with_new_flags(parquet)))


def _with_new_flags(parquet: bytes) -> bytes:
    import polars as pl

    rows = pl.read_parquet(parquet).rename({"__changed__": "__written__"})
    rows = rows.with_columns(__doubted__=pl.col("__expected__").is_not_null())
    rows.drop("__expected__").write_parquet(buffer := BytesIO())
    return buffer.getvalue()
