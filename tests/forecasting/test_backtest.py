import json
from collections import defaultdict
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import robustcast as rc
from rigs.shops import COLUMNS, HORIZON, day, export, sales
from robustcast.forecasting.evaluation.anchoring import anchoring_verdict
from robustcast.monitoring.history import backtest_with_alerts

SALES = sales(days=100)


def hourly(days=40, seed=0):
    """Two cities with gaps, whose target follows the temperature."""
    random = np.random.default_rng(seed)
    hour = np.tile(np.arange(24 * days), 2)
    heat, wind = random.normal(size=(2, len(hour)))
    frame = {
        "at": [day(0) + timedelta(hours=int(each)) for each in hour],
        "city": np.repeat(["north", "south"], 24 * days),
        "load": 50 + 10 * np.sin(hour * np.pi / 12) + 3 * heat + random.normal(size=len(hour)),
        "heat": heat,
        "wind": wind,
    }
    return pl.DataFrame(frame).filter(random.random(len(hour)) > 0.05)


def by_hour(**options):
    columns = {"time": "at", "target": "load", "series": "city", "known": "heat", "past": "wind"}
    return rc.Forecaster(**columns | {"horizon": 24} | options)


def by_day(**options):
    return rc.Forecaster(**COLUMNS | {"horizon": HORIZON} | options)


def issued(result, until):
    return result.forecasts.filter(pl.col("origin") <= until).drop("actual")


def assert_same(one, other):
    assert one.height
    assert_frame_equal(one, other, rel_tol=1e-7, abs_tol=1e-7)


@pytest.fixture(scope="module")
def result():
    return by_hour(horizon=30, gamma=10).backtest(hourly(), start="2024-01-25 07:00", step=17)


def test_the_figures_match_a_slow_computation(result):
    actuals = {(row["city"], row["at"]): row["load"] for row in hourly().to_dicts()}
    rows = [row for row in result.forecasts.to_dicts() if (row["series"], row["time"]) in actuals]
    assert len(rows) == result.forecasts["actual"].count()
    for row in rows:
        earlier = [row["time"] - timedelta(weeks=weeks) for weeks in range(1, 6)]
        assert row["actual"] == actuals[row["series"], row["time"]]
        assert row["seasonal_naive"] == next(
            actuals[key] for time in earlier if (key := (row["series"], time)) in actuals
        )
        earlier = [row["origin"] - timedelta(hours=hours) for hours in range(1, 9)]
        assert row["last_value"] == next(
            actuals[key] for time in earlier if (key := (row["series"], time)) in actuals
        )
    plain = by_hour(horizon=30, gamma=1).backtest(hourly(), start="2024-01-25 07:00", step=17)
    assert result.forecasts["unanchored"].to_list() == pytest.approx(plain.forecasts["forecast"])
    own = {"forecast": result, "unanchored": plain}
    for name, accuracy in {"forecast": result, **result.baselines}.items():
        days = defaultdict(list)
        for row in rows:
            days[row["series"], row["time"].date()].append(row["actual"] - row[name])
        errors = np.concatenate(list(days.values()))
        medians = np.array([row[name] for row in rows])
        if name in own:
            medians = own[name].forecasts.drop_nulls("actual")["median"].to_numpy()
        assert accuracy.mae == pytest.approx(np.abs([r["actual"] for r in rows] - medians).mean())
        assert accuracy.rmse == pytest.approx(np.sqrt((errors**2).mean()))
        risks = [np.mean(np.square(errors)) for errors in days.values()]
        assert accuracy.block_risk[0.95] == pytest.approx(np.quantile(risks, 0.95))
    inside = [row["lo_80"] <= row["actual"] <= row["hi_80"] for row in rows]
    assert result.coverage[80] == pytest.approx(np.mean(inside))
    for figures in (result.by_step, result.by_series):
        assert np.average(figures["mae"], weights=figures["rows"]) == pytest.approx(result.mae)
    assert result.by_step["step"].to_list() == list(range(1, 31))
    assert result.mae < 0.5 * result.baselines["seasonal_naive"].mae


def test_origins_follow_the_start_by_the_step(result):
    origins = result.forecasts["origin"].unique().sort()
    assert origins[0] == datetime(2024, 1, 25, 7)
    assert set(origins.diff().drop_nulls()) == {timedelta(hours=17)}
    assert result.forecasts["time"].max() == hourly()["at"].max()


