import os
from datetime import UTC, datetime, timedelta

from robustcast.tables.table import SERIES, TARGET, TIME
from robustcast_services.ingestor.ingest import ingest, push
from robustcast_services.store import observations


def day(number):
    """Day 1 is 1 January 2024."""
    return datetime(2023, 12, 31) + timedelta(days=number)


def csv(values, header="time,y"):
    """Lines from {day: cells}."""
    return header + "\n" + "".join(f"{day(n):%F},{cells}\n" for n, cells in values.items())


def days(first, last):
    return {number: number * 10 for number in range(first, last + 1)}


def set_written(path, when):
    """Date a file by a time in UTC."""
    os.utime(path, (when.replace(tzinfo=UTC).timestamp(),) * 2)


def pull(store, stream, now):
    result = ingest(store, stream, now)
    result.raise_failure()
    return result


def send(store, stream, text, now):
    return push(store, stream, text.encode(), "text/csv", now)


def load(store, stream, **bounds):
    with store.read() as connection:
        return observations.load(connection, stream, **bounds)


def seen(store, stream, as_of=None, column=TARGET, series=None):
    """{day: value}"""
    frame = load(store, stream, as_of=as_of).frame.drop_nulls(column)
    if series:
        frame = frame.filter(frame[SERIES] == series)
    return {(time.date() - day(0).date()).days: y for time, y in frame.select(TIME, column).rows()}


def describe(store, stream):
    with store.read() as connection:
        return observations.describe(connection, stream.name)
