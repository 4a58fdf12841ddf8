"""Openings, closures, steps and typos, and forecasts that reach far ahead."""

import numpy as np
import pytest

from simulations import exam, worlds
from tests.forecasting.streams import autoregressive, forecast, hindcasts, table, times


@pytest.fixture
def random():
    return np.random.default_rng(0)


def column(frame, name):
    return frame[name].to_numpy()


def test_zeros_before_an_opening_are_no_history(random):
    values = {f"s{n}": 10_000 * random.normal(1, 0.05, 150) for n in range(6)}
    values["s0"][:110] = 0
    frame = forecast(table(values, "1w"), 20).filter(series="s0")
    assert column(frame, "forecast") == pytest.approx(10_000, rel=0.1)


def test_a_long_closure_does_not_make_a_series_sparse(random):
    y = 1200 * random.normal(1, 0.05, 600)
    y[-140:-30] = 0
    frame = forecast(table(y), 28)
    assert column(frame, "median") == pytest.approx(1200, rel=0.08)
    assert frame["lo_80"].min() > 900


@pytest.mark.parametrize("rest", [0, np.nan])
def test_an_item_that_sells_only_in_summer_is_expected_back(random, rest):
    summer = times(1310).dt.month().is_between(6, 8).to_numpy()
    y = np.where(summer, random.poisson(180, 1310), rest)
    data = table({"ice": y[:1220], "bread": random.poisson(50, 1220)})
    frame = forecast(data, 90).filter(series="ice")
    assert frame["forecast"].sum() == pytest.approx(180 * summer[1220:].sum(), rel=0.1)


def test_a_step_is_no_trend(random):
    y = np.r_[np.full(300, 200), np.full(25, 345)] + random.normal(0, 6, 325)
    assert column(forecast(table(y), 28), "forecast") == pytest.approx(345, rel=0.03)


def test_a_doubled_last_value_gives_a_band_that_holds_both_readings(random):
    y = np.linspace(300, 456, 120) + random.normal(0, 2, 120)
    y[-1] *= 2
    first = forecast(table(y, "1mo"), 3).row(0, named=True)
    assert first["median"] == pytest.approx(457, rel=0.03) and first["hi_95"] > 880


@pytest.mark.parametrize(
    ("series", "weeks", "settled"), [(1, 1, False), (8, 1, False), (1, 2, False), (8, 2, True)]
)
def test_a_drop_in_all_series_is_believed_sooner_than_one_alone(random, series, weeks, settled):
    values = random.normal(100, 4, (8, 102))
    values[:series, -weeks:] *= 0.3
    first = forecast(table(dict(zip("abcdefgh", values, strict=True)), "1w"), 1).row(0, named=True)
    assert first["lo_80"] == pytest.approx(30, rel=0.15)
    assert first["hi_80"] == pytest.approx(30 if settled else 100, rel=0.15)
    assert (first["median"] > 85) == (weeks == 1)


