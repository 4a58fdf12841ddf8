"""Series of known make get the forecasts that they should."""

from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl
import pytest
from scipy.stats import poisson

from robustcast.forecasting.forecaster import Forecaster
from robustcast.forecasting.settings import Span
from robustcast.forecasting.tuning import TREES
from tests.forecasting.streams import (
    autoregressive,
    forecast,
    hindcasts,
    learnt,
    rmse,
    table,
    times,
    tune,
)

ORDERED = ["lo_95", "lo_80", "median", "hi_80", "hi_95"]


@pytest.fixture
def random():
    return np.random.default_rng(0)


def assert_sound(frame):
    values = frame.select(ORDERED).to_numpy()
    assert np.isfinite(values).all()
    assert (np.diff(values, axis=1) >= 0).all()


@pytest.mark.parametrize(
    ("every", "season", "count"),
    [("5m", 288, 288 * 12), ("1h", 24, 24 * 30), ("6h", 4, 400), ("1d", 7, 200), ("1w", 52, 260),
     ("1mo", 12, 96), ("1q", 4, 48)],
)  # fmt: skip
def test_a_season_is_continued_at_every_frequency(random, every, season, count):
    truth = 50 + 20 * np.sin(np.arange(count + season) * 2 * np.pi / season + 1)
    frame = forecast(table(truth[:count] + random.normal(size=count), every), season)
    assert np.abs(frame["forecast"].to_numpy() - truth[count:]).mean() < 1.5
    assert_sound(frame)


def test_business_days_skip_weekends_and_keep_their_pattern(random):
    days = times(280).filter(times(280).dt.weekday() < 6)
    frame = forecast(
        table(10.0 * days.dt.weekday().to_numpy() + random.normal(size=200), at=days), 7
    )
    assert frame["time"].dt.weekday().to_list() == [1, 2, 3, 4, 5, 1, 2]
    assert frame["forecast"].to_list() == pytest.approx([10, 20, 30, 40, 50, 10, 20], abs=1.5)


def test_the_daily_pattern_follows_the_local_clock_through_a_change(random):
    clock = times(24 * 86, "1h", "Europe/Berlin")  # Two days past the spring change.
    y = 10 + 50.0 * (clock.dt.hour() == 8).to_numpy() + random.normal(size=len(clock))
    frame = forecast(table(y, "1h", zone="Europe/Berlin"), 24)
    assert frame.filter(pl.col("forecast") > 20)["time"].dt.hour().to_list() == [8]
    assert frame["forecast"].max() > 55


@pytest.mark.parametrize(("every", "count"), [("1d", 200), ("1mo", 60), ("1y", 30), ("1h", 900)])
@pytest.mark.parametrize("slope", [2.0, -2.0])
def test_a_trend_is_extended(random, every, count, slope):
    line = 2000 + slope * np.arange(count + 6)
    frame = forecast(table(line[:count] + random.normal(0, 0.3, count), every), 6)
    assert frame["forecast"].to_numpy() == pytest.approx(line[count:], abs=3)


def test_lags_count_time_and_not_rows(random):
    y = np.tile([10.0, 20, 30, 40, 50, 60, 70], 20) + random.normal(0, 0.5, 140)
    data = table(y)
    data = replace(data, frame=data.frame.filter(~pl.int_range(140).is_in([100, 120, 135, 137])))
    assert forecast(data, 7)["forecast"].to_list() == pytest.approx(
        [10, 20, 30, 40, 50, 60, 70], abs=2
    )


