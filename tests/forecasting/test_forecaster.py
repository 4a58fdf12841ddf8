import zipfile
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import robustcast as rc
from rigs.shops import COLUMNS, HORIZON, TABLE, day, export, sales

SALES = sales(days=90).with_columns(
    sky=pl.Series(np.random.default_rng(1).choice(["clear", "rain", "7"], 180))
)
HISTORY = export(SALES, 80)


def forecaster(**options):
    return rc.Forecaster(**COLUMNS | {"known": ["price", "sky"]} | options, horizon=HORIZON)


def assert_same(one, other):
    assert_frame_equal(one, other, rel_tol=1e-7, abs_tol=1e-7)


@pytest.fixture(scope="module")
def fitted():
    return forecaster().fit(HISTORY)


def test_it_forecasts_the_days_after_the_last_target(fitted):
    forecast = fitted.predict()
    assert forecast.columns == TABLE
    assert forecast["series"].to_list() == ["000"] * 3 + ["001"] * 3
    assert forecast["time"].to_list() == [day(80), day(81), day(82)] * 2
    actual = SALES.filter(pl.col("day").is_between(day(80), day(82)))["sold"]
    assert (forecast["forecast"] - actual).abs().mean() < 6


def test_future_covariates_may_come_apart_from_the_history(fitted):
    model = forecaster().fit(HISTORY.drop_nulls("sold"))
    widths = [
        (each["hi_80"] - each["lo_80"]).mean() for each in (model.predict(), fitted.predict())
    ]
    assert widths[0] > 1.2 * widths[1]
    assert any("'price' has no future value" in note for note in model.notes)
    future = HISTORY.filter(pl.col("sold").is_null()).select("day", "shop", "price", "sky")
    assert_same(model.predict(future), fitted.predict())
    dearer = model.predict(future.with_columns(pl.col("price") + 1))
    assert (dearer["forecast"] - fitted.predict()["forecast"]).mean() == pytest.approx(-6, abs=2.5)


def test_shares_add_up_and_the_model_explains_itself(fitted):
    shares = fitted.shares()
    parts = shares.select(pl.sum_horizontal("history", pl.col("^share_.*$"))).to_series()
    np.testing.assert_allclose(parts, fitted.predict()["forecast"])
    assert fitted.explain()["why"]
    assert forecaster(gamma=3).fit(HISTORY.head(30)).explain()["gamma"] == 3


def test_pandas_in_gives_pandas_out_in_its_own_zone(tmp_path):
    times = pd.date_range("2024-03-20", periods=24 * 11, freq="h", tz="Europe/Berlin", name="at")
    frame = pd.DataFrame({"load": 10 + np.sin(times.hour / 4)}, index=times)
    model = rc.Forecaster(time="at", target="load").fit(frame)
    forecast = model.predict()
    expected = pd.date_range(times[-1], periods=25, freq="h")[1:]
    assert forecast["time"].tolist() == expected.tolist()
    assert str(forecast["time"].dt.tz) == "Europe/Berlin"
    assert isinstance(model.backtest(start="2024-03-29").by_step, pd.DataFrame)
    model.save(tmp_path / "model")
    pd.testing.assert_frame_equal(rc.Forecaster.load(tmp_path / "model").predict(), forecast)


def test_files_and_executors_change_nothing(fitted, tmp_path):
    HISTORY.write_csv(tmp_path / "sales.csv")
    with ThreadPoolExecutor(1) as pool:
        model = forecaster(executor=pool).fit(tmp_path / "sales.csv")
    assert_same(model.predict(), fitted.predict())


@pytest.mark.parametrize("seed", range(3))
def test_new_late_and_revised_rows_equal_fitting_at_once(fitted, seed):
    random = np.random.default_rng(seed)
    number = (HISTORY["day"] - day(0)).dt.total_days().to_numpy()
    due = np.searchsorted([60, 72, 78, 79], number, side="right")
    # A few rows come late, and a few come wrong at first; some are old and some are recent.
    odd = random.random(len(number)) < np.where(number > 65, 0.3, 0.02)
    wrong = odd & (random.random(len(number)) < 0.5)
    right = np.minimum(due + odd * random.integers(1, 3, len(number)), 4)
    model = forecaster()
    for delivery in range(5):
        draft = HISTORY.filter(wrong & (due == delivery) & (right > delivery))
        draft = draft.with_columns(pl.col("sold", "price") + 9)
        rows = pl.concat([draft, HISTORY.filter(right == delivery)])
        model.update(rows.sample(fraction=1, shuffle=True, seed=seed))
    assert_same(model.predict(), fitted.predict())


