import random
from datetime import UTC, date, datetime, timedelta
from itertools import accumulate

import numpy as np
import pandas as pd
import polars as pl
import pytest

from robustcast._utils.errors import InputError
from robustcast._utils.packing import pack, unpack
from robustcast.tables.columns import Columns
from robustcast.tables.grid import Grid
from robustcast.tables.io.formats import from_frame
from robustcast.tables.io.raw import Wanted
from robustcast.tables.parse.times import parse_time
from robustcast.tables.table import TARGET, TIME
from robustcast.tables.tidy import place, settle, tidy

SPELLINGS = {
    datetime(2024, 1, 31): "2024-01-31|2024/1/31|31.01.2024|1/31/24|31-Jan-24|20240131|45322"
    "|January 31st, 2024|Wed, 31 Jan 2024|31. Januar 2024|2024年1月31日|1/31/2024 12:00 AM"
    "|2024-01-30 24:00",
    datetime(2024, 1, 31, 14, 30): "2024-01-31T14:30|31.01.2024 14.30|1/31/2024 2:30:00 PM"
    "|202401311430|45322.6041666|31 janv. 2024 14h30|2024-01-31 14:30:00.000",
    datetime(2024, 4, 1): "2024-04|Apr 2024|Apr-24|2024M04|04/2024|202404|2024 Q2|2024Q2|Q2 2024"
    "|2024 W14|2024-W14|2024.04",
    datetime(2024, 1, 1): "2024|2024 H1",
    datetime(2024, 1, 31, 12, tzinfo=UTC): "2024-01-31T12:00:00Z|2024-01-31 13:00+01:00|1706702400"
    "|1706702400000|2024-01-31T17:30:00+0530|2024-01-31 07:00:00 EST|2024-01-31 12:00:00+00",
}


@pytest.mark.parametrize(
    ("text", "time"), [(text, time) for time, row in SPELLINGS.items() for text in row.split("|")]
)
def test_spellings(text, time):
    assert parse_time(text) == time


@pytest.mark.parametrize(
    "text",
    ["", "soon", "7", "2023-02-29", "2024 Q5", "2023 W53", "2024-01-01 25:00", "1e400", "nan"],
)
def test_what_is_no_time(text):
    with pytest.raises(InputError, match="is not a time"):
        parse_time(text)


@pytest.mark.parametrize(
    ("names", "rows", "second"),
    [
        ("d,h", "2024-01-31,23|2024-01-31,24", datetime(2024, 2, 1)),
        ("d,h", "2024-01-31,11:00 AM|2024-01-31,12:00 PM", datetime(2024, 1, 31, 12)),
        ("d,h", "31/01/2024,18.00.00|31/01/2024,19.00.00", datetime(2024, 1, 31, 19)),
        ("d,h", "2024-01-31,0.00|2024-01-31,0.30", datetime(2024, 1, 31, 0, 30)),
        ("d,h", "2024-01-31,0900|2024-01-31,0930", datetime(2024, 1, 31, 9, 30)),
        ("d,h,m", "2024-01-31,9,0|2024-01-31,9,15", datetime(2024, 1, 31, 9, 15)),
        ("day,month,year", "1,2,2024|2,2,2024", datetime(2024, 2, 2)),
        ("a,b", "2024,Jan|2024,Feb", datetime(2024, 2, 1)),
        ("a,b", "2024,Q1|2024,Q2", datetime(2024, 4, 1)),
        ("a,quarter", "2024,1|2024,2", datetime(2024, 4, 1)),
        ("a,b", "2023,4|2024,1", datetime(2024, 1, 1)),
        ("a,week", "2020,53|2021,1", datetime(2021, 1, 4)),
        ("a,doy", "2024,59|2024,60", datetime(2024, 2, 29)),
    ],
)
def test_times_in_parts(load, names, rows, second):
    text = f"{names},y\n" + "".join(f"{row},1\n" for row in rows.split("|"))
    assert load(text, time=names.split(",")).frame[TIME][1] == second


def test_a_date_in_parts_must_exist(load):
    with pytest.raises(InputError, match=r"line 3.*does not exist"):
        load("a,b,c,y\n2023,2,28,1\n2023,2,29,1\n", time=("a", "b", "c"))


