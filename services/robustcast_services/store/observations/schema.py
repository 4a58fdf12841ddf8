"""The tables that hold observations."""

from sqlalchemy import JSON, BigInteger, Column, Double, Index, Integer, LargeBinary, Table, Text

from robustcast_services.store.schema import RowId, UtcTime, metadata

streams = Table(
    "observation_streams",
    metadata,
    Column("stream", Text, primary_key=True),
    Column("grid", JSON, nullable=False),
    Column("meaning", JSON, nullable=False),
    Column("is_text", JSON, nullable=False),
    Column("sequence", BigInteger, nullable=False),
    Column("rows", BigInteger, nullable=False),
    Column("first_period", BigInteger, nullable=False),
    Column("last_period", BigInteger, nullable=False),
    Column("first_pulled_at", UtcTime, nullable=False),
    Column("pulled_at", UtcTime, nullable=False),
    Column("aliases", JSON, nullable=False),
    Column("tally", LargeBinary, nullable=False),
    Column("series", LargeBinary, nullable=False),
    Column("unchecked_until", BigInteger),
)

segments = Table(
    "observation_segments",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("stream", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("first_period", BigInteger, nullable=False),
    Column("last_period", BigInteger, nullable=False),
    Column("first_series", Integer, nullable=False),
    Column("last_series", Integer, nullable=False),
    Column("fullness", Double, nullable=False),
    Column("parquet", LargeBinary, nullable=False),
    Index("observation_segments_time", "stream", "last_period", "first_period"),
    Index("observation_segments_small", "stream", "source", "fullness"),
)

# Kept apart from the segments, so that merging those does not look like a change.
changes = Table(
    "observation_changes",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("stream", Text, nullable=False),
    Column("sequence", BigInteger, nullable=False),
    Column("first_period", BigInteger, nullable=False),
    Column("known_from", UtcTime),
    Column("known_to", UtcTime),
    Index("observation_changes_order", "stream", "sequence"),
    Index("observation_changes_known", "stream", "known_to"),
)

sources = Table(
    "observation_sources",
    metadata,
    Column("stream", Text, primary_key=True),
    Column("source", Text, primary_key=True),
    Column("settings", Text, nullable=False),
    Column("cursor", JSON, nullable=False),
    Column("digests", JSON, nullable=False),
)

provisional = Table(
    "observation_provisional",
    metadata,
    Column("stream", Text, primary_key=True),
    Column("source", Text, primary_key=True),
    Column("parquet", LargeBinary, nullable=False),
    Column("outcomes", JSON),
)

events = Table(
    "observation_events",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("stream", Text, nullable=False),
    Column("first_period", BigInteger, nullable=False),
    Column("last_period", BigInteger, nullable=False),
    Column("rows", BigInteger, nullable=False),
    Column("parquet", LargeBinary, nullable=False),
    Index("observation_events_time", "stream", "last_period", "first_period"),
)

retractions = Table(
    "observation_retractions",
    metadata,
    Column("stream", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("series", JSON),
    Column("first_period", BigInteger, nullable=False),
    Column("last_period", BigInteger, nullable=False),
    Column("columns", JSON, nullable=False),
    Column("value_count", BigInteger, nullable=False),
    Column("current_period", BigInteger, nullable=False),
    Column("spans", LargeBinary, nullable=False),
    Column("sequence", BigInteger, nullable=False),
    Column("known_at", UtcTime, nullable=False),
    Column("undone_sequence", BigInteger),
    Column("undone_at", UtcTime),
)

TABLES = (streams, segments, changes, sources, provisional, events, retractions)
