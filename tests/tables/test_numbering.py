"""Weeks and periods of the day that are given by their numbers."""

from datetime import date, datetime

import pandas as pd
import pytest

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns
from robustcast.tables.read import Upload, read_table
from robustcast.tables.table import TARGET, TIME

LONDON = {"time": ("day", "period"), "timezone": "Europe/London"}


def settlement(first, days, step):
    """The instants, and a file that numbers them within each local day."""
    start, end = pd.date_range(first, periods=days + 1, tz="Europe/London")[[0, -1]]
    times = pd.date_range(start, end, freq=step, inclusive="left")
    numbers = times.to_series().groupby(times.date).cumcount() + 1
    rows = (f"{time:%d-%b-%y},{n},{y}\n" for y, (time, n) in enumerate(numbers.items()))
    return list(times), "day,period,y\n" + "".join(rows)


@pytest.mark.parametrize("first", ["2024-03-29", "2024-10-25"])
@pytest.mark.parametrize(
    ("step", "count"), [("30min", None), ("15min", None), ("5min", 288), ("h", 24)]
)
def test_periods_of_the_day_run_through_a_clock_change(load, first, step, count):
    times, content = settlement(first, 5, step)
    table = load(content, periods_per_day=count, **LONDON)
    assert table.frame[TARGET].to_list() == list(range(len(times)))
    assert [time.timestamp() for time in table.frame[TIME]] == [time.timestamp() for time in times]


def test_the_first_periods_of_a_day_are_not_hours(load):
    _, content = settlement("2024-06-01", 3, "30min")
    morning = "day,period,y\n04-Jun-24,1,5\n04-Jun-24,2,6\n"
    files = [Upload("2024-05.csv", content.encode()), Upload("2024-06.csv", morning.encode())]
    together = read_table(files, Columns(target="y", **LONDON))
    for table in (together, load(morning, grid=together.grid, **LONDON)):
        assert [f"{time:%d %R}" for time in table.frame[TIME][-2:]] == ["04 00:00", "04 00:30"]


def test_a_period_that_its_day_lacks_names_the_option(load):
    with pytest.raises(InputError, match=r"line 146: .* no period 49.*--timezone"):
        load(settlement("2024-10-25", 5, "30min")[1], ("day", "period"))
    with pytest.raises(InputError, match=r"line 74: 25 is no hour.*--periods-per-day"):
        load(settlement("2024-10-25", 5, "h")[1], **LONDON)


def epidemiological(first, last):
    """Sundays, each with its year and number. A week is of the year that holds its Wednesday."""
    sundays = pd.date_range(first, last, freq="W-SUN")
    middles = sundays + pd.Timedelta(days=3)
    return list(zip(sundays, middles.year, (middles.day_of_year - 1) // 7 + 1, strict=True))


@pytest.mark.parametrize(
    ("first", "last", "settings"),
    [
        ("2012-10-01", "2016-04-01", {}),
        ("2015-03-01", "2016-04-01", {}),
        ("2017-01-01", "2018-06-01", {"weeks": "sunday"}),
    ],
    ids=["a week that ISO lacks", "no week that ISO has", "told"],
)
def test_epidemiological_weeks(load, first, last, settings):
    weeks = epidemiological(first, last)
    apart = "year,week,y\n" + "".join(f"{year},{week},1\n" for _, year, week in weeks)
    joined = "t,y\n" + "".join(f"{year}{week:02},1\n" for _, year, week in weeks)
    for table in (load(apart, ("year", "week"), **settings), load(joined, **settings)):
        assert table.frame[TIME].to_list() == [sunday for sunday, *_ in weeks]
        assert table.columns.weeks == "sunday"
    later = load("year,week,y\n2021,1,1\n", ("year", "week"), grid=table.grid)
    assert later.frame[TIME].to_list() == [datetime(2021, 1, 3)]


def test_a_bad_week_is_named_as_a_week(load):
    with pytest.raises(InputError, match=r"line 3, column 'week': 'n/a' is no week \(1 to 53\)\."):
        load("year,week,y\n2021,40,1\n2021,n/a,1\n", ("year", "week"))


def test_iso_weeks_stay_so(load):
    mondays = pd.date_range(date(2014, 1, 6), periods=150, freq="7D")
    rows = "".join(f"{monday:%G,%V},1\n" for monday in mondays)
    assert load(f"year,week,y\n{rows}", ("year", "week")).frame[TIME].to_list() == list(mondays)