def test_awkward_series_get_sensible_forecasts_and_spare_the_others(random):
    count, gap = 150, np.full(150, np.nan)
    good = 100 + 10 * np.sin(np.arange(count + 7) * 2 * np.pi / 7)
    values = {
        "good": good[:count] + random.normal(size=count),
        "constant": np.full(count, 4.2),
        "zero": np.zeros(count),
        "sparse": random.poisson(0.1, count),
        "single": np.append(gap[1:], 8),
        "short": np.append(gap[3:], [5, 7, 6]),
        "stopped": np.append(20 + random.normal(size=120), gap[120:]),
        "wild": np.where(np.arange(count) == 120, 1e12, 30 + random.normal(size=count)),
        "huge": 1e15 + 1e12 * random.normal(size=count),
    }
    made = learnt(data := table(values), 7).model().forecast(data)
    frames = {name: frame for (name,), frame in made.frame.group_by("series")}
    assert_sound(made.frame)
    assert made.frame["lo_95"].min() >= 0
    assert np.abs(frames["good"]["forecast"].to_numpy() - good[count:]).mean() < 1.5
    expected = {"constant": (4.2, 1e-9), "zero": (0, 0), "sparse": (0, 0.3), "single": (8, 3)}
    expected |= {"short": (6, 2), "stopped": (20, 3), "wild": (30, 3), "huge": (1e15, 3e12)}
    for name, (value, tolerance) in expected.items():
        assert frames[name]["forecast"].to_list() == pytest.approx([value] * 7, abs=tolerance), name
    labelled = made.frame.filter(pl.col("model").is_in(["fallback", "closed"]))
    assert dict(labelled["series", "model"].rows()) == {"constant": "fallback", "zero": "closed"}
    assert any("fallback" in note for note in made.notes)
    assert any(note.startswith("zero: ") for note in made.notes)


@pytest.mark.parametrize("count", [2, 3, 5, 23, 25])
@pytest.mark.parametrize("every", ["1h", "1d", "1mo"])
def test_very_short_series_stay_near_their_values(random, every, count):
    frame = forecast(table(100 + random.normal(size=count), every), 12)
    assert frame["forecast"].to_list() == pytest.approx([100] * 12, abs=5)
    assert_sound(frame)


def test_a_series_that_has_been_negative_may_be_again(random):
    assert forecast(table(-5 + random.normal(size=80)), 3)["forecast"].max() < -4


def test_one_series_history_never_reaches_anothers_forecast(random):
    small = np.append(np.full(55, np.nan), 1 + 0.1 * random.normal(size=5))
    data = table({"a": 1000 + 50 * random.normal(size=60), "b": small}, "1w")
    changed = table({"a": 9 + random.normal(size=60), "b": small}, "1w")
    model = learnt(data, 60).model()
    before, after = (model.forecast(d).frame.filter(series="b") for d in (data, changed))
    assert before.equals(after)
    assert before["forecast"].max() < 3


def test_a_series_that_training_never_saw_gets_the_pooled_effects(random):
    x = random.normal(size=303)
    values = {name: 100 + 5 * x + random.normal(size=303) for name in ("a", "b", "c", "new")}
    truth = values["new"][300:].copy()
    for y in values.values():
        y[300:] = np.nan
    model = learnt(table({name: values[name] for name in "abc"}, x=x), 3).model()
    frame = model.forecast(table(values, x=x)).frame.filter(series="new")
    assert frame["forecast"].to_numpy() == pytest.approx(truth, abs=3)


def test_a_past_covariate_is_read_only_after_its_delay(random):
    x = random.normal(size=400)
    assert rmse(hindcasts(table(x, past=("x",), x=x), 1, 300)) > 0.85
    data = table(np.roll(x, 1), past=("x",), x=x)
    assert rmse(hindcasts(data, 1, 300)) < 0.1
    assert rmse(hindcasts(data, 1, 300, delays={"x": 1})) > 0.85


def test_curved_and_categorical_effects_are_learnt_and_shared_out(random):
    x, sky = random.normal(size=700), random.choice(["clear", "rain", "snow"], 700)
    y = 100 - 6 * np.abs(x) - 10 * (sky == "rain") + random.normal(size=700)
    assert rmse(hindcasts(table(y, x=x, sky=sky), 1, 600)) < 1.8
    y[-2:], x[-2:], sky[-2:] = np.nan, 0.8, ["rain", "hail"]
    shares = learnt(data := table(y, x=x, sky=sky), 2).model().make_up(data).shares
    assert shares["share_sky"].to_list() == pytest.approx([-10 * 2 / 3, 0], abs=2.5)
    total = shares["history"] + shares["share_x"] + shares["share_sky"]
    assert total.to_list() == pytest.approx(shares["forecast"].to_list())


def test_an_ordinary_shift_extrapolates_and_a_wild_value_does_not(random):
    x = np.append(random.normal(size=400), [4.5, 1e6])
    y = np.append(3 * x[:400] + random.normal(0, 0.3, 400), [np.nan] * 2)
    shifted, wild = forecast(table(y, x=x), 2)["forecast"]
    assert shifted == pytest.approx(13.5, abs=1.5)
    assert abs(wild) < 30


