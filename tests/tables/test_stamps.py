"""With `repeats` and `known_at`, a period's value at any time combines all that was known then."""

import random
from collections import Counter
from datetime import datetime, timedelta
from statistics import mean

import polars as pl
import pytest

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns
from robustcast.tables.read import Upload, read_table
from robustcast.tables.table import TARGET, TIME

RULES = {"sum": sum, "mean": mean, "min": min, "max": max, "count": len}
DAILY = {"frequency": "daily", "known_at": "at"}


def day(number):
    return datetime(2024, 1, 1) + timedelta(days=number)


def text(rows, header="t,y,at"):
    return header + "\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


def orders(days=12, *, clock=True):
    """Each with its time and amount. There is one at either end of every day."""
    draw = random.Random(0)
    return [
        (day(n) + timedelta(minutes=minute * clock), draw.randint(1, 4))
        for n in range(days)
        for minute in sorted([0, 1439, *draw.sample(range(1, 1439), draw.randint(20, 30))])
    ]


def by_day(rows, rule):
    days = sorted({time.date() for time, *_ in rows})
    return [RULES[rule]([y for time, y, *_ in rows if time.date() == each]) for each in days]


def known(table, when):
    return table.as_of(when).frame[TARGET].drop_nulls().to_list()


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("clock", [True, False], ids=["times", "dates"])
@pytest.mark.parametrize("nightly", [True, False], ids=["loaded nightly", "a stamp each"])
def test_late_events_add_to_their_period(load, rule, clock, nightly):
    draw, rows = random.Random(1), []
    for time, amount in orders(clock=clock):
        loaded = time + timedelta(days=draw.choice([0] * 8 + [1, 3]), seconds=draw.randrange(900))
        rows.append((time, amount, day((loaded - day(0)).days + 1) if nightly else loaded))
    table = load(text(rows), repeats=rule, **DAILY)
    for when in (day(3), day(7.004), day(11.5), day(20)):
        so_far = [row for row in rows if row[2] <= when and row[0].date() < when.date()]
        assert known(table, when) == pytest.approx(by_day(so_far, rule))


def test_covariates_are_combined_as_of_each_stamp(load):
    skies = ["sun", "rain", "rain", "", "sun", "sun"]
    rows = [(day(0), 1, day(1 + n), n or "", sky) for n, sky in enumerate(skies)]
    table = load(text(rows, "t,y,at,x,sky"), repeats="sum", past=("x", "sky"), **DAILY)
    for n in range(1, 7):
        counts = Counter(filter(None, skies[:n]))
        commonest = min(counts, key=lambda sky: (-counts[sky], sky))
        expected = (n, mean(range(1, n)) if n > 1 else None, commonest)
        assert table.as_of(day(n)).frame.select(TARGET, "x", "sky").row(0) == expected


def test_a_day_with_no_event_counts_zero(load):
    rows = [(day(n), 1, day(n + 1)) for n in (0, 0, 2)]
    assert known(load(text(rows), repeats="count", **DAILY), day(9)) == [2, 0, 1]


@pytest.mark.parametrize("rule", ["sum", "count"])
@pytest.mark.parametrize("clock", [True, False], ids=["times", "dates"])
@pytest.mark.parametrize("apart", [True, False], ids=["dated files", "one file"])
def test_each_export_replaces_its_span(rule, clock, apart):
    """They begin in mid-period. One order is corrected, and one is cancelled."""
    rows, exports, expected = orders(clock=clock), [], {}
    for last in range(6, 13):
        if last == 9:
            rows[160] = (rows[160][0], 50)
            del rows[170]
        so_far = [row for row in rows if row[0] < day(last)]
        exports.append([(*row, day(last)) for row in so_far[-120 * (last > 6) :]])
        expected[last] = by_day(so_far, rule)
    parts = exports if apart else [[row for export in exports for row in export]]
    files = [Upload(f"2024-01-{n + 1:02}.csv", text(part).encode()) for n, part in enumerate(parts)]
    table = read_table(files, Columns("t", "y", repeats=rule, **DAILY))
    assert {last: known(table, day(last)) for last in expected} == expected


def test_readings_that_come_again_are_asked_about(load):
    rows = [(day(n / 24), 1, day(n // 24 + 1)) for n in range(96)]
    content = text([*rows, (rows[30][0], 5, day(6)), (rows[34][0], 3, day(6))])
    with pytest.raises(InputError, match=r"lines 32 and 98: .* --later-rows replace"):
        load(content, repeats="sum", **DAILY)
    for later_rows, total in (("replace", 30), ("add", 32)):
        table = load(content, repeats="sum", later_rows=later_rows, **DAILY)
        assert [known(table, day(n)) for n in (5, 6)] == [[24] * 4, [24, total, 24, 24]]


def test_each_issue_of_an_hourly_forecast_replaces_the_last(load):
    rows = [(day(0), 1, day(9), "")]
    rows += [(day(n + hour / 24), "", day(n), n) for n in range(3) for hour in range(24, 96)]
    table = load(text(rows, "t,y,at,x"), repeats="mean", known="x", **DAILY)
    ahead = table.as_of(day(1)).frame.filter(pl.col(TIME) > day(0))
    assert ahead["x"].to_list() == [0, 1, 1, 1]


def test_two_tills_are_not_taken_for_two_exports_of_the_same_orders(tmp_path):
    draw = random.Random(0)
    rows = [(day(n).date(), draw.choice((5, 10, 20)), "a") for n in range(20) for _ in range(20)]
    columns = Columns("t", "y", series="item", repeats="sum")
    for name, some in {"a.csv": rows[:290], "b.csv": rows[110:]}.items():
        (tmp_path / name).write_text(text(some, "t,y,item"))
    table = read_table(tmp_path, columns)
    assert table.frame[TARGET].sum() == sum(amount for _, amount, _ in rows)
    assert "Counted once 180 rows that another file has too." in table.notes
    for name, some in {"a.csv": rows[::2], "b.csv": rows[1::2]}.items():
        (tmp_path / name).write_text(text(some, "t,y,item"))
    with pytest.raises(InputError, match="join the files into one"):
        read_table(tmp_path, columns)


def test_exports_by_load_time_with_bare_dates_count_each_order_once(tmp_path):
    stamps = [(n, day(n + late + k / 24)) for n in range(20) for k in range(9) for late in (0, 4)]
    rows = [(day(n).date(), 5, at, "a") for n, at in stamps]
    for name, (since, until) in {"a.csv": (0, 16), "b.csv": (8, 30)}.items():
        some = [row for row in rows if day(since) <= row[2] < day(until)]
        (tmp_path / name).write_text(text(some, "t,y,at,item"))
    table = read_table(tmp_path, Columns("t", "y", "item", known_at="at", repeats="sum")).latest()
    assert table.frame[TARGET].to_list() == [90] * 20
