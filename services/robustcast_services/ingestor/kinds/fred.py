"""FRED's `series/observations`, with every vintage that ALFRED keeps."""

from datetime import date, datetime, timedelta
from typing import Any

import polars as pl

from robustcast._utils.errors import InputError
from robustcast.tables.table import Table
from robustcast_services.ingestor.pull import (
    TIME_COLUMN,
    VINTAGE_COLUMN,
    Pull,
    Request,
    from_provider,
    pull_recent,
)
from robustcast_services.ingestor.remote import Refused, Server, secret
from robustcast_services.ingestor.settings import FredSource

SPACING_SECONDS = 0.6
_ALL_TIME = ("1776-07-04", "9999-12-31")
# FRED allows 2,000 in a request, but counts the edges of a window among them.
_MAX_VINTAGES = 1900
_SCHEMA = {"date": pl.String, "value": pl.String, "realtime_start": pl.String}


def pull(source: FredSource, request: Request) -> Pull:
    key = secret(source.key_env)

    def fetch(since: datetime | None) -> Table | None:
        start = {"observation_start": since.date().isoformat()} if since else {}
        read = _vintages if source.vintages else _latest
        with server.reading():
            frames = [
                read(server, {"series_id": fred_id, **start}).rename({"value": name})
                for name, fred_id in source.ids.items()
            ]
        known_at = VINTAGE_COLUMN if source.vintages else None
        frame = pl.concat(frames, how="align_full")
        return from_provider(frame, source, request, known_at=known_at)

    with Server(source.url, spacing=SPACING_SECONDS, key=key, key_parameter="api_key") as server:
        return pull_recent(source, request, fetch)


def _latest(server: Server, query: dict[str, str]) -> pl.DataFrame:
    return _observations(server, query).drop(VINTAGE_COLUMN).unique(TIME_COLUMN, keep="last")


def _vintages(server: Server, query: dict[str, str]) -> pl.DataFrame:
    def between(start: str, end: str) -> pl.DataFrame:
        return _observations(server, query | {"realtime_start": start, "realtime_end": end})

    try:
        rows = between(*_ALL_TIME)
    except Refused as refusal:
        if "ALFRED" in refusal.reason:
            raise InputError(
                f"FRED keeps no vintages of {query['series_id']}. Check the id, or set "
                "vintages = false."
            ) from None
        if "vintage dates" not in refusal.reason:
            raise
        rows = pl.concat(between(*window) for window in _windows(server, query["series_id"]))
    value = pl.col("value")
    return rows.sort(TIME_COLUMN, VINTAGE_COLUMN).filter(
        # A window's first rows bear its start, not the day on which they were published.
        value.ne_missing(value.shift().over(TIME_COLUMN)),
        # The store never deletes, so a value that FRED has withdrawn for good is left out.
        value.last().over(TIME_COLUMN).is_not_null(),
        value.is_not_null(),
    )


def _windows(server: Server, fred_id: str) -> list[tuple[str, str]]:
    days = _pages(server, "/series/vintagedates", {"series_id": fred_id}, "vintage_dates")
    starts = sorted(days)[::_MAX_VINTAGES]
    ends = [(date.fromisoformat(day) - timedelta(days=1)).isoformat() for day in starts[1:]]
    return list(zip(starts, [*ends, _ALL_TIME[1]], strict=True))


def _observations(server: Server, query: dict[str, str]) -> pl.DataFrame:
    rows = pl.DataFrame(_pages(server, "/series/observations", query, "observations"), _SCHEMA)
    # A release has no time of day, so it counts as known when its day ends.
    released = pl.col("realtime_start").str.to_datetime("%F") + timedelta(days=1, seconds=-1)
    return rows.select(
        pl.col("date").str.to_date("%F").alias(TIME_COLUMN),
        released.alias(VINTAGE_COLUMN),
        pl.col("value").replace(".", None).cast(pl.Float64),
    )


def _pages(server: Server, path: str, query: dict[str, str], field: str) -> list[Any]:
    items: list[Any] = []
    while True:
        page = server.json(path, {**query, "file_type": "json", "offset": len(items)})
        items += page[field]
        if not page[field] or len(items) >= page["count"]:
            return items