def test_holidays_and_events_are_learnt(random):
    from holidays import country_holidays

    days = times(1090).dt.date()  # The forecast covers 30 December 2023 to 3 January.
    off = np.array(
        [day in country_holidays("US", years=day.year) or day.weekday() > 4 for day in days]
    )
    fairs = [
        date(2021, 5, 5),
        date(2022, 2, 9),
        date(2022, 9, 6),
        date(2023, 8, 16),
        date(2024, 1, 3),
    ]
    y = 100 - 60 * off + 40 * days.is_in(fairs).to_numpy() + random.normal(size=1090)
    events = tuple(Span("fair", str(day)) for day in fairs)
    frame = forecast(table(y), 5, country="US", events=events)
    assert frame["forecast"].to_list() == pytest.approx([40, 40, 40, 100, 140], abs=10)


def test_excluded_and_stuck_values_stay_out_of_the_forecast(random):
    y = 100 + 10 * random.normal(size=24 * 40)
    spoilt, stuck = y.copy(), y.copy()
    spoilt[-24:], stuck[-12:] = y[-24:] + 300, 0
    frame = forecast(table(spoilt, "1h"), 3, exclude=(Span("calibration", "2021-02-12"),))
    assert frame["forecast"].to_list() == pytest.approx([100] * 3, abs=8)
    assert forecast(table(stuck, "1h"), 3)["forecast"].to_list() == pytest.approx([100] * 3, abs=12)


def test_the_error_recovers_soon_after_a_break(random):
    x = autoregressive(random, 24 * 130, 0.8)
    y = np.where(np.arange(len(x)) < 24 * 100, 1, 2) * x + 0.5 * random.normal(size=len(x))
    errors = hindcasts(table(y, "1h", x=x), 24, 24 * 100)
    assert rmse(errors[: 24 * 2]) > 1
    assert rmse(errors[24 * 20 :]) < 0.8


def test_gamma_stays_at_its_default_without_shifts(random):
    def chosen(strength):
        hidden = random.normal(size=24 * 200)
        x = (
            strength * np.repeat(random.normal(size=200), 24)
            + hidden
            + 0.3 * random.normal(size=len(hidden))
        )
        y = x + 3 * hidden + 0.3 * random.normal(size=len(x))
        return learnt(table(y, "1h", x=x), 24).model().explain()

    assert chosen(0)["gamma"] == 0
    assert [point["gamma"] for point in chosen(1)["gamma_curve"]] == [0, 0.1, 1, 3, 10]


@pytest.mark.parametrize("method", ["auto", "forest", "boost"])
@pytest.mark.slow(keep=1)
def test_trees_find_an_interaction(random, monkeypatch, method):
    tune(monkeypatch, TREES, least_cells=1000)
    a, b = random.normal(size=(2, 24 * 75))
    data = table(10 * np.maximum(a, 0) * (b > 0) + random.normal(size=len(a)), "1h", a=a, b=b)
    assert rmse(hindcasts(data, 1, 24 * 65, method=method)) < 0.9 * rmse(
        hindcasts(data, 1, 24 * 65, method="linear")
    )


@pytest.mark.parametrize("tails", [3, 100])
def test_intervals_cover_as_they_say_at_near_and_far_steps(random, tails):
    count = 24 * 300
    volatility = np.repeat(np.exp(0.3 * random.normal(size=300)), 24)
    noise = autoregressive(random, count, 0.8) * 0.2 + volatility * random.standard_t(tails, count)
    frame = hindcasts(table(noise, "1h"), 24, 24 * 60, step=7)
    assert_sound(frame)
    for part in (frame.filter(pl.col("step") <= 3), frame.filter(pl.col("step") > 12)):
        for level in (80, 95):
            covered = part["actual"].is_between(part[f"lo_{level}"], part[f"hi_{level}"]).mean()
            assert covered == pytest.approx(level / 100, abs=0.025)


@pytest.mark.parametrize("kind", ["flag", "price", "label", "measurement"])
def test_a_covariate_that_first_varies_late_is_learnt_within_weeks(random, kind):
    # The features were frozen at 256 days, and are not frozen again before the end.
    begun, level = np.arange(400) > 260, random.normal(20, 3, 400)
    sale = begun & (random.random(400) < 0.2)
    x = {
        "flag": 1.0 * sale,
        "price": 9.99 - 2 * sale,
        "label": np.where(sale, "sale", "none"),
        "measurement": np.where(begun, level, np.nan),
    }[kind]
    effect = 6 * level if kind == "measurement" else 50 * sale
    assert rmse(hindcasts(table(100 + effect + random.normal(0, 3, 400), x=x), 7, 340)) < 6


