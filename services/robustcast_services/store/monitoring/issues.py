"""The forecasts that were issued live, as the monitor reads them."""

from datetime import datetime

import polars as pl
from sqlalchemy import Connection, select

from robustcast_services.store import forecasts
from robustcast_services.store.bulk import select_frame, with_labels
from robustcast_services.store.forecasts import MEAN, Issue, forecast_issues
from robustcast_services.store.monitoring.risk import SCORED


def first(connection: Connection, stream: str) -> Issue | None:
    """The one with which the stream went live, or else the oldest that is kept."""
    query = select(forecast_issues.c.id).filter_by(stream=stream, replay=False)
    number = connection.scalar(query.order_by(forecast_issues.c.id).limit(1))
    return None if number is None else forecasts.find(connection, stream, number)


def reaching(connection: Connection, stream: str, first: datetime, last: datetime) -> list[int]:
    """The ids of those that may hold a time from `first` through `last`, the last issued first."""
    column = forecast_issues.c
    query = select(column.id).filter_by(stream=stream, replay=False).order_by(column.id.desc())
    # The first release did not record how far an issue reaches.
    reaches = column.last_time.is_(None) | (column.last_time >= first)
    return list(connection.scalars(query.where(column.origin <= last, reaches)))


def rows(connection: Connection, issue: Issue, first: datetime, last: datetime) -> pl.DataFrame:
    """`series`, `time`, the forecast, its bounds, `mean` and `model_mean`, over a span of times."""
    table = forecasts.forecasts
    query = select(*table.c["series", "time", *SCORED[1:]], MEAN.label("mean"), table.c.model_mean)
    query = query.where(table.c.issue_id == issue.id, table.c.time.between(first, last))
    found = with_labels(select_frame(connection, query), issue.timezone)
    if issue.cumulative:
        # Of running totals, only each period's mean can be had.
        return found.with_columns(**dict.fromkeys(SCORED[2:]), forecast="mean")
    return found