def test_vanished_peaks_leave_the_forecast_within_a_week(random):
    hours = np.arange(24 * 98)
    peaks = 300 * np.isin(hours % 24, (7, 8, 17, 18)) * (hours // 24 % 7 < 5)
    plain = 200 - 100 * np.cos(hours * np.pi / 12)
    y = (plain + peaks * (hours < 24 * 84)) * random.normal(1, 0.05, len(hours))
    later = hindcasts(table(y, "1h"), 24, 24 * 91)
    assert column(later, "error")[peaks[24 * 91 :] > 0].mean() < 60


@pytest.mark.parametrize("slope", [0, 20])
def test_a_grossly_changed_effect_is_followed_within_two_weeks(random, slope):
    x = random.normal(size=220)
    y = 100 + np.where(np.arange(220) < 190, 9, slope) * x + random.normal(size=220)
    assert hindcasts(table(y, x=x), 1, 204)["error"].abs().mean() < 2


def test_one_promotion_that_fails_is_no_changed_effect(random):
    promotion = 1.0 * (np.arange(330) % 30 == 29)
    y = 100 + 50 * promotion + random.normal(size=330)
    y[299], y[-28:] = 100, np.nan
    promotion[303] = 1
    assert forecast(table(y, promotion=promotion), 2)["forecast"][1] > 135


def test_a_saturated_curve_stays_level(random):
    y = 1000 / (1 + np.exp(-(np.arange(150) - 80) / 12)) * random.normal(1, 0.01, 150)
    frame = forecast(table(y, "1w"), 52)
    assert column(frame, "forecast") == pytest.approx(999, rel=0.1)
    assert frame["hi_80"].max() < 1600


def test_steady_growth_goes_on_with_a_narrow_band(random):
    truth = 100 * 1.08 ** np.arange(60)
    last = forecast(table(truth[:48] * random.normal(1, 0.01, 48), "1mo"), 12).row(-1, named=True)
    assert last["forecast"] == pytest.approx(truth[-1], rel=0.05)
    assert 0.75 * truth[-1] < last["lo_95"] < truth[-1] < last["hi_95"] < 1.3 * truth[-1]


def test_the_band_of_a_price_index_grows_for_ten_years_and_stays_sane(random):
    y = 100 * np.exp(np.cumsum(0.002 + 0.001 * autoregressive(random, 400, 0.8)))
    frame = forecast(table(y, "1mo"), 120)
    widths = column(frame, "hi_95") - column(frame, "lo_95")
    assert (np.diff(widths[::12]) > 0).all()
    assert frame["forecast"][-1] == pytest.approx(y[-1] * np.exp(0.24), rel=0.15)
    assert frame["hi_95"][-1] < 2 * y[-1]


def test_a_straight_line_stays_straight(random):
    truth = 100 + 1.5 * np.arange(430)
    last = forecast(table(truth[:340] + random.normal(0, 2, 340)), 90).row(-1, named=True)
    assert last["forecast"] == pytest.approx(truth[-1], rel=0.02)
    assert last["hi_95"] < 1.1 * truth[-1]


def test_a_trend_and_a_season_are_carried_a_year_ahead(random):
    days = np.arange(1460)
    truth = 300 + 0.4 * days + 80 * np.sin(days * 2 * np.pi / 365.25)
    frame = forecast(table(truth[:1095] + random.normal(0, 15, 1095)), 365)
    assert frame["forecast"].mean() == pytest.approx(truth[1095:].mean(), rel=0.04)


def test_two_years_of_skewed_months_keep_their_mean(random):
    histories = random.lognormal(4, 0.8, (24, 24))
    means = [forecast(table(y, "1mo"), 12)["forecast"].mean() for y in histories]
    assert np.mean(means) == pytest.approx(histories.mean(), rel=0.15)


def test_bands_follow_a_seasonal_variance(random):
    noise = np.where(times(1300).dt.month().is_between(5, 8).to_numpy(), 60, 5)
    y = 500 + noise * random.normal(size=1300)
    frame, loud = forecast(table(y[:1200]), 100), noise[1200:] > 5
    inside = (column(frame, "lo_95") < y[1200:]) & (y[1200:] < column(frame, "hi_95"))
    assert inside[loud].mean() > 0.85


def test_a_short_decline_does_not_turn_into_a_rise():
    assert forecast(table([40.0, 30, 20, 10]), 365)["forecast"].max() < 25


def chain(random, factors):
    return table({f"s{n:02}": random.poisson(100 * factors) for n in range(12)})


@pytest.mark.parametrize("shock", [[0.2] * 2, [2.5] * 2, [0.2] * 4, [0] * 2])
def test_a_band_weeks_after_a_short_shock_holds_the_old_level(random, shock):
    last = forecast(chain(random, np.r_[np.ones(300), shock]), 28).filter(step=28)
    assert last["lo_95"].mean() < 100 < last["hi_95"].mean()


@pytest.mark.parametrize("factor", [0.2, 2.5])
def test_one_usual_day_ends_a_young_step(random, factor):
    frame = forecast(chain(random, np.r_[np.ones(300), [factor] * 4, 1]), 28)
    assert frame["forecast"].mean() == pytest.approx(100, rel=0.05)


def test_a_step_to_one_unvarying_value_is_followed(random):
    y = np.r_[random.normal(70, 6, 400).round(), [100] * 20]
    assert forecast(table(y), 1)["forecast"].item() == pytest.approx(100, abs=1)


def test_a_price_that_has_often_stepped_may_step_again():
    y = np.repeat([9.99, 10.49, 9.99, 11.49, 11.99], [100, 80, 60, 120, 30])
    last = forecast(table(y), 365).row(-1, named=True)
    assert last["median"] == pytest.approx(11.99, abs=0.05) and last["hi_95"] > 12.5


@pytest.mark.parametrize("days", [14, 28])
def test_a_slow_item_that_takes_off_is_forecast_at_its_new_rate(random, days):
    y = np.r_[random.poisson(0.1, 400), random.poisson(30, days)]
    assert forecast(table(y), 30)["forecast"].mean() == pytest.approx(30, rel=0.3)


def test_an_item_that_sold_in_one_summer_may_sell_in_the_next(random):
    summer = times(610).dt.month().is_between(6, 8).to_numpy()
    frame = forecast(table(random.poisson(40 * summer)[:500]), 110)
    assert column(frame, "hi_95")[summer[500:]].min() > 30


@pytest.mark.parametrize("due", [1, 15])
def test_a_monthly_bill_comes_on_its_day(random, due):
    is_due = (times(800).dt.day() == due).to_numpy()
    frame = forecast(table((is_due * random.normal(10_000, 300, 800))[:740]), 60)
    assert column(frame, "forecast") == pytest.approx(10_000 * is_due[740:], rel=0.05)


def test_one_year_of_days_shows_a_strong_season(random):
    truth = 15 - 10 * np.cos(np.arange(790) * 2 * np.pi / 365.25)
    frame = forecast(table(truth[:425] + random.normal(0, 3, 425)), 365)
    assert np.abs(column(frame, "forecast") - truth[425:]).mean() < 2.5


@pytest.mark.parametrize("seed", [187, 5986])
def test_a_model_that_has_hardly_learnt_does_not_run_off(seed):
    world = worlds.draw(seed)
    assert exam.sit(world).forecasts[1].max() < 2 * np.nanmax(world.history)