def test_it_says_when_recorded_covariates_flatter_it(result):
    assert any("heat" in note and "flatter" in note for note in result.notes)
    assert not any("flatter" in n for n in by_day(known=()).backtest(SALES, start=day(90)).notes)


def test_seasonal_naive_never_reads_past_the_origin():
    rows = by_day(horizon=10).backtest(SALES, start=day(90)).forecasts.filter(series="000")
    week = SALES["sold"][83:90].to_list()
    assert rows["seasonal_naive"].to_list() == week + week[:3]


def test_it_forecasts_what_a_fit_at_that_time_would_have():
    tested = by_day().backtest(SALES, start=day(70), step=11).forecasts
    live = by_day().fit(export(SALES, 81)).predict()
    assert_same(tested.filter(origin=day(81)).select(live.columns), live)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow(keep=2)
def test_wrecking_the_data_after_a_cutoff_changes_nothing_forecast_before_it(seed):
    random = np.random.default_rng(seed)
    if seed % 2:
        frame, make, tick, first = hourly(24, seed), by_hour, timedelta(hours=1), 24 * 12
    else:
        frame, make, tick, first = sales(120, 2, seed), by_day, timedelta(days=1), 30
    time, series, target, known, past = frame.columns
    horizon, step = random.integers(1, 12, 2).tolist()
    delay = seed // 2
    model = make(horizon=horizon, delays={target: delay})
    start = day(0) + first * tick
    cutoff = start + step * int(random.integers(2, 6)) * tick

    def wrecked(name, since):
        noise = pl.Series(random.standard_cauchy(frame.height) * 1e4)
        return pl.when(pl.col(time) >= since).then(noise).otherwise(name).alias(name)

    ruin = frame.with_columns(
        wrecked(target, cutoff - delay * tick),
        wrecked(past, cutoff),
        wrecked(known, cutoff + horizon * tick),
    )
    newcomer = ruin.filter(pl.col(time) >= cutoff, pl.col(series) == ruin[series][0])
    ruin = pl.concat([ruin, newcomer.with_columns(pl.lit("0").alias(series))])
    clean, ruined = (model.backtest(data, start=start, step=step) for data in (frame, ruin))
    assert_same(issued(ruined, cutoff), issued(clean, cutoff))
    assert ruined.mae > 100 * clean.mae


def test_a_delayed_target_is_forecast_from_further_back():
    rows = by_day(delays={"sold": 2}).backtest(SALES, start=day(90)).forecasts.head(3)
    assert rows.select("origin", "time", "step").rows() == [
        (day(90), day(90 + ahead), 1 + ahead) for ahead in range(3)
    ]
    assert set(rows["last_value"]) == {SALES["sold"][87]}


def test_vintages_that_change_nothing_give_the_plain_backtest():
    dated = SALES.with_columns(out=pl.col("day") + timedelta(days=1))
    plain = by_day(known=()).backtest(SALES, start=day(88))
    revised = by_day(known=(), known_at="out").backtest(dated, start=day(88))
    assert_same(revised.forecasts, plain.forecasts)


def test_covariates_with_vintages_are_not_said_to_flatter():
    plans = SALES.drop(COLUMNS["target"]).with_columns(out=day(0))
    dated = pl.concat([SALES.drop(COLUMNS["known"]), plans], how="diagonal")
    notes = by_day(known_at="out").backtest(dated, start=day(95)).notes
    assert any("published by then" in note for note in notes)
    assert not any("flatter" in note for note in notes)


def test_each_origin_sees_only_the_gdp_vintage_of_its_day(shared):
    path = shared / "data/fred/api/fred_observations_GDP_all_vintages.json"
    vintages = pl.DataFrame(json.loads(path.read_text())["observations"]).select(
        pl.col("date").str.to_datetime(),
        published=pl.col("realtime_start").str.to_datetime(),
        gdp=pl.col("value").cast(pl.Float64, strict=False),
    )
    vintages = vintages.drop_nulls().filter(pl.col("date").dt.year().is_between(2000, 2014))
    model = rc.Forecaster(time="date", target="gdp", known_at="published", horizon=2)
    result = model.backtest(vintages, start="2012 Q3")

    def known(when):
        rows = vintages.filter(pl.col("published") <= when).sort("date", "published")
        return rows.unique("date", keep="last", maintain_order=True).drop("published")

    latest = dict(known(datetime(2100, 1, 1)).rows())
    assert result.forecasts["actual"].to_list() == [latest[t] for t in result.forecasts["time"]]
    assert any("up to 1 period before" in note for note in result.notes)
    # The comprehensive revision of July 2013 raised all history by about 3%.
    for origin in (datetime(2013, 7, 1), datetime(2014, 1, 1)):
        rows, then = result.forecasts.filter(origin=origin), known(origin)
        assert origin - then["date"][-1] > timedelta(days=170)
        assert rows["last_value"][0] == then["gdp"][-1] != latest[then["date"][-1]]
        live = rc.Forecaster(time="date", target="gdp", horizon=3).fit(then).predict().tail(2)
        assert_same(*(frame.select("time", "forecast", "hi_95") for frame in (rows, live)))


