"""New, silent and renamed series, guests and long horizons all get the one kind of forecast."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import robustcast as rc
from robustcast.forecasting.learner import Learner
from tests.forecasting.streams import autoregressive, forecast, hindcasts, learnt, table, times

COLUMNS = {"time": "t", "target": "y", "series": "s"}


@pytest.fixture
def random():
    return np.random.default_rng(0)


def shops(random, days, count):
    """Each has its own level, and effects of `x` and `z`. `theirs` is a good forecast."""
    frames = []
    for number in range(count):
        x, z = random.normal(size=(2, days))
        week = 1 + 0.2 * np.sin(np.arange(days) * 2 * np.pi / 7)
        y = (50 + 10 * number) * week + 4 * x - 2 * z + 5 * autoregressive(random, days, 0.3)
        columns = {"t": times(days), "s": f"s{number}", "size": number, "x": x, "z": z, "y": y}
        frames.append(pl.DataFrame(columns | {"theirs": y + random.normal(0, 0.5, days)}))
    return pl.concat(frames)


def until(frame, day):
    return frame.with_columns(pl.when(pl.col("t") < times(day + 1)[-1]).then("y"))


def test_a_new_series_gets_the_external_forecast_that_has_won_elsewhere(random):
    new = pl.DataFrame({"t": times(207)[200:], "s": "new", "theirs": 500.0})
    data = pl.concat([until(shops(random, 207, 4), 200), new], how="diagonal")
    frame = rc.Forecaster(**COLUMNS, external="theirs", horizon=7).fit(data).predict()
    assert frame.filter(series="new")["forecast"].to_list() == pytest.approx([500] * 7, rel=0.1)


def test_the_log_of_a_new_series_holds_what_was_published(random):
    values = {name: random.normal(50, 5, 100) for name in "abc"}
    data = table(values | {"new": np.r_[[np.nan] * 97, 70, 75, 72]})
    log = list(Learner(data.grid, data.columns, 1).advance(data))[-1]
    published = hindcasts(data, 1, 98).filter(series="new")
    assert set(published["model"]) == {"cold-start"}
    place = log.series.index("new")
    assert log.forecast[place, -2:] == pytest.approx(published["forecast"].to_numpy())
    assert log.bounds[3, place, -2:] == pytest.approx(published["hi_95"].to_numpy())


def test_the_mean_of_a_doubtful_run_is_that_of_its_samples(random):
    data = table(np.r_[random.normal(100, 5, 200), 0, 0])
    made = learnt(data, 3).model().distribution(data)
    assert (made.mean < 90).all()
    assert made.sample(20_000).mean(axis=0) == pytest.approx(made.mean, abs=1.5)


def test_a_small_silent_series_keeps_its_own_level_among_large_ones(random):
    heat = 15 + 10 * np.sin(np.arange(143) * 2 * np.pi / 52) + random.normal(size=143)
    sizes = {"small": 40, "b": 900, "c": 5000, "d": 20_000}
    values = {k: size * (1 + heat / 100) * random.normal(1, 0.05, 143) for k, size in sizes.items()}
    for name, y in values.items():
        y[82 if name == "small" else 130 :] = np.nan
    frame = forecast(table(values, "1w", heat=heat), 13).filter(series="small")
    assert frame["forecast"].to_numpy() == pytest.approx(40 * (1 + heat[130:] / 100), rel=0.15)
    assert frame["lo_95"].min() > 0


def test_a_long_horizon_costs_the_first_step_nothing(random):
    days = np.arange(1000)
    y = 200 + 50 * np.sin(days * 2 * np.pi / 365) + 10 * autoregressive(random, 1000, 0.8)
    short, long = (
        hindcasts(table(y), horizon, 850, step=1).filter(step=1)["error"].abs().mean()
        for horizon in (7, 365)
    )
    assert long == pytest.approx(short, rel=0.03)


def test_names_and_order_change_nothing(random):
    data = until(shops(random, 307, 30), 300)
    model = rc.Forecaster(**COLUMNS, known=["x", "z"], horizon=7).fit(data)
    assert "trees" in model.explain()["weights"]
    names = {f"s{number}": f"other {k:02}" for k, number in enumerate(random.permutation(30))}
    renamed = data.with_columns(pl.col("s").replace(names)).rename({"z": "a"}).reverse()
    other = rc.Forecaster(**COLUMNS, known=["a", "x"], horizon=7).fit(renamed).predict()
    expected = model.predict().with_columns(pl.col("series").replace(names))
    assert_frame_equal(other, expected, check_row_order=False, rel_tol=1e-6)


@pytest.mark.parametrize("age", [1, 4])
def test_a_young_series_future_and_later_attributes_leave_the_past_alone(random, age):
    day = pl.col("t").rank("dense") - 1
    data = shops(random, 130, 6).filter((pl.col("s") != "s5") | (day >= 120 - age))
    wrecked = pl.col("y", "size")
    ruin = data.with_columns(pl.when(day >= 120).then(wrecked * 7 + 1).otherwise(wrecked))
    model, origin = rc.Forecaster(**COLUMNS, static="size", horizon=5), times(121)[-1]
    clean, ruined = (
        model.backtest(each, start=origin).forecasts.filter(origin=origin).drop("actual")
        for each in (data, ruin)
    )
    assert "s5" in clean["series"]
    assert_frame_equal(clean, ruined, rel_tol=1e-9)


def test_bands_hold_when_a_near_perfect_external_forecast_lapses(random):
    start = times(231)[-1]
    data = shops(random, 300, 8).with_columns(pl.when(pl.col("t") < start).then("theirs"))
    lapsed, without = (
        rc.Forecaster(**COLUMNS, known=["x", "z"], external=external, horizon=3)
        .backtest(data, start=start)
        .coverage[80]
        for external in ("theirs", ())
    )
    assert lapsed == without == pytest.approx(0.8, abs=0.06)


def test_the_model_column_names_the_candidate_that_served(random):
    data = until(shops(random, 203, 2), 200)
    frame = rc.Forecaster(**COLUMNS, external="theirs", horizon=3).fit(data).predict()
    assert set(frame["model"]) == {"theirs"}