def test_date_order(load_times):
    unsettled = [f"{day:02}/02/2024" for day in range(1, 13)]
    with pytest.raises(InputError, match=r"line 2.*'01/02/2024'.*--dayfirst"):
        load_times(unsettled)
    assert load_times(unsettled, dayfirst=True).grid.name == "daily"
    assert load_times(unsettled, dayfirst=False).grid.name == "monthly"
    assert load_times([*unsettled, "13/02/2024"]).columns.dayfirst is True
    with pytest.raises(InputError, match="line 16"):
        load_times([*unsettled, "13/02/2024", "14/02/2024", "02/15/2024"])


@pytest.mark.parametrize("layout", ["%m/%d/%Y", "%d/%m/%Y", "%m/%d/%y", "%b-%y"])
def test_the_firsts_of_months_settle_their_order_and_century(load_times, layout):
    months = pd.date_range("1959-01-01", "2020-01-01", freq="MS")
    assert load_times(months.strftime(layout)).frame[TIME].to_list() == months.to_list()


@pytest.mark.parametrize("days", [20, 366, 900])
def test_a_short_year_in_front_is_not_taken_for_a_day(load_times, days):
    dates = pd.date_range("2022-01-01", periods=days)
    with pytest.raises(InputError, match="year in full"):
        load_times(dates.strftime("%y-%m-%d"))
    assert load_times(dates.strftime("%d-%m-%y")).frame[TIME].to_list() == dates.to_list()


def test_three_times_a_month_is_not_daily(load_times):
    with pytest.raises(InputError, match="no regular interval"):
        load_times([f"2022-{month:02}-{day:02}" for month in range(1, 11) for day in (1, 11, 21)])


def test_days_with_no_year_are_not_taken_for_months(load_times):
    with pytest.raises(InputError, match="line 2"):
        load_times([f"Jan {day}" for day in range(1, 20)])


FREQUENCIES = {
    "10s": "10-second",
    "min": "minutely",
    "15min": "15-minute",
    "h": "hourly",
    "6h": "6-hour",
    "D": "daily",
    "B": "business-daily",
    "3D": "3-day",
    "W-SUN": "weekly",
    "28D": "4-week",
    "2W-FRI": "fortnightly",
    "MS": "monthly",
    "ME": "monthly",
    "2MS": "2-month",
    "QS": "quarterly",
    "QE": "quarterly",
    "QS-FEB": "quarterly",
    "QE-JAN": "quarterly",
    "QS-MAR": "quarterly",
    "6MS": "half-yearly",
    "YS": "yearly",
    "YE": "yearly",
    "YS-JUL": "yearly",
    "YE-MAR": "yearly",
    "5YS": "5-year",
}


@pytest.mark.parametrize("zone", [None, "America/New_York"])
@pytest.mark.parametrize("step", FREQUENCIES)
def test_the_frequency_is_found_through_gaps_and_continues_as_pandas_does(step, zone):
    times = pd.date_range("1968-04-20", periods=70, freq=step, tz=zone, unit="us")
    kept = np.flatnonzero(np.random.default_rng(1).random(60) < 0.6)
    table = tidy(pd.DataFrame({"t": times[kept], "y": 1.0}), Columns("t", "y"))
    grid, periods = table.grid, table.periods()
    assert grid.name == FREQUENCIES[step]
    assert (periods - periods[0]).tolist() == (kept - kept[0]).tolist()
    whole = periods[0] - kept[0] + np.arange(70)
    assert grid.times(whole).dt.epoch("us").to_list() == times.asi8.tolist()
    assert grid.periods(grid.starts(whole)).tolist() == whole.tolist()
    assert unpack(Grid, pack(grid)) == grid


def test_labels_within_the_period_are_kept(load_times):
    for times in (
        [datetime(2024, month, 15) for month in range(1, 7)],
        [datetime(2024, 1, day, 9) for day in range(1, 7)],
        [datetime(2024, 1, 1, hour, 53) for hour in range(6)],
    ):
        table = load_times(times[:-1])
        assert table.grid.time(table.periods()[-1] + 1) == times[-1]


def test_a_quarter_is_the_same_period_however_it_is_dated(load_times):
    styles = (
        ["2024-01-01", "2024-04-01"],
        ["2024-03-01", "2024-06-01"],
        ["2024-03-31", "2024-06-30"],
    )
    tables = [load_times(times) for times in styles]
    assert len({tuple(table.periods()) for table in tables}) == 1
    assert load_times(styles[2], grid=tables[0].grid).frame.equals(tables[0].frame)


