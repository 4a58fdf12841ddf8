"""FRED's chart download, which needs no key and has no vintages."""

from datetime import datetime

import polars as pl

from robustcast.tables.table import Table
from robustcast_services.ingestor.kinds.fred import SPACING_SECONDS
from robustcast_services.ingestor.pull import (
    TIME_COLUMN,
    Pull,
    Request,
    from_provider,
    pull_recent,
)
from robustcast_services.ingestor.remote import Server
from robustcast_services.ingestor.settings import FredCsvSource


def pull(source: FredCsvSource, request: Request) -> Pull:

    def fetch(since: datetime | None) -> Table | None:
        # Without a start, some series come with their last few years only.
        start = since.date().isoformat() if since else "1776-07-04"
        with server.reading():
            # One id a request: several come back as a zip archive, or on one shared calendar.
            frames = [
                _parse(server.get(query={"id": fred_id, "cosd": start}).body, name)
                for name, fred_id in source.ids.items()
            ]
        return from_provider(pl.concat(frames, how="align_full"), source, request)

    with Server(source.url, spacing=SPACING_SECONDS) as server:
        return pull_recent(source, request, fetch)


def _parse(body: bytes, name: str) -> pl.DataFrame:
    rows = pl.read_csv(body, infer_schema=False, null_values=".")
    day, value = rows.columns
    return rows.select(
        pl.col(day).str.to_date("%F").alias(TIME_COLUMN), pl.col(value).cast(pl.Float64).alias(name)
    )