def test_a_series_may_arrive_late_with_its_history(fitted):
    first, second = HISTORY.partition_by("shop")
    assert_same(forecaster().fit(first).update(second).predict(), fitted.predict())


def test_the_days_between_deliveries_are_zeros_where_gaps_are():
    rows = HISTORY.drop_nulls("sold").filter(~pl.col("day").is_between(day(74), day(77)))
    early, late = (rows.filter((pl.col("day") < day(75)) == flag) for flag in (True, False))
    model = forecaster(gaps="zero").fit(early).update(late)
    assert_same(model.predict(), forecaster(gaps="zero").fit(rows).predict())


def test_a_correction_beside_a_new_day_zeroes_no_day_between_them():
    rows = HISTORY.drop_nulls("sold")
    update = rows.filter(pl.col("day").is_in([day(10), day(79)]))
    model = forecaster(gaps="zero").fit(rows.filter(pl.col("day") < day(79))).update(update)
    assert_same(model.predict(), forecaster(gaps="zero").fit(rows).predict())


def test_a_late_count_zeroes_no_day_after_it():
    events = pl.DataFrame({"day": [day(n) for n in range(60) for _ in range(3 + n % 4)]})
    late = pl.col("day").is_in([day(10), day(59)])

    def counter():
        return rc.Forecaster(time="day", target="orders", repeats="count", horizon=2)

    model = counter().fit(events.filter(~late)).update(events.filter(late))
    assert_same(model.predict(), counter().fit(events).predict())


def test_an_empty_cell_or_table_deletes_nothing(fitted):
    model = forecaster().fit(HISTORY).update(HISTORY.clear())
    model.update(HISTORY.with_columns(sold=None, sky=None))
    assert_same(model.predict(), fitted.predict())


def test_a_saved_model_goes_on_where_it_stopped(fitted, tmp_path):
    forecaster().fit(export(SALES, 70)).save(tmp_path / "model")
    loaded = rc.Forecaster.load(tmp_path / "model")
    assert loaded.predict()["origin"][0] == day(70)
    assert_same(loaded.update(HISTORY).predict(), fitted.predict())
    with zipfile.ZipFile(tmp_path / "model") as archive:
        assert {archive.read(name)[:2] for name in archive.namelist()} == {b"PK", b"PA"}


def test_a_damaged_file_is_refused(fitted, tmp_path):
    path = tmp_path / "model"
    fitted.save(path)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(rc.InputError, match="damaged"):
        rc.Forecaster.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"day": pl.col("day") + timedelta(days=7305)}, "Correct the year"),
        ({"day": pl.col("day") - timedelta(days=7305)}, "2004-03-20"),
        ({"price": pl.lit("cheap")}, "cheap"),
        ({"sold": pl.lit("lots")}, "lots"),
    ],
)
def test_a_bad_update_is_refused_and_changes_nothing(fitted, change, message):
    before = fitted.predict()
    with pytest.raises(rc.InputError, match=message):
        fitted.update(HISTORY.drop_nulls("sold").tail(1).with_columns(**change))
    assert_same(fitted.predict(), before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: forecaster(halflife=9), "Did you mean 'half_life'"),
        (lambda: forecaster(gamma=-1), "gamma is -1"),
        (lambda: forecaster(gamma="5"), "Use a number"),
        (lambda: forecaster(exclude=["2024-03-01"]), "is no span"),
        (lambda: rc.Forecaster.load("absent.zip"), "does not exist"),
        (lambda: rc.Forecaster(time="t", target="y", horizon=2.5), "whole number"),
        (lambda: forecaster().predict(), "Call fit first"),
        (lambda: forecaster().fit(None), "NoneType"),
        (lambda: forecaster().fit(np.zeros(3)), "polars or pandas"),
        (lambda: forecaster().fit(HISTORY.drop("price")), "price"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(rc.InputError, match=message):
        call()


def test_an_update_takes_the_usual_spellings():
    rows = SALES.with_columns(shop="Shop " + pl.col("shop"))
    newest = export(rows, 81).filter(pl.col("day") >= day(80))
    shouted = pl.when(pl.col("day") == day(80)).then(pl.col("shop", "sky").str.to_uppercase())
    newest = newest.with_columns(shouted.otherwise(pl.col("shop", "sky")))
    updated = forecaster().fit(export(rows, 80))
    updated.update(newest)
    assert_same(updated.predict(), forecaster().fit(export(rows, 81)).predict())
