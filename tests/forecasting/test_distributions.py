"""Means that add up, quantiles, sums over time, hierarchies and the scorecard."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest
from scipy import stats

import robustcast as rc
from tests.forecasting.streams import autoregressive, forecast, hindcasts, learnt, table, times


@pytest.fixture
def random():
    return np.random.default_rng(0)


def distribution(data, horizon, **settings):
    return learnt(data, horizon, **settings).model().distribution(data)


@pytest.mark.parametrize("rate", [0.05, 0.5, 5])
def test_steady_counts_add_up_and_have_the_quantiles_of_their_law(random, rate):
    counts = random.poisson(rate, (800 if rate < 0.1 else 200, 200))
    made = distribution(table({f"s{n:03}": y for n, y in enumerate(counts)}), 7)
    assert made.mean.mean() == pytest.approx(counts.mean(), rel=0.05)
    assert made.quantile(0.975).mean() == pytest.approx(stats.poisson.ppf(0.975, rate), abs=0.8)
    assert made.exceeds(0).mean() == pytest.approx(1 - np.exp(-rate), abs=0.03)
    assert not (made.quantile(0.9) % 1).any() and made.quantile(0.001).min() == 0


def test_quantiles_chances_and_paths_describe_one_distribution(random):
    made = distribution(table(100 + np.cumsum(random.normal(size=300))), 10)
    levels = [0.001, 0.03, 0.2, 0.5, 0.77, 0.99]
    quantiles, paths = np.array([made.quantile(q) for q in levels]), made.sample(20_000)
    assert (np.diff(quantiles, axis=0) > 0).all()
    assert (np.diff(quantiles[-1] - quantiles[1], axis=0) > 0).all()
    for level, values in zip(levels, quantiles, strict=True):
        assert made.exceeds(values[4, 0])[4, 0] == pytest.approx(1 - level, abs=1e-3)
        assert (paths <= values).mean() == pytest.approx(level, abs=0.015)
    assert paths.mean(axis=0) == pytest.approx(made.mean, abs=0.1)
    sums = np.quantile(paths.cumsum(axis=1), 0.9, axis=0)
    assert made.cumulative().quantile(0.9) == pytest.approx(sums, abs=1.5)


@pytest.mark.parametrize("memory", [0, 0.9])
def test_the_band_of_a_sum_allows_for_errors_that_go_together(random, memory):
    values = {f"s{n:02}": 100 + autoregressive(random, 340, memory) for n in range(40)}
    sums = hindcasts(table(values), 14, 200, cumulative=True).filter(step=14)
    covered = sums.select(pl.col("actual").is_between("lo_80", "hi_80").mean()).item()
    assert sums["actual"].mean() == pytest.approx(1400, rel=0.01)
    assert covered == pytest.approx(0.8, abs=0.07)


def test_bounds_hold_and_a_counter_does_not_fall(random):
    share = np.minimum(90 + np.arange(100) / 10 + random.normal(size=100), 100)
    frame = forecast(table(share), 30, bounds=(0, 100), quantiles=(0.999,))
    assert frame["q_0.999"].max() == 100 and frame["forecast"].max() <= 100
    assert forecast(table(share.round()), 30, bounds=(0, 100.6))["hi_95"].max() <= 100.6
    counter = np.cumsum(random.poisson(3, 200) * (random.random(200) < 0.5))
    frame = forecast(table(counter), 30)
    for name in ("lo_95", "forecast", "median"):
        assert (np.diff([counter[-1], *frame[name]]) >= 0).all(), name


def test_the_point_is_the_mean_unless_the_median_is_asked_for(random):
    data = table({f"s{n:02}": random.lognormal(3, 0.8, 400) for n in range(40)})
    mean, median = (forecast(data, 3, point=point) for point in ("mean", "median"))
    assert mean["forecast"].mean() == pytest.approx(np.exp(3.32), rel=0.1)
    assert median["forecast"].mean() == pytest.approx(np.exp(3), rel=0.08)
    assert median["forecast"].equals(mean["median"])


def test_a_gap_leaves_out_the_first_steps_and_origins_keep_their_clock_time(random):
    data = table(50 + random.normal(size=24 * 90), "1h", zone="Europe/Berlin")
    columns = ["time", "forecast", "hi_95"]
    assert forecast(data, 24, gap=14)[columns].equals(forecast(data, 38)[14:][columns])
    model = rc.Forecaster(time="t", target="y", horizon=24, gap=14)
    origins = model.backtest(data, start="2021-03-25 10:00", step=24).forecasts["origin"]
    assert set(origins.dt.hour()) == {10} and origins.max().month == 4


@pytest.fixture(scope="module")
def shops():
    random = np.random.default_rng(0)
    days, common = times(160), random.normal(size=160)
    return pl.concat(
        pl.DataFrame(
            {"t": days, "shop": f"s{n}", "area": "NS"[n % 2], "town": f"t{n % 4}"}
        ).with_columns(y=random.poisson(0.4 if n < 2 else 30 * n + 5 * common, 160))
        for n in range(8)
    )


SHOPS = {"time": "t", "target": "y", "series": "shop", "hierarchy": ["area", "town"], "horizon": 7}


def test_the_means_of_a_hierarchy_add_up_at_every_level(shops):
    model = rc.Forecaster(**SHOPS).fit(shops)
    for frame in (model.predict(), model.backtest(start="2021-05-20").forecasts):
        sums = frame.pivot(
            "level", index=["origin", "time"], values="forecast", aggregate_function="sum"
        )
        for level in ("area", "town", "series"):
            assert sums[level].to_list() == pytest.approx(sums["total"].to_list(), rel=1e-9)
    frame = model.predict()
    north = frame.filter(pl.col("series").is_in(["s0", "s2", "s4", "s6"]))
    total = frame.filter(series="N / total")
    assert total["forecast"].sum() == pytest.approx(north["forecast"].sum())
    assert 0 < (total["hi_80"] - total["lo_80"]).sum() < (north["hi_80"] - north["lo_80"]).sum()


def test_totals_in_the_data_and_series_without_a_group_are_refused(shops):
    with pytest.raises(rc.InputError, match="counted twice"):
        rc.Forecaster(**SHOPS).fit(shops.with_columns(pl.col("shop").replace("s7", "Total")))
    with pytest.raises(rc.InputError, match="'s7' has no 'town'"):
        rc.Forecaster(**SHOPS).fit(shops.with_columns(pl.when(pl.col("shop") != "s7").then("town")))


def test_the_scorecard_matches_a_slow_computation(shops):
    result = rc.Forecaster(**SHOPS | {"hierarchy": None}).backtest(shops, start="2021-06-06")
    rows, (card,) = result.forecasts, result.scorecard().filter(forecast="robustcast").to_dicts()
    history, scaled = shops.filter(pl.col("t") < datetime(2021, 6, 6)), []
    for (name,), own in rows.group_by("series"):
        past = history.filter(shop=name)["y"].to_numpy()
        scaled.append(
            (own["median"] - own["actual"]).abs().mean() / np.abs(past[7:] - past[:-7]).mean()
        )
    actual = rows["actual"]
    assert card["mase"] == pytest.approx(np.mean(scaled), rel=1e-6)
    assert card["wape"] == pytest.approx(100 * (rows["median"] - actual).abs().sum() / actual.sum())
    assert card["bias"] == pytest.approx(100 * (rows["forecast"].sum() / actual.sum() - 1))
    assert set(result.scorecard("series")["series"]) == set(shops["shop"])