def test_excluded_days_are_not_scored():
    strike = [{"name": "strike", "start": "2024-04-03", "series": ["001"]}]
    rows = by_day(exclude=strike).backtest(SALES, start=day(90)).forecasts
    assert rows.filter(pl.col("actual").is_null()).select("series", "time").rows() == [
        ("001", datetime(2024, 4, 3))
    ]


def test_constant_data_has_no_error_and_no_verdict_to_claim():
    result = by_day().backtest(SALES.with_columns(sold=0), start=day(60))
    assert result.mae == 0
    assert "would have done as well" in result.verdict and "nchoring" not in result.verdict


def verdict(random, ours, theirs):
    """Of errors with these spreads, which last for days and are shared by series."""
    volatility = np.tile(np.repeat(random.lognormal(0, 0.3, 50), 4), 2)
    errors = random.normal(size=(2, 400)) * volatility * [[ours], [theirs]]
    risks = {"forecast": errors[0] ** 2, "unanchored": errors[1] ** 2}
    blocks = pl.DataFrame({"block": np.tile(np.arange(200), 2), **risks})
    return anchoring_verdict(blocks, rc.ModelSettings(), 1)


def test_the_verdict_tells_a_gain_from_chance():
    random = np.random.default_rng(0)
    assert verdict(random, 1, 1.5).startswith("Anchoring helped")
    assert verdict(random, 1.5, 1).startswith("Anchoring hurt")
    claims = [verdict(random, 1, 1).split(".")[0] for _ in range(60)]
    assert claims.count("Anchoring helped") + claims.count("Anchoring hurt") <= 6


@pytest.mark.slow
def test_alerts_are_those_from_the_start_on():
    steeper = pl.col("load") + 6 * pl.col("heat") * (pl.col("at") >= day(100))
    model, frame = by_hour(), hourly(120).with_columns(steeper)
    alerts = backtest_with_alerts(model, frame, start=day(90)).alerts
    (page,) = (alert for alert in alerts if alert["pages"])
    assert (page["kind"], page["variables"][0]) == ("invariance_rejected", "heat")
    assert day(100) <= datetime.fromisoformat(page["opened"]) <= day(110)
    later = backtest_with_alerts(model, frame, start=day(115)).alerts
    assert page["key"] not in [alert["key"] for alert in later]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": day(0)}, "nothing to learn from"),
        ({"start": day(100)}, "nothing to test on"),
        ({"start": "soon"}, "soon"),
        ({"start": day(50), "step": 0}, "step is 0"),
    ],
)
def test_a_test_period_that_cannot_be_is_refused(options, message):
    with pytest.raises(rc.InputError, match=message):
        by_day().backtest(SALES, **options)


def test_gamma_1_is_shown_only_where_it_differs(result, tmp_path):
    plain = by_day(gamma=1).backtest(SALES, start=day(90))
    for each, differs in ((plain, False), (result, True)):
        rc.write_report({"sold": each}, tmp_path / "page.html")
        assert ("at gamma = 1<" in (tmp_path / "page.html").read_text()) == differs


def test_an_origin_with_nothing_to_score_is_not_said_to_lack_history():
    notes = by_day(gap=2).backtest(SALES, start=day(90), step=1).notes
    assert not any("no recent history" in note for note in notes)


def test_a_split_that_is_named_like_a_figure_is_refused():
    result = by_day(keep="bias").backtest(SALES.with_columns(bias=1), start=day(90))
    with pytest.raises(rc.InputError, match="its own 'bias'"):
        result.scorecard("bias")
