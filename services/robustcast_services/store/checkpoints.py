"""Saved learners, to resume from and to go back to."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from datetime import datetime

from sqlalchemy import BigInteger, Column, Connection, LargeBinary, Table, Text, select

from robustcast_services.store.schema import UtcTime, metadata

checkpoints = Table(
    "checkpoints",
    metadata,
    Column("stream", Text, primary_key=True),
    Column("frontier", BigInteger, primary_key=True, autoincrement=False),
    Column("recipe", Text, nullable=False),
    Column("sequence", BigInteger, nullable=False),
    Column("as_of", UtcTime),
    Column("state", LargeBinary, nullable=False),
)


@dataclass(frozen=True)
class Checkpoint:
    stream: str
    frontier: int
    """The first period that it has not learnt."""
    recipe: str
    """A digest of the settings that it was made with."""
    sequence: int
    as_of: datetime | None
    """With `sequence`, the mark of the observations that it learnt from."""


def newest_first(connection: Connection, stream: str) -> list[Checkpoint]:
    query = select(*(checkpoints.c[field.name] for field in fields(Checkpoint)))
    query = query.filter_by(stream=stream).order_by(checkpoints.c.frontier.desc())
    return [Checkpoint(*row) for row in connection.execute(query)]


def state(connection: Connection, checkpoint: Checkpoint) -> bytes:
    """The packed `Learner`."""
    query = select(checkpoints.c.state)
    query = query.filter_by(stream=checkpoint.stream, frontier=checkpoint.frontier)
    return bytes(connection.execute(query).scalar_one())


def save(connection: Connection, checkpoint: Checkpoint, state: bytes) -> None:
    remove(connection, [checkpoint])
    connection.execute(checkpoints.insert().values(**vars(checkpoint), state=state))


def remove(connection: Connection, unwanted: Iterable[Checkpoint]) -> None:
    for checkpoint in unwanted:
        connection.execute(
            checkpoints.delete().filter_by(stream=checkpoint.stream, frontier=checkpoint.frontier)
        )
