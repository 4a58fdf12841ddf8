"""Hourly weather and air quality from Open-Meteo: forecasts, and the archive."""

import re
from datetime import date, datetime, timedelta
from typing import Any

import polars as pl

from robustcast.tables.table import Table
from robustcast_services.ingestor.hourly import Combine, from_hours, zone_of
from robustcast_services.ingestor.pull import Pull, Request, pull_recent
from robustcast_services.ingestor.remote import Server, secret
from robustcast_services.ingestor.settings import OpenMeteoSource

_ADDRESSES = {
    "forecast": "api.open-meteo.com/v1/forecast",
    "archive": "archive-api.open-meteo.com/v1/archive",
    "air_quality": "air-quality-api.open-meteo.com/v1/air-quality",
}
_FORECAST_DAYS = {"forecast": 16, "air_quality": 7}
_MAX_PAST_DAYS = 92
# The free service allows a weight of 600 a minute: here half at once, and half spread over it.
_BURST = 300
_SPACING_SECONDS = 60 / _BURST
_DAY = timedelta(days=1)

_TOTALS = r"precipitation|rain|showers|snowfall|sunshine_duration|.*evapotranspiration"
_GUSTS = r"wind_?gusts_10m"
_OF_THE_HOUR_BEFORE = rf"{_TOTALS}|{_GUSTS}|precipitation_probability|.*_radiation|.*_irradiance"
# An earlier run's or an ensemble member's variable is the same quantity.
_VARIANT = r"(_previous_day\d+|_member\d+)+$"


def pull(source: OpenMeteoSource, request: Request) -> Pull:
    key = secret(source.key_env) if source.key_env else None
    url = source.url or f"https://{'customer-' if key else ''}{_ADDRESSES[source.api]}"
    zone = zone_of(request)

    def fetch(since: datetime | None) -> Table | None:
        variables = list(dict.fromkeys(source.variables.values()))
        query = {
            "latitude": source.latitude,
            "longitude": source.longitude,
            "hourly": ",".join(variables),
            "timezone": "UTC" if zone else "auto",
        }
        weight_of_day = len(variables) / 10 / 14
        spans = _spans(source, since, request.now.date(), int(_BURST / weight_of_day))
        with server.reading():
            answers = [
                server.json(query=query | span, weight=1 if key else max(days * weight_of_day, 1))
                for span, days in spans
            ]
            hours = {
                name: pl.concat(_hours(answer, variable, zone) for answer in answers)
                for name, variable in source.variables.items()
            }
        combine = {name: _combine(variable) for name, variable in source.variables.items()}
        return from_hours(hours, combine, source, request, since)

    with Server(
        url, spacing=_SPACING_SECONDS, burst=_BURST, key=key, key_parameter="apikey"
    ) as server:
        return pull_recent(source, request, fetch)


def _spans(
    source: OpenMeteoSource, since: datetime | None, today: date, most_days: int
) -> list[tuple[dict[str, Any], int]]:
    """For each request, the parameters that select its days, and how many days those are."""
    limits = [day for day in (source.start, since and since.date() - _DAY) if day]
    start = max(limits, default=today - _MAX_PAST_DAYS * _DAY)
    if source.api == "archive":
        # One day past its end, and the archive refuses the whole request.
        end = today - _DAY
    elif source.api == "air_quality" and (today - start).days > _MAX_PAST_DAYS:
        end = today + 4 * _DAY
    else:
        past_days = min(max((today - start).days, 0), _MAX_PAST_DAYS)
        span = {"past_days": past_days, "forecast_days": _FORECAST_DAYS[source.api]}
        return [(span, sum(span.values()))]
    firsts = range(min(start, end).toordinal(), end.toordinal() + 1, most_days)
    ends = [(date.fromordinal(n), min(date.fromordinal(n + most_days - 1), end)) for n in firsts]
    return [
        ({"start_date": first.isoformat(), "end_date": last.isoformat()}, (last - first).days + 1)
        for first, last in ends
    ]


def _hours(answer: Any, variable: str, zone: str | None) -> pl.DataFrame:
    # One offset is applied to the whole answer, even across a clock change.
    offset = timedelta(seconds=answer["utc_offset_seconds"])
    if re.fullmatch(_OF_THE_HOUR_BEFORE, re.sub(_VARIANT, "", variable)):
        offset += timedelta(hours=1)
    labels = pl.Series(answer["hourly"]["time"], dtype=pl.String)
    starts = (labels.str.to_datetime("%FT%R") - offset).dt.replace_time_zone("UTC")
    if zone is None:
        starts = starts.dt.convert_time_zone(answer["timezone"]).dt.replace_time_zone(None)
    values = pl.Series(answer["hourly"][variable], dtype=pl.Float64)
    return pl.DataFrame({"start": starts, "value": values})


def _combine(variable: str) -> Combine:
    variable = re.sub(_VARIANT, "", variable)
    if re.fullmatch(_TOTALS, variable):
        return pl.Expr.sum
    if re.fullmatch(rf"{_GUSTS}|weather_?code", variable):
        return pl.Expr.max
    return _mean_direction if re.match(r"wind_?direction", variable) else pl.Expr.mean


def _mean_direction(degrees: pl.Expr) -> pl.Expr:
    angle = pl.arctan2(degrees.radians().sin().mean(), degrees.radians().cos().mean())
    return (angle.degrees().round(6) % 360).alias("value")
