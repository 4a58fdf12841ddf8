"""What covariates and the calendar do to a forecast, on data whose truth is known."""

from functools import cache

import holidays
import numpy as np
import polars as pl
import pytest

import robustcast as rc
from robustcast.forecasting.planning.scenarios import Change
from tests.forecasting.streams import autoregressive, times


@pytest.fixture
def random():
    return np.random.default_rng(0)


def fitted(values, horizon, every="1d", *, past=(), settings=None, **covariates):
    """Without the last `horizon` of the values, but with their known covariates."""
    named = values if isinstance(values, dict) else {"y": values}
    frames = [
        pl.DataFrame({"t": times(len(y), every), "s": name, "y": np.asarray(y, float)})
        .with_columns(**{key: pl.Series(_of(each, name)) for key, each in covariates.items()})
        .with_columns(pl.when(pl.int_range(len(y)) < len(y) - horizon).then(pl.col("y", *past)))
        for name, y in named.items()
    ]
    roles = {"known": [name for name in covariates if name not in past], "past": past}
    model = rc.Forecaster(
        time="t", target="y", series="s", horizon=horizon, **roles, **settings or {}
    )
    return model.fit(pl.concat(frames))


def _of(values, series):
    return values[series] if isinstance(values, dict) else values


def ahead(model):
    return model.predict()["forecast"].to_numpy()


def what_if(model, *change):
    """The baseline's rows, and the scenario's."""
    frame = model.predict(scenarios={"changed": Change(*change)})
    return frame.filter(scenario="baseline"), frame.filter(scenario="changed")


def moved(model, *change):
    before, after = what_if(model, *change)
    return (after["forecast"] - before["forecast"]).to_numpy()


def width(frame):
    return (frame["hi_95"] - frame["lo_95"]).mean()


