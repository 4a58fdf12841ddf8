"""A target that is coarser than its covariates."""

from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import robustcast as rc
from robustcast.tables.columns import Columns
from robustcast.tables.io.formats import from_frame
from robustcast.tables.overlay import updated
from robustcast.tables.parse.rows import wanted_for
from robustcast.tables.read import read_future, read_table
from robustcast.tables.table import SERIES, TARGET, TIME
from robustcast.tables.tidy import tidy

COLUMNS = Columns("t", "y", known="x")
ROW = pl.int_range(pl.len())


def months(weights=(1, 1, 1), dated=2, pattern=(0, 0, 0), quarters=80):
    """`y` is twice a weighted mean of `x` up to each quarter's end, on one month of the quarter."""
    random = np.random.default_rng(0)
    x = random.normal(10, 1, 3 * quarters) + np.tile(pattern, quarters)
    y = np.full(len(x), np.nan)
    y[dated::3] = 20 + 2 * np.convolve(x - 10, weights)[2 : len(x) : 3] / sum(weights)
    times = pl.date_range(date(2000, 1, 1), date(2030, 1, 1), "1mo", eager=True)[: len(x)]
    return pl.DataFrame({"t": times, "x": x, "y": y + random.normal(0, 0.01, len(x))}).fill_nan(
        None
    )


def running(rows, known):
    """With only some months of the last quarter, and no target for it."""
    rows = rows.with_columns(pl.when(pl.len() - 3 > ROW).then("y"))
    return rows.head(rows.height - 3 + known)


@pytest.mark.parametrize("dated", [0, 2])
@pytest.mark.parametrize("frequency", [None, "quarterly"])
def test_the_table_has_the_target_s_pace_and_labels(dated, frequency):
    rows = months(dated=dated)
    table = tidy(rows, Columns("t", "y", known="x", frequency=frequency))
    assert table.frame[TIME].dt.date().to_list() == rows.drop_nulls()["t"].to_list()
    assert_allclose(table.frame["x"], rows["x"].to_numpy().reshape(-1, 3).mean(axis=1))
    assert not any("was forecast" in note for note in table.notes)


def test_growth_rates_are_weighed_over_five_months_once_the_past_shows_it():
    rows = months(weights=(1, 2, 3, 2, 1))
    frame = tidy(rows, COLUMNS).frame
    assert_allclose(2 * frame["x"][20:], frame[TARGET][20:], atol=0.04)
    assert_frame_equal(tidy(rows.head(30), COLUMNS).frame, frame.head(10))


@pytest.mark.parametrize("dated", [0, 6])
def test_a_week_may_be_dated_by_its_first_or_its_last_day(dated):
    x, y = np.random.default_rng(0).normal(size=280), np.full(280, np.nan)
    y[dated::7] = x.reshape(-1, 7).mean(axis=1)
    days = pl.date_range(date(2024, 1, 1), date(2024, 10, 6), eager=True)
    frame = tidy(pl.DataFrame({"t": days, "x": x, "y": y}).fill_nan(None), COLUMNS).frame
    assert_allclose(frame["x"][-25:], frame[TARGET][-25:])


@pytest.mark.parametrize("known", [1, 2])
def test_an_unfinished_quarter_is_completed_and_not_averaged(known):
    rows = months(pattern=(-9, 0, 9))
    table = tidy(running(rows, known), COLUMNS)
    expected = (rows["x"][-3:][:known].sum() + sum([1, 10, 19][known:])) / 3
    assert table.frame["x"][-1] == pytest.approx(expected, abs=0.5)
    assert table.notes[-1] == "The rest of the period of 2019-12-01 was forecast for 'x'."


def test_a_day_is_completed_only_for_the_hours_that_have_values():
    hours = pl.datetime_range(datetime(2024, 1, 1), datetime(2024, 1, 30, 11), "1h", eager=True)
    rows = pl.DataFrame({"t": hours, "x": hours.dt.hour() * 1.0})
    rows = rows.filter(pl.col("x").is_between(9, 17)).with_columns(y=pl.when(x=9).then(ROW))
    assert_allclose(tidy(rows, COLUMNS).frame["x"], 13, atol=0.05)


def test_a_quarter_whose_start_is_missing_has_no_value():
    assert tidy(months()[1:], COLUMNS).frame["x"][:2].is_null().to_list() == [True, False]


def test_gaps_in_a_target_do_not_make_it_coarser():
    days = pl.date_range(date(2024, 1, 1), date(2024, 6, 30), eager=True)
    rows = pl.DataFrame({"t": days}).with_columns(x=ROW)
    for has_target in (days.dt.weekday() < 6, np.random.default_rng(0).random(len(days)) < 0.3):
        table = tidy(rows.with_columns(y=pl.when(pl.Series(has_target)).then(ROW)), COLUMNS)
        assert table.grid.name == "daily"


def test_a_file_of_covariates_serves_every_series_of_the_target_s_file(tmp_path):
    rows = running(months(dated=0), 2)
    rows.select("t", "x").write_csv(tmp_path / "indicators.csv")
    targets = rows.drop_nulls().drop("x").join(pl.DataFrame({"id": ["a", "b"]}), how="cross")
    targets.write_csv(tmp_path / "output.csv")
    frame = read_table(tmp_path, Columns("t", "y", series="id", known="x")).frame
    for part in frame.partition_by(SERIES):
        assert_frame_equal(part.drop(SERIES), tidy(rows, COLUMNS).frame.drop(SERIES))


def test_a_file_whose_target_is_misspelt_is_not_taken_for_covariates(tmp_path):
    months()[:120].write_csv(tmp_path / "a.csv")
    months()[120:].rename({"y": "output"}).write_csv(tmp_path / "b.csv")
    with pytest.raises(rc.InputError, match=r"b\.csv has no column 'y'"):
        read_table(tmp_path, COLUMNS)


def test_months_that_come_one_by_one_give_the_table_of_one_load():
    rows = months(weights=(1, 2, 3, 2, 1))
    table = tidy(rows[:-4], COLUMNS)
    for stop in range(rows.height - 3, rows.height + 1):
        table = updated(table, [from_frame("more", rows[stop - 1], wanted_for(COLUMNS))])
        assert_frame_equal(table.frame, tidy(rows[:stop], COLUMNS).frame)


def test_a_value_is_known_when_its_last_month_is():
    rows = months().with_columns(published=pl.col("t").dt.offset_by("45d"))
    table = tidy(rows, Columns("t", "y", known="x", known_at="published"))
    assert_frame_equal(table.latest().frame, tidy(rows, COLUMNS).frame)
    assert table.as_of("2019-12-31").frame.drop_nulls("x")[TIME][-1] == datetime(2019, 9, 1)


def test_a_plan_adds_its_months_to_those_of_the_history():
    rows = running(months(), 3)
    table = read_future(rows[-2:].drop("y"), tidy(rows[:-2], COLUMNS))
    assert_frame_equal(table.frame, tidy(rows, COLUMNS).frame)


def test_a_nowcast_follows_its_months_and_a_scenario_for_one_of_them():
    rows = months()
    model = rc.Forecaster(time="t", target="y", known="x", horizon=1).fit(running(rows, 3))
    higher = rows[-1].select("t", pl.col("x") + 1.5)
    plan, scenario = model.predict(scenarios={"higher": higher})["forecast"]
    assert (plan, scenario - plan) == pytest.approx((rows["y"][-1], 1), abs=0.1)
