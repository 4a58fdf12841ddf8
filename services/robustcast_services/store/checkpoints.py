"""Saved learners, to resume from and to go back to."""

from sqlalchemy import BigInteger, Column, LargeBinary, Table, Text

from robustcast_services.store.schema import UtcTime, metadata

checkpoints = Table(
    "checkpoints",
    metadata,
    Column("stream", Text, primary_key=True),
    Column("frontier", BigInteger, primary_key=True, autoincrement=False),
    Column("recipe", Text, nullable=False),
    Column("mark", BigInteger, nullable=False),
    Column("as_of", UtcTime),
    Column("state", LargeBinary, nullable=False),
)