def test_nearly_regular_times_go_to_the_nearest_period(load_times):
    hours = [datetime(2024, 1, 1) + timedelta(hours=i) for i in range(40)]
    wobble = np.random.default_rng(0).integers(-20, 20, 40).tolist()
    logged = [hour + timedelta(seconds=s) for hour, s in zip(hours, wobble, strict=True)]
    assert load_times(logged).frame[TIME].to_list() == hours
    fridays = pd.date_range("2024-01-05", periods=20, freq="7D").to_list()
    traded = [day - timedelta(days=i in (3, 12)) for i, day in enumerate(fridays)]
    assert load_times(traded).frame[TIME].to_list() == fridays
    closes = load_times(pd.date_range("2023-01-01", periods=24, freq="BME"))
    assert (
        closes.frame[TIME].to_list() == pd.date_range("2023-01-01", periods=24, freq="ME").to_list()
    )


def test_a_row_off_the_grid_is_named(load_times):
    hours = [datetime(2024, 1, 1) + timedelta(hours=i) for i in range(40)]
    with pytest.raises(InputError, match=r"line 42.*between the hourly"):
        load_times([*hours, datetime(2024, 1, 1, 10, 30)])
    with pytest.raises(InputError, match="between the business-daily"):
        load_times(["2024-01-06"], grid=Grid("weekday"))


@pytest.mark.parametrize("year", [2042, 1024, 2023, 9999])
def test_a_mistyped_year_is_named(load_times, year):
    minutes = [datetime(2024, 6, 1) + timedelta(minutes=i) for i in range(50)]
    minutes[20] = minutes[20].replace(year=year)
    with pytest.raises(InputError, match=r"line 22.*Correct the year"):
        load_times(minutes)


def test_a_correction_may_be_far_from_the_rows_sent_with_it():
    times = [datetime(2022, 1, 1), *(datetime(2024, 6, day) for day in range(1, 20))]
    raw = from_frame("a push", pl.DataFrame({"t": times, "y": 1}), Wanted())
    table = settle(
        place([raw], Columns("t", "y"), Grid("day"), partial=True, whole=False), partial=True
    )
    assert table.frame[TIME].to_list() == times


def test_a_gap_stays_a_gap(load):
    table = load("t,y\n2024-01-01,10\n2024-01-02,20\n2024-01-04,40\n")
    assert np.diff(table.periods()).tolist() == [1, 2]
    assert table.notes == ("No row for 1 period; the longest gap is 1.",)


AUTUMN = [
    f"2025-10-26 0{clock}" for clock in ("1:00+02:00", "2:00+02:00", "2:00+01:00", "3:00+01:00")
]


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_offsets_keep_the_repeated_hour_apart_and_local(load_times, zone):
    table = load_times(AUTUMN, timezone=zone)
    grid, periods = table.grid, table.periods()
    assert np.diff(periods).tolist() == [1, 1, 1]
    assert [start.hour for start in grid.local(periods).tolist()] == [1, 2, 2, 3]
    assert grid.period_of("2025-10-27") - grid.period_of("2025-10-26") == 25
    assert grid.period_of("2025-03-31") - grid.period_of("2025-03-30") == 23
    assert [grid.period_of(grid.time(period)) for period in periods] == periods.tolist()


def test_the_repeated_hour_without_offsets_needs_a_rule(load_times):
    local = [time[:-6] for time in AUTUMN]
    with pytest.raises(InputError, match=r"lines 3 and 4.*--repeated-hour"):
        load_times(local, timezone="Europe/Berlin")
    with pytest.raises(InputError, match=r"lines 3 and 4.*--timezone"):
        load_times(local)
    rule = {"timezone": "Europe/Berlin", "repeated_hour": "order"}
    assert load_times(local, **rule).frame.equals(load_times(AUTUMN).frame)
    assert load_times(local[::-1], **rule).frame[TARGET].to_list() == [3, 2, 1, 0]


def test_the_skipped_hour(load_times):
    spring = ["2025-03-30 00:00", "2025-03-30 01:00", "2025-03-30 03:00"]
    assert np.diff(load_times(spring, timezone="Europe/Berlin").periods()).tolist() == [1, 1]
    with pytest.raises(InputError, match=r"line 5.*never happened"):
        load_times([*spring, "2025-03-30 02:00"], timezone="Europe/Berlin")
    days = ["2018-11-03", "2018-11-04", "2018-11-05"]
    assert np.diff(load_times(days, timezone="America/Sao_Paulo").periods()).tolist() == [1, 1]