def test_two_years_of_monthly_growth_are_enough_to_beat_repeating_the_last(random):
    months = np.arange(36)
    truth = 100 * np.exp(0.011 * months) * (1 + 0.2 * np.sin(months * np.pi / 6))
    frame = forecast(table(truth[:24] * random.lognormal(0, 0.02, 24), "1mo"), 12)
    repeated = np.abs(truth[12:24] - truth[24:]).mean()
    assert np.abs(frame["forecast"].to_numpy() - truth[24:]).mean() < 0.6 * repeated


def test_a_second_year_like_the_first_is_expected_to_have_its_peak_too(random):
    weeks = np.arange(108)
    truth = 100 + 20 * np.sin(weeks * 2 * np.pi / 52) + 100 * (weeks % 52 == 50)
    point = forecast(table(truth[:100] + random.normal(0, 3, 100), "1w"), 8)["forecast"]
    assert point[2] > 150  # It has been seen once, so most of it is expected.
    assert np.delete(point, 2) == pytest.approx(np.delete(truth[100:], 2), rel=0.1)


@pytest.mark.parametrize(
    ("every", "season", "count"), [("1h", 24, 48), ("1d", 7, 14), ("1d", 7, 21)]
)
def test_a_strong_season_is_repeated_from_little_history(random, every, season, count):
    truth = np.tile(random.uniform(50, 200, season), 4)
    frame = forecast(table(truth[:count] + random.normal(size=count), every), season)
    assert np.abs(frame["forecast"].to_numpy() - truth[:season]).mean() < 6


def test_a_declared_event_is_followed_while_it_lasts_and_forgotten_after(random):
    y = 50 + random.normal(size=24 * 70)
    y[24 * 60 : 24 * 63] += 15
    sale = (Span("sale", "2021-03-05", "2021-03-07"),)
    errors = hindcasts(table(y, "1h"), 24, 24 * 60, events=sale)
    assert rmse(errors[48:72]) < 4
    assert rmse(errors[72:]) < 1.6


def test_quantiles_of_whole_sums_are_odd_as_often_as_even():
    counts = np.random.default_rng(0).poisson(np.linspace(2, 4, 20), (200, 20))
    days = pl.date_range(date(2024, 1, 1), date(2024, 7, 18), eager=True)
    wide = pl.DataFrame(counts).with_columns(day=days)
    model = Forecaster(time="day", target="sold", wide="*", horizon=14).fit(wide)
    sums = model.distribution().cumulative()
    for level in (0.1, 0.95):
        assert 0.35 < np.mean(sums.quantile(level)[1:] % 2) < 0.65
    exact = poisson.ppf(0.95, 14 * np.linspace(2, 4, 20))
    assert sums.quantile(0.95)[-1].mean() == pytest.approx(exact.mean(), rel=0.08)


def test_a_new_member_adds_to_its_totals_and_takes_nothing_from_the_others():
    days = pl.date_range(date(2024, 1, 1), date(2024, 4, 9), eager=True)
    sold = np.random.default_rng(0).normal(100, 5, (3, len(days)))
    old = pl.concat(
        pl.DataFrame({"day": days, "shop": shop, "area": area, "sold": values})
        for shop, area, values in zip("abc", "NNS", sold, strict=True)
    )
    new = pl.DataFrame({"day": [date(2024, 4, 10)], "shop": "new", "area": "S"})
    model = Forecaster(time="day", target="sold", series="shop", hierarchy="area", horizon=1)
    forecasts = model.fit(pl.concat([old, new], how="diagonal")).predict()
    expected = {"N / total": 200, "S / total": 200, "total": 400} | dict.fromkeys(
        [*"abc", "new"], 100
    )
    assert dict(forecasts.select("series", "forecast").rows()) == pytest.approx(expected, rel=0.05)


def test_a_value_outside_the_known_range_is_noted(random):
    price = np.r_[random.normal(size=999), 30, 30, 30]
    sold = np.r_[100 + price[:1000] + random.normal(size=1000), np.nan, np.nan]
    data = table(sold, "1h", price=price)
    assert "outside its range" in " ".join(learnt(data, 2).model().forecast(data).notes)
