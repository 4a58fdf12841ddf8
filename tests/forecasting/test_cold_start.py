"""Series with no history or no recent target, and backtests under a shift."""

import numpy as np
import polars as pl
import pytest

import robustcast as rc
from tests.forecasting.streams import forecast, table, times

SITES = {"time": "t", "target": "y", "series": "site", "known": "x", "horizon": 5}


def sites(count=8, days=165, shift=0.0, seed=0):
    """A hidden cause moves x and y. Each site shifts x, and the last by `shift` more."""
    random, frames = np.random.default_rng(seed), []
    for site in range(count):
        hidden, kind = random.normal(size=days), ("town", "country")[site % 2]
        x = (
            0.6 * random.normal()
            + shift * (site == count - 1)
            + hidden
            + 0.3 * random.normal(size=days)
        )
        y = 50 + 20 * (kind == "town") + 2 * x + 3 * hidden + 0.3 * random.normal(size=days)
        frames.append(
            pl.DataFrame({"t": times(days), "site": f"s{site:02}", "kind": kind, "x": x, "y": y})
        )
    return pl.concat(frames)


def hide(frame, site, known_days, days=160):
    """Without the last targets, and with only a few of one site's."""
    day = pl.int_range(pl.len()).over("site")
    frame = frame.filter((pl.col("site") != site) | (day >= days - known_days))
    return frame.with_columns(pl.when(pl.col("t") < times(days + 1)[-1]).then("y"))


def test_a_new_series_is_forecast_from_its_attributes_and_passes_to_its_own_history():
    truth = sites()
    actual = truth.filter(site="s00")["y"].to_numpy()[160:]
    for known_days, kind in ((0, "cold-start"), (2, "cold-start"), (30, "full")):
        model = rc.Forecaster(**SITES, static="kind").fit(hide(truth, "s00", known_days))
        frame = model.predict().filter(series="s00")
        assert frame["forecast"].to_list() == pytest.approx(actual, abs=4), known_days
        assert (frame["model"][0] == "cold-start") == (kind == "cold-start")
        assert any("s00" in note for note in model.notes) == (kind == "cold-start")


@pytest.mark.slow
def test_a_new_series_band_allows_for_what_moved_all_the_donors_together():
    """The weather marks each day, so trees can learn by heart what all sites did on it."""
    random, days = np.random.default_rng(0), 700
    weather, shared = random.normal(size=(3, days)), random.normal(0, 5, days)
    known = dict(zip("abc", weather, strict=True))
    data = table({f"s{k}": 100 + shared + random.normal(size=days) for k in range(12)}, **known)
    model = rc.Forecaster(time="t", target="y", series="s", known=list(known), horizon=7)
    result = model.backtest(data, start=times(days)[-120], unseen=True, freeze=True)
    assert result.coverage[80] == pytest.approx(0.8, abs=0.07)
    assert result.rmse < 1.05 * (shared[-120:] ** 2 + 1).mean() ** 0.5


def test_a_new_series_may_appear_in_the_future_table_alone():
    truth = sites()
    model = rc.Forecaster(**SITES, static="kind")
    model.fit(hide(truth, "s01", 0).drop_nulls("y"))
    frame = model.predict(hide(truth, "s01", 0).filter(pl.col("y").is_null()).drop("y"))
    actual = truth.filter(site="s01")["y"].to_numpy()[160:]
    assert frame.filter(series="s01")["forecast"].to_list() == pytest.approx(actual, abs=4)


def test_a_young_series_takes_the_others_week_at_its_own_size():
    random, week = np.random.default_rng(0), np.tile([1, 1, 1, 1, 1, 2, 2], 31)
    values = {f"s{n}": 10.0**n * week[:210] * random.normal(1, 0.03, 210) for n in range(7)}
    values["young"] = np.where(np.arange(210) >= 208, 40 * week[:210], np.nan)
    frame = forecast(table(values), 7).filter(series="young")
    assert frame["forecast"].to_list() == pytest.approx(40 * week[210:], rel=0.2)


def test_a_target_that_has_stopped_follows_its_covariates():
    truth = sites()
    stopped = (pl.col("site") == "s00") & (pl.col("t") >= times(91)[-1])
    data = hide(truth, "", 0).with_columns(pl.when(~stopped).then("y"))
    frame = rc.Forecaster(**SITES).fit(data).predict().filter(series="s00")
    actual = truth.filter(site="s00")["y"].to_numpy()[160:]
    assert frame["forecast"].to_list() == pytest.approx(actual, abs=4)