def test_periods_of_several_hours_keep_their_local_times(load_times):
    local = pd.date_range("2025-03-28", periods=20, freq="6h")
    table = load_times(local, timezone="Europe/Berlin")
    assert set(np.diff(table.periods())) == {1}
    assert table.frame[TIME].dt.replace_time_zone(None).to_list() == local.to_list()


def test_zoned_and_zoneless_times_are_not_mixed_silently(load_times):
    with pytest.raises(InputError, match="--timezone"):
        load_times(["2025-01-01 00:00", "2025-01-01 01:00Z"])
    with pytest.raises(InputError, match="offset"):
        load_times(["2025-01-01 01:00Z"], grid=Grid("second", 3600))


def test_a_weekend_goes_with_the_next_monday():
    grid = Grid("weekday")
    days = pl.date_range(date(2024, 1, 5), date(2024, 1, 9), eager=True)
    assert (grid.periods(days) - grid.period_of("2024-01-05")).tolist() == [0, 1, 1, 1, 2]


def midnights(zone, every="1d", end=date(2025, 2, 1)):
    local = pl.datetime_range(date(2024, 1, 1), end, every, time_zone=zone, eager=True)
    frame = pl.DataFrame({"t": local.dt.convert_time_zone("UTC"), "y": range(len(local))})
    return frame, local.dt.date().to_list()


@pytest.mark.parametrize("every", ["1d", "2d", "1w", "1mo"])
@pytest.mark.parametrize("zone", ["Europe/London", "Europe/Berlin", "Australia/Sydney"])
def test_local_midnights_in_utc_keep_their_dates(zone, every):
    frame, dates = midnights(zone, every)
    for times in (pl.col("t"), pl.col("t").dt.strftime("%FT%TZ")):
        table = tidy(frame.with_columns(times), Columns("t", "y"))
        assert table.frame[TIME].dt.date().to_list() == dates
        assert table.grid.timezone == zone


@pytest.mark.parametrize("every", ["1d", "2d", "1mo"])
def test_days_dated_either_side_of_midnight_stay_apart(every):
    frame, dates = midnights("Europe/London", every)
    table = tidy(frame.with_columns(pl.col("t").dt.replace_time_zone(None)), Columns("t", "y"))
    assert table.frame[TIME].dt.date().to_list() == dates


@pytest.mark.parametrize(("start", "end"), [(0, 60), (120, 280)])
def test_a_grid_from_one_season_takes_the_days_of_the_next(start, end):
    frame, _ = midnights("Europe/London")
    first = tidy(frame[start:end], Columns("t", "y"))
    origin = first.periods()[0] - start
    for row in (90, 91, 92, 300, 301, 302):
        assert tidy(frame[row], Columns("t", "y"), first.grid).periods() == [origin + row]


@pytest.mark.parametrize("step", [1, 2, 5, 10])
def test_steps_of_a_few_seconds_are_inferred(load_times, step):
    seconds = [n * step for n in range(300) if n not in (7, 8)]
    times = [f"2024-03-01 10:{second // 60:02}:{second % 60:02}" for second in seconds]
    table = load_times(times)
    assert (table.grid.name, table.frame.height) == (f"{step}-second", 298)


@pytest.mark.parametrize("unit", ["minutes", "seconds"])
def test_readings_at_uneven_times_ask_for_a_frequency(load_times, unit):
    draw = random.Random(0)
    offsets = accumulate(1 + int(draw.expovariate(0.1)) for _ in range(2000))
    times = [datetime(2024, 1, 1) + timedelta(**{unit: offset}) for offset in offsets]
    with pytest.raises(InputError, match=r"no regular interval.*--frequency"):
        load_times(times)
    assert load_times(times, frequency="hourly", repeats="mean").grid.name == "hourly"
    # A logger that misses half of its readings still has a step.
    steps = sorted(draw.sample(range(2000), 1000))
    table = load_times([datetime(2024, 1, 1) + timedelta(**{unit: step}) for step in steps])
    assert table.grid.seconds == timedelta(**{unit: 1}).seconds
