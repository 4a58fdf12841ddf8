"""Hourly means from OpenAQ v3's `sensors/{id}/hours`."""

from datetime import UTC, datetime, time, timedelta
from itertools import count
from typing import Any

import polars as pl

from robustcast.tables.table import Table
from robustcast_services.ingestor.hourly import from_hours, zone_of
from robustcast_services.ingestor.pull import Pull, Request, SourceError, pull_recent
from robustcast_services.ingestor.remote import Refused, Server, secret
from robustcast_services.ingestor.settings import OpenAqSource
from robustcast_services.store.schema import to_utc

# A free key has 2,000 requests an hour.
_SPACING_SECONDS = 1.9
_PAGE = 1000
_WIDEST, _NARROWEST = timedelta(days=160), timedelta(days=10)
# More than any offset from UTC, for times that have no zone.
_SLACK = timedelta(days=1)


def pull(source: OpenAqSource, request: Request) -> Pull:
    key = secret(source.key_env)

    def fetch(since: datetime | None) -> Table | None:
        start = datetime.combine(source.start, time(), UTC)
        if since is not None:
            start = max(start, to_utc(since) - _SLACK)
        with server.reading():
            hours = {
                name: _hours(_results(server, sensor, start, request.now + _SLACK), source, request)
                for name, sensor in source.sensors.items()
            }
        return from_hours(hours, dict.fromkeys(hours, pl.Expr.mean), source, request, since)

    with Server(
        source.url, spacing=_SPACING_SECONDS, final=[408], key=key, headers={"X-API-Key": key}
    ) as server:
        return pull_recent(source, request, fetch)


def _results(server: Server, sensor: int, start: datetime, end: datetime) -> list[Any]:
    results, width = [], _WIDEST
    while start < end:
        stop = min(start + width, end)
        try:
            results += _pages(server, sensor, start, stop)
        except Refused as refusal:
            if refusal.status != 408:
                raise
            if width <= _NARROWEST:
                raise SourceError(f"{server.host} timed out even on {width.days} days.") from None
            # The query was too broad, and repeating it risks the key.
            width /= 4
        else:
            start = stop
    return results


def _pages(server: Server, sensor: int, start: datetime, stop: datetime) -> list[Any]:
    span = {"datetime_from": start.isoformat(), "datetime_to": stop.isoformat(), "limit": _PAGE}
    results: list[Any] = []
    for page in count(1):
        found = server.json(f"/sensors/{sensor}/hours", {**span, "page": page})["results"]
        results += found
        # `meta.found` can be text such as ">1000", so a short page marks the end.
        if len(found) < _PAGE or len(results) > (stop - start) / timedelta(hours=1):
            break
    return results


def _hours(results: list[Any], source: OpenAqSource, request: Request) -> pl.DataFrame:
    zone = zone_of(request)
    values: dict[datetime, float | None] = {}
    for result in results:
        covered = (result.get("coverage") or {}).get("percentComplete")
        if covered is None or covered >= source.min_coverage:
            # `value` is rounded to three digits.
            mean = (result.get("summary") or {}).get("avg")
            start = datetime.fromisoformat(result["period"]["datetimeFrom"]["local"])
            values[start] = result["value"] if mean is None else mean
    starts = [start.astimezone(UTC) if zone else start.replace(tzinfo=None) for start in values]
    schema = {"start": pl.Datetime("us", "UTC" if zone else None), "value": pl.Float64()}
    return pl.DataFrame({"start": starts, "value": list(values.values())}, schema)