def test_an_unseen_series_whose_covariate_is_shifted_escapes_least_squares_bias(tmp_path):
    model, truth = rc.Forecaster(**SITES, static="kind"), sites(8, shift=3)
    result = model.backtest(truth, start="2021-06-01", unseen=True)
    shift, is_shifted = result.shift, (truth["site"] == "s07").to_numpy()
    inputs = truth.select("x", pl.col("kind") == "town", one=1.0).to_numpy()
    y = truth["y"].to_numpy()
    errors = y - inputs @ np.linalg.lstsq(inputs[~is_shifted], y[~is_shifted])[0]
    assert shift["worst"] < 0.1 * np.mean(errors[is_shifted] ** 2)
    risks = result.forecasts.group_by("series").agg(
        (pl.col("forecast") - pl.col("actual")).pow(2).mean()
    )
    assert shift["worst"] == pytest.approx(risks["forecast"].max())
    assert shift["mean"] == pytest.approx(risks["forecast"].mean())
    rc.write_report({"y": result}, tmp_path / "report.html")
    assert "in the worst series" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("mode", ["unseen", "freeze"])
def test_a_backtest_under_a_shift_never_reads_what_it_hides(mode):
    truth = sites(4)
    hidden = pl.col("site") == "s00" if mode == "unseen" else pl.col("t") >= times(141)[-1]
    wrecked = truth.with_columns(pl.col("y") * pl.when(hidden).then(3).otherwise(1))
    one, other = (
        rc.Forecaster(**SITES)
        .backtest(data, start=times(141)[-1], **{mode: True})
        .forecasts.filter(series="s00")
        for data in (truth, wrecked)
    )
    assert one["forecast"].to_list() == pytest.approx(other["forecast"].to_list())
    assert not one["actual"].equals(other["actual"])


def test_a_named_anchor_moves_an_effect_toward_the_causal_one():
    """The anchor changes from row to row, so no block of time can stand in for it."""
    random = np.random.default_rng(0)
    hidden, push = random.normal(size=(2, 12 * 120))
    x = push + hidden
    y = 2 * x + 3 * hidden + 0.3 * random.normal(size=len(x))
    frame = pl.DataFrame({"t": times(len(x), "2h"), "x": x, "y": y, "push": push})
    ahead = pl.DataFrame({"t": times(len(x) + 2, "2h")[-2:], "x": [1.0, -1.0]})

    def effect(**options):
        model = rc.Forecaster(time="t", target="y", known="x", horizon=2, gamma=100, **options)
        return -model.fit(frame).predict(ahead)["forecast"].diff()[1] / 2

    assert 2 < effect(anchor="push") < effect() - 0.3


@pytest.mark.parametrize("mode", ["unseen", "freeze"])
def test_a_backtest_under_a_shift_waits_for_a_delayed_target(mode):
    truth, start = sites(4), times(161)[-1]
    unpublished = pl.col("t") >= times(158)[-1]
    wrecked = truth.with_columns(pl.col("y") * pl.when(unpublished).then(3).otherwise(1))
    model = rc.Forecaster(**SITES, delays={"y": 3})
    one, other = (model.backtest(data, start=start, **{mode: True}) for data in (truth, wrecked))
    for name in ("forecast", "last_value"):
        assert one.forecasts[name].to_list() == pytest.approx(other.forecasts[name].to_list())
    assert one.by_step["step"].to_list() == [1, 2, 3, 4, 5]
    assert one.shift["mean"] == pytest.approx(one.rmse**2)


def test_a_cold_start_skips_the_days_on_which_nobody_is_open():
    truth = sites(4).filter(pl.col("t").dt.weekday().is_in([1, 3, 5]))
    model = rc.Forecaster(**SITES | {"horizon": 7, "known": ()})
    new = truth.filter(site="s00").tail(1).with_columns(pl.col("t").dt.offset_by("7d"), y=None)
    data = pl.concat([truth.filter(pl.col("site") != "s00"), new], how="vertical_relaxed")
    frozen = model.backtest(truth, start=times(141)[-1], freeze=True).forecasts
    for frame in (model.fit(data).predict().filter(series="s00"), frozen):
        assert set(frame["time"].dt.weekday()) == {1, 3, 5}


def test_a_new_series_among_few_unlike_ones_is_forecast_among_them():
    random = np.random.default_rng(0)
    common = 10 * np.sin(np.arange(121) / 9)
    values = {f"s{n}": (30 + 15 * n + common + random.normal(size=121))[:120] for n in range(4)}
    frame = forecast(table(values | {"new": np.full(121, np.nan)}), 1).filter(series="new")
    assert frame["forecast"][0] == pytest.approx(52.5 + common[-1], abs=3)
    assert frame["median"][0] == pytest.approx(frame["forecast"][0], abs=10)


def test_a_frozen_forecast_does_not_stake_all_on_what_changes_show():
    """A noisy gauge hides most of the effect from day to day, and none from season to season."""
    random, days = np.random.default_rng(0), 420
    cause = 10 * np.sin(np.arange(days) / 30)
    data = table(100 + 2 * cause + random.normal(size=days), x=cause + random.normal(0, 3, days))
    chosen, from_changes = (
        rc.Forecaster(time="t", target="y", series="s", known="x", horizon=2, gamma=gamma).backtest(
            data, start=times(days)[300], freeze=True
        )
        for gamma in (None, 0)
    )
    assert chosen.rmse < 0.8 * from_changes.rmse
