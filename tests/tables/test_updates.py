"""Events that come after a table was read give the table of one clean load."""

from dataclasses import replace
from datetime import datetime, timedelta
from itertools import product

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import robustcast as rc
from robustcast.tables.columns import Columns
from robustcast.tables.io.formats import from_frame
from robustcast.tables.overlay import updated
from robustcast.tables.parse.rows import wanted_for
from robustcast.tables.table import TARGET
from robustcast.tables.tidy import tidy

START = datetime(2024, 1, 1)
SUMS = Columns("at", "amount", frequency="daily", repeats="sum")
DAY, NTH = pl.col("id") // 24, pl.col("id") % 24


def orders(clock=True):
    """24 orders on each of 20 days."""
    times = [START + timedelta(hours=n if clock else n // 24 * 24) for n in range(480)]
    amounts = np.random.default_rng(0).integers(1, 10_000, 480).astype(float)
    return pl.DataFrame({"at": times, "amount": amounts}).with_row_index("id")


def update(table, rows):
    return updated(table, [from_frame("the update", rows, wanted_for(table.columns))])


@pytest.mark.parametrize(
    ("clock", "repeats"), [*product([True, False], ["sum", "mean", "max"]), (True, "count")]
)
@pytest.mark.parametrize(
    ("first", "then"),
    [
        (NTH != 7, NTH == 7),
        (pl.col("id") < 460, pl.col("id") >= 460),
        (DAY < 18, DAY >= 15),
        ((DAY < 18) & (pl.col("id") != 30), (DAY >= 17) | (pl.col("id") == 30)),
    ],
    ids=["late", "the rest of a day", "a rolling export", "an export and a late one"],
)
def test_an_update_gives_the_table_of_all_events(clock, repeats, first, then):
    rows, columns = orders(clock), replace(SUMS, repeats=repeats)
    table = update(tidy(rows.filter(first), columns), rows.filter(then))
    assert_frame_equal(table.frame, tidy(rows, columns).frame)


@pytest.mark.parametrize("clock", [True, False])
def test_a_day_that_is_exported_again_loses_what_was_cancelled_or_corrected(clock):
    rows = orders(clock)
    now = rows.filter(pl.col("id") != 125).with_columns(pl.col("amount") + (pl.col("id") == 130))
    table = update(tidy(rows, SUMS), now.filter(DAY == 5))
    assert_frame_equal(table.frame, tidy(now, SUMS).frame)
    assert not table.notes


def test_later_rows_settles_what_the_rows_cannot_show():
    rows = orders(clock=False)
    day, total = rows.filter(DAY == 5), rows.filter(DAY == 5)["amount"].sum()
    doubled = day.with_columns(pl.col("amount") * 2)
    assert "later_rows='replace'" in update(tidy(rows, SUMS), doubled).notes[0]
    for rule, more in (("replace", doubled), ("add", day)):
        table = update(tidy(rows, replace(SUMS, later_rows=rule)), more)
        assert table.frame[TARGET][5] == 2 * total


def test_bare_dates_that_are_counted_cannot_show_whether_they_are_new():
    rows, counts = orders(clock=False), replace(SUMS, repeats="count")
    first, rest = rows.head(460), rows.tail(20)
    table = update(tidy(first, counts), rest)
    assert table.frame[TARGET][-1] == 20
    assert "later_rows='add'" in table.notes[0]
    assert update(tidy(first, replace(counts, later_rows="add")), rest).frame[TARGET][-1] == 24


def test_late_events_count_from_their_stamps():
    late = NTH == 7
    rows = orders().with_columns(loaded=pl.col("at") + pl.duration(days=3 * late))
    columns = replace(SUMS, known_at="loaded")
    table = update(tidy(rows.filter(~late), columns), rows.filter(late))
    assert_frame_equal(table.frame, tidy(rows, columns).frame)


def test_a_saved_forecaster_keeps_its_events(tmp_path):
    rows = orders()

    def forecaster():
        return rc.Forecaster(time="at", target="amount", frequency="daily", repeats="sum")

    forecaster().fit(rows.filter(NTH != 7)).save(tmp_path / "model")
    model = rc.Forecaster.load(tmp_path / "model").update(rows.filter(NTH == 7))
    assert_frame_equal(model.predict(), forecaster().fit(rows).predict())


def test_a_blank_first_event_leaves_its_day_but_a_blank_morning_does_not():
    def totals(blanks):
        rows = orders().with_columns(pl.when(pl.col("id") >= blanks).then("amount"))
        return tidy(rows, SUMS).frame[TARGET].to_list()

    whole = totals(0)
    assert totals(1) == [whole[0] - orders()["amount"][0], *whole[1:]]
    assert totals(10) == whole[1:]