def test_a_price_cut_sells_more_of_every_slow_item_whose_price_seldom_moves(random):
    """Prices creep up while the items grow, so a plain regression finds the wrong sign."""
    days, prices, sales = 700, {}, {}
    for item in map(str, range(24)):
        rises = np.cumsum(random.random(days) < 1 / 250) * 0.05
        cuts = np.repeat(random.random(days // 14) < 0.08, 14) * -0.2
        prices[item] = random.uniform(1, 9) * np.exp(rises + cuts)
        rate = random.uniform(0.3, 2) * np.exp(np.arange(days) / 1200 - rises - cuts)
        sales[item] = random.poisson(rate)
    before, after = (
        each.group_by("series", maintain_order=True).agg(pl.sum("forecast"))["forecast"]
        for each in what_if(fitted(sales, 14, price=prices), "price", "percent", -20)
    )
    assert (after > before).all()
    assert np.log((after / before).median()) / np.log(0.8) == pytest.approx(-1, abs=0.3)


@cache
def juice():
    random, weeks, prices, sales = np.random.default_rng(0), 120, {}, {}
    for brand in map(str, range(6)):
        cuts = np.where(random.random(weeks) < 0.3, random.uniform(0.6, 0.9, weeks), 1)
        prices[brand] = (1 + int(brand)) * cuts
        sales[brand] = 100 * cuts**-2.5 * random.lognormal(0, 0.2, weeks)
    return fitted(sales, 8, "1w", price=prices)


def test_a_strong_elasticity_is_found_whole():
    assert juice().effects()["elasticity"].to_list() == pytest.approx([-2.5] * 6, rel=0.1)


def test_an_effect_is_the_difference_between_two_what_ifs():
    [row] = juice().effects().filter(series="2").to_dicts()
    low, high = (
        what_if(juice(), "price", "set", row[end], ("2",))[1].filter(series="2")["forecast"].mean()
        for end in ("from_value", "to_value")
    )
    step = row["to_value"] - row["from_value"]
    assert row["effect"] == pytest.approx((high - low) / step, rel=0.02)


def test_an_effect_is_whole_at_every_step_beside_a_random_walk(random):
    x = 3 * autoregressive(random, 264, 0.7)
    model = fitted(50 + x + 0.5 * random.normal(size=264).cumsum(), 24, "1mo", x=x)
    assert moved(model, "x", "add", 1) == pytest.approx(np.ones(24), abs=0.1)


def test_an_effect_is_learnt_from_changes_when_its_cause_trends(random):
    """As with jobs and unemployment: the number of jobs grows, and so does the labour force."""
    cycle = autoregressive(random, 424, 0.98) * 0.3
    jobs = 100 + 0.12 * np.arange(424) + cycle
    rate = 6 - 0.8 * cycle + 0.05 * random.normal(size=424).cumsum()
    model = fitted(rate, 24, "1mo", jobs=jobs)
    assert moved(model, "jobs", "add", -4)[-1] == pytest.approx(3.2, rel=0.2)


def test_a_weak_effect_of_a_wandering_covariate_is_kept(random):
    short = 10 + 0.2 * random.normal(size=424).cumsum()
    long = 20 + 0.27 * short + 0.2 * random.normal(size=424).cumsum()
    model = fitted(long, 24, "1mo", short=short)
    assert moved(model, "short", "add", 3).mean() == pytest.approx(0.8, abs=0.3)


def test_a_heat_wave_beyond_all_records_is_followed(random):
    hours = np.arange(12 * 407) * 2
    warmth = 14 + 8 * np.sin(hours / 8766 * 2 * np.pi) + 4 * np.sin(hours / 24 * 2 * np.pi)
    warmth += 0.6 * autoregressive(random, len(hours), 0.97)
    warmth[-60:-12] += warmth.max() + 3 - warmth[-60:-12].max()
    cooling = np.maximum(warmth - 21, 0)
    load = 4000 + 500 * np.sin(hours / 24 * 2 * np.pi - 1) + 250 * cooling
    model = fitted(load + random.normal(0, 60, len(hours)), 84, "2h", warmth=warmth)
    frame, truth = model.predict(), load[-84:]
    assert frame["forecast"].max() == pytest.approx(truth.max(), rel=0.05)
    assert ((frame["lo_95"] < truth) & (frame["hi_95"] > truth)).mean() > 0.9


@pytest.mark.parametrize("role", ["known", "past"])
def test_a_delayed_effect_is_found_and_dated(random, role):
    orders = random.poisson(100, 507) + 30.0 * random.normal(size=507)
    truth = 200 + 4 * np.roll(orders, 9)
    past = ("orders",) * (role == "past")
    model = fitted(truth + random.normal(0, 8, 507), 7, past=past, orders=orders)
    assert np.abs(ahead(model) - truth[-7:]).mean() < 8
    [row] = model.effects().to_dicts()
    assert (row["delay"], row["effect"]) == (9, pytest.approx(4, rel=0.05))


def test_an_effect_that_lingers_for_weeks_is_followed(random):
    spend = np.where(random.random(169) < 0.25, random.uniform(50, 150, 169), 0)
    truth = 500 + 3 * np.roll(spend, 2) + 2 * np.roll(spend, 3) + np.roll(spend, 4)
    model = fitted(truth + random.normal(0, 8, 169), 13, "1w", spend=spend)
    assert np.abs(ahead(model) - truth[-13:]).mean() < 10


def test_the_week_after_a_first_promotion_is_normal(random):
    flag = np.r_[np.zeros(300), np.ones(14), np.zeros(7)]
    model = fitted(100 * (1 + flag) + random.normal(0, 4, 321), 7, flag=flag)
    assert ahead(model) == pytest.approx(np.full(7, 100), rel=0.05)


def test_the_first_days_of_a_campaign_sell_most(random):
    day = (np.arange(616) + 14) % 56
    truth = 100 + (day < 10) * (30 + 60 * 0.5**day)
    model = fitted(truth + random.normal(0, 3, 616), 14, flag=1.0 * (day < 10))
    assert ahead(model) == pytest.approx(truth[-14:], rel=0.06)


def test_a_daily_peak_grows_with_the_summer_and_the_night_stays_dark(random):
    at = times(6 * 910, "4h")
    summer = 0.6 - 0.4 * np.cos((at.dt.ordinal_day().to_numpy() + 10) / 365 * 2 * np.pi)
    truth = 100 * summer * np.array([0, 0.25, 0.75, 1, 0.75, 0.25])[at.dt.hour() // 4]
    made = ahead(fitted(truth * random.normal(1, 0.02, len(at)), 6 * 180, "4h"))
    assert made[-3] == pytest.approx(truth[-3], rel=0.1)
    assert made[::6].max() < 0.5


def test_a_week_differs_by_season(random):
    at = times(1275)
    summer = -np.cos(at.dt.ordinal_day().to_numpy() / 365 * 2 * np.pi)
    truth = 100 + 30 * summer * (at.dt.weekday().to_numpy() > 5)
    made = ahead(fitted(truth + random.normal(0, 3, len(at)), 140))
    assert np.abs(made - truth[-140:]).max() < 6


def test_the_last_business_day_of_a_month_is_foreseen(random):
    days = times(800).dt.date().to_numpy()
    last = np.busday_offset(days.astype("datetime64[M]") + 1, -1, roll="forward")
    truth = 100 + 80.0 * (days == last)
    made = ahead(fitted(truth + random.normal(0, 3, len(days)), 60))
    assert made == pytest.approx(truth[-60:], rel=0.07)


def test_a_sum_for_the_month_to_date_never_falls_within_a_month(random):
    frame = pl.DataFrame({"t": times(940), "y": random.normal(100, 10, 940)})
    sums = frame.select(pl.col("y").cum_sum().over(pl.col("t").dt.truncate("1mo")))["y"]
    made, days = ahead(fitted(sums.to_numpy(), 46)), frame["t"].dt.day().cast(int).to_numpy()[-46:]
    assert (np.diff(made)[days[1:] > 1] > 0).all()
    assert np.abs(made - 100 * days).mean() < 60


@pytest.mark.parametrize(("every", "count", "horizon"), [("1d", 1560, 60), ("1mo", 120, 12)])
def test_the_month_of_fasting_moves_through_the_year(random, every, count, horizon):
    edges = times(count + 1, every).dt.date().to_numpy()
    if every == "1mo":
        edges = edges - 3
    feasts = holidays.country_holidays("SA", years=range(2021, 2032), language="en_US")
    eid = np.array(sorted(feasts.get_named("Eid al-Fitr")), "datetime64[D]")
    eid = eid[np.append(True, np.diff(eid).astype(int) > 100)]
    fasting = np.sort((eid[:, None] - np.arange(1, 30)).ravel())
    truth = 500 - 260 * np.diff(np.searchsorted(fasting, edges)) / np.diff(edges).astype(int)
    model = fitted(truth + random.normal(0, 8, count), horizon, every, settings={"country": "SA"})
    fasted = truth[-horizon:] < 400
    assert ahead(model)[fasted].mean() == pytest.approx(truth[-horizon:][fasted].mean(), rel=0.08)
