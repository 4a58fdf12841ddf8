"""Tables in the layouts of statistical offices, grid operators and finance departments."""

import calendar
import re
import shlex
from datetime import datetime, timedelta

import pandas as pd
import pytest

from robustcast._utils.errors import InputError
from robustcast.tables.io.formats import Upload
from robustcast.tables.profile.survey import survey
from robustcast.tables.table import SERIES, TARGET, TIME

MONTHS = list(calendar.month_abbr[1:])
YEARS = range(2020, 2024)
DAYS = [f"2024-03-{day:02}" for day in range(1, 6)]
HOURS = range(24)


def text(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def across(name, rows, labels):
    """A table whose cells count up from 0, along each row."""
    cells = ([row, *range(n * len(labels), (n + 1) * len(labels))] for n, row in enumerate(rows))
    return text([[name, *labels], *cells])


def down(names, rows, labels):
    pairs = ((row, label) for row in rows for label in labels)
    return text([[names, "Sold"], *([*pair, n] for n, pair in enumerate(pairs))])


def drafted(content, **settings):
    return survey(Upload("data.csv", content.encode()), settings).table


def assert_counts_up(table, start, step, count):
    assert table.frame[TIME].to_list() == list(pd.date_range(start, periods=count, freq=step))
    assert table.frame[TARGET].to_list() == list(range(count))


def weeks(first):
    return pd.date_range(first, periods=4, freq="7D").strftime("%F")


@pytest.mark.parametrize("layout", [across, lambda name, *rest: down(f"{name},Period", *rest)])
@pytest.mark.parametrize(
    ("name", "rows", "labels", "start", "step"),
    [
        ("Year", YEARS, MONTHS, "2020", "MS"),
        ("Year", [2020.0, 2021.0], MONTHS, "2020", "MS"),
        ("Year", YEARS, [f"M{n:02}" for n in range(1, 13)], "2020", "MS"),
        ("Year", YEARS, [f"Qtr{n}" for n in range(1, 5)], "2020", "QS"),
        ("Year", [2021, 2022], [f"W{n:02}" for n in range(1, 53)], "2021-01-04", "7D"),
        ("Date", DAYS, [f"{h:02}:00" for h in HOURS], DAYS[0], "h"),
        ("Date", DAYS, [f"{h:02}:00-{h + 1:02}:00" for h in HOURS], DAYS[0], "h"),
        ("Date", DAYS, [f"{h:02}:00 - {h + 1:02}:00" for h in HOURS], DAYS[0], "h"),
        ("Date", DAYS, [f"Hour {h}" for h in HOURS], DAYS[0], "h"),
    ],
)
def test_a_part_of_the_time_is_found_in_the_header_or_a_column(
    layout, name, rows, labels, start, step
):
    assert_counts_up(drafted(layout(name, rows, labels)), start, step, len(rows) * len(labels))


@pytest.mark.parametrize("first", ["2024-01-01", "2024-01-07"])
def test_weekdays_across_weeks_that_are_dated_by_either_end(first):
    assert_counts_up(drafted(across("Week", weeks(first), calendar.day_abbr[:])), "2024", "D", 28)
    with pytest.raises(InputError, match="neither begins nor ends"):
        drafted(across("Week", weeks("2024-01-03"), calendar.day_abbr[:]))


@pytest.mark.parametrize(("names", "month"), [("Year,Month", "2023,{}"), ("Month", "2023-{:02}")])
def test_days_across_months_of_different_lengths(names, month):
    rows = [[month.format(n), *[""] * 31] for n in (1, 2, 3)]
    for number, day in enumerate(pd.date_range("2023", periods=90)):
        rows[day.month - 1][day.day] = number
    content = text([[names, *(f"D{n}" for n in range(1, 32))], *rows])
    assert_counts_up(drafted(content), "2023", "D", 90)


def test_years_across_and_months_down_with_a_total():
    rows = [[month, *range(n, 48, 12)] for n, month in enumerate(MONTHS)]
    content = text([["Month", *YEARS], *rows, ["Total", 1, 2, 3, 4]])
    assert_counts_up(drafted(content), "2020", "MS", 48)


def test_months_across_with_series_totals_and_notes(load):
    pairs = enumerate((shop, year) for shop in "ab" for year in YEARS)
    rows = [[*pair, *range(n * 12, n * 12 + 12), 99] for n, pair in pairs]
    content = text([["Prices"], ["Shop", "Year", *MONTHS, "Annual"], *rows, ["Source: the office"]])
    for table in (drafted(content), load(content, ("Year", "m"), series="Shop")):
        assert table.frame[SERIES].to_list() == ["a"] * 48 + ["b"] * 48
        assert table.frame[TARGET].to_list() == list(range(96))
    with pytest.raises(InputError, match="--time Year,month"):
        load(across("Year", YEARS, MONTHS), "Year")


@pytest.mark.parametrize(
    ("content", "start", "step", "count"),
    [
        (across("Year", YEARS, range(1, 13)), "2020", "MS", 48),
        (across("Year", YEARS, ["H1", "H2"]), "2020", "6MS", 8),
        (across("Date", DAYS, HOURS), DAYS[0], "h", 120),
        (down("Year,Period", YEARS, range(1, 13)), "2020", "MS", 48),
        (down("Date,Slot", DAYS, HOURS), DAYS[0], "h", 120),
        (across("Date", DAYS, range(1, 49)), DAYS[0], "30min", 240),
        (down("Date,P", DAYS, range(1, 49)), DAYS[0], "30min", 240),
    ],
    ids=range(7),
)
def test_numbers_that_could_be_series_are_asked_about(content, start, step, count):
    with pytest.raises(InputError, match="could be") as raised:
        drafted(content)
    time = shlex.split(re.search(r"--time (\S+?)\.? ", str(raised.value))[1])[0].split(",")
    assert_counts_up(drafted(content, time=time), start, step, count)


def test_columns_that_only_look_like_parts_are_left_alone():
    assert drafted(across("Date", DAYS, ["M1", "M2", "M3"])).columns.target == "M3"
    assert drafted(across("Year", YEARS, ["M1", "M2"]), target="M1").grid.name == "yearly"
    assert drafted(down("Date,Shop", DAYS, range(1, 8))).columns.series == ("Shop",)
    peaks = text([["Year", "Peak", "y"], *([2000 + n, MONTHS[n % 5], n] for n in range(20))])
    assert_counts_up(drafted(peaks), "2000", "YS", 20)


def test_the_annual_average_among_months_is_left_out():
    codes = [f"M{n:02}" for n in range(1, 14)]
    rows = [["X1", y, c, n * 12 + i] for n, y in enumerate(YEARS) for i, c in enumerate(codes)]
    content = text([["Series ID", "Year", "Period", "Value"], *rows])
    assert drafted(content).columns.time == ("Year", "Period")
    assert_counts_up(drafted(content), "2020", "MS", 48)
    assert drafted(content, frequency="yearly").frame[TARGET].to_list() == [12, 24, 36, 48]


@pytest.mark.parametrize(
    ("frequency", "step", "count"),
    [(None, "MS", 48), ("monthly", "MS", 48), ("quarterly", "QS", 16), ("yearly", "YS", 4)],
)
def test_years_quarters_and_months_in_one_column(load, frequency, step, count):
    rows = [["t", "y"], ["CDID", "ABCD"], ["Release date", "25-03-2024"], ["Important notes", ""]]
    for labels in ([""], [" Q1", " Q2", " Q3", " Q4"], [f" {month.upper()}" for month in MONTHS]):
        rows += [(t, n) for n, t in enumerate(f"{y}{label}" for y in YEARS for label in labels)]
    table = load(text(rows), frequency=frequency)
    assert_counts_up(table, "2020", step, count)
    assert f"left out {68 - count} " in " ".join(table.notes)


def test_a_few_shorter_periods_are_not_dropped_unasked(load_times):
    with pytest.raises(InputError, match=r"line 7.*--frequency quarterly or yearly"):
        load_times([*range(2015, 2020), "2020 Q1"])


@pytest.mark.parametrize(
    ("layout", "step"),
    [
        ("{:%d.%m.%Y %H:%M} - {:%d.%m.%Y %H:%M}", "h"),
        ("{:%d/%m/%Y %H:%M:%S} - {:%d/%m/%Y %H:%M:%S}", "15min"),
        ("{:%F %H:%M} – {:%H:%M}", "h"),
        ("{:%F %H:%M}-{:%H:%M}", "h"),
        ("{:%FT%H:%M}/{:%FT%H:%M}", "h"),
        ("{:%F}/{:%F}", "7D"),
        ("{:%d %b %Y} to {:%d %b %Y}", "7D"),
    ],
)
def test_an_interval_is_its_start(layout, step):
    times = pd.date_range("2020-03-20", periods=31, freq=step)
    rows = [(layout.format(times[n], times[n + 1]), n) for n in range(30)]
    assert_counts_up(drafted(text([["When", "Load"], *rows])), times[0], step, 30)


def test_a_negative_offset_is_no_interval(load_times):
    table = load_times([f"2024-01-01 {hour:02}:00-05:00" for hour in HOURS], timezone="UTC")
    assert table.frame[TIME].dt.hour()[0] == 5


def test_flags_and_colons_under_a_packed_key(load):
    header = ["freq,unit,geo\\TIME_PERIOD", *(f"2021-0{n} " for n in range(1, 5))]
    rows = [
        ["M,PC,AT", "4.9 ", "5.1 b", "5.2 ", "5.0 ep"],
        ["M,PC,BE", ": ", ": c", "6.0 ", "6.1 "],
    ]
    content = text([header, *rows], "\t")
    assert drafted(content).columns.series == ("geo",)
    table = load(content, series=("unit", "geo"))
    assert table.frame[SERIES][0] == "PC / AT"
    assert table.frame[TARGET].to_list() == [4.9, 5.1, 5.2, 5.0, None, None, 6.0, 6.1]
    assert "flags off 2 values and read ':' as no value in 2 cells" in table.notes[0]


@pytest.mark.parametrize("values", [["1", "2 k", "3"], ["1", "2 bn", "3"], ["1 s", "2 s", "3 s"]])
def test_a_unit_is_no_flag(load, values):
    with pytest.raises(InputError, match="is not a number"):
        load(text([["t", "y"], *zip(DAYS, values, strict=False)]))


@pytest.mark.parametrize(
    ("start", "zone"), [("2024-10-27", "Europe/Berlin"), ("2023-11-05", "America/New_York")]
)
def test_the_hour_that_came_twice_gets_advice_that_works(load_times, start, zone):
    times = pd.date_range(start, periods=40, freq="15min", tz=zone).tz_localize(None)
    with pytest.raises(InputError, match=f"{zone}.*--timezone.*--repeated-hour order") as raised:
        load_times(times)
    assert "--series" not in str(raised.value)
    table = load_times(times, timezone=zone, repeated_hour="order")
    assert table.frame[TARGET].to_list() == list(range(40))


@pytest.mark.parametrize("week", [0, 53])
def test_a_week_of_another_numbering_is_explained(load, load_times, week):
    with pytest.raises(InputError, match=r"line 3.*ISO 8601"):
        load(f"year,week,y\n2021,52,1\n2021,{week},2\n", ("year", "week"))
    with pytest.raises(InputError, match=r"line 3.*ISO 8601"):
        load_times(["2021 W52", f"2021 W{week:02}"])


@pytest.mark.parametrize("settings", [{}, {"frequency": "monthly", "repeats": "sum"}])
@pytest.mark.parametrize("pattern", [(4, 4, 5), (4, 5, 4), (5, 4, 4)])
@pytest.mark.parametrize("by_end", [False, True])
def test_months_of_whole_weeks_are_months(load_times, pattern, by_end, settings):
    lengths = list(pattern) * 28
    lengths[47] += 1  # A year of 53 weeks.
    edges = [datetime(2020, 2, 2) + timedelta(weeks=sum(lengths[:n])) for n in range(85)]
    times = [edge - timedelta(days=1) for edge in edges[1:]] if by_end else edges[:-1]
    table = load_times([f"{time:%F}" for time in times], **settings)
    assert_counts_up(table, "2020-02", "ME" if by_end else "MS", 84)
    later = load_times([f"{times[2]:%F}"], grid=table.grid)
    assert later.frame[TIME][0] == table.frame[TIME][2]


@pytest.mark.parametrize("days", [(1, 15), (1, 16), (15, 31), (10, 25)])
def test_twice_a_month(load_times, days):
    times = [
        datetime(year, month, min(day, calendar.monthrange(year, month)[1]))
        for year in (2023, 2024)
        for month in range(1, 13)
        for day in days
    ]
    table = load_times(times[:9] + times[11:40])
    assert table.grid.name == "semi-monthly"
    assert table.grid.times(table.periods()[0] + range(48)).to_list() == times
    assert table.grid.periods(table.grid.starts(table.periods())).tolist() == list(table.periods())
