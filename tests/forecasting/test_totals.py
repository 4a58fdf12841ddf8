"""Totals of series and of calendar periods, and a planner's own numbers."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import robustcast as rc
from simulations import exam, worlds

DAYS = 160
ORIGIN = date(2021, 6, 10)
NAMES = {"time": "t", "target": "y", "series": "s"}


def day(step):
    return ORIGIN + timedelta(days=step)


def panel(values, labels=None, **covariates):
    """From (series, day) values whose day `DAYS` is the origin. A NaN before it has no row."""
    count, length = values.shape
    frame = pl.DataFrame(
        {
            "s": np.repeat([f"s{n}" for n in range(count)], length),
            "g": np.repeat(list(labels or "A" * count), length),
            "t": [day(n - DAYS) for n in range(length)] * count,
            "y": values.ravel(),
            **{name: each.ravel() for name, each in covariates.items()},
        }
    ).filter(pl.col("y").is_not_nan())
    return frame.with_columns(pl.when(pl.col("t") < ORIGIN).then("y"))


def sums(frame, column="forecast"):
    return dict(frame.group_by("series").agg(pl.sum(column)).rows())


def promoted(sizes, horizon):
    """Each item is lifted by half on its own promotions, none of which lies ahead."""
    random, shape = np.random.default_rng(0), (len(sizes), DAYS + horizon)
    on = 1.0 * (random.random(shape) < 0.2) * (np.arange(shape[1]) < DAYS)
    return panel(np.array(sizes)[:, None] * (1 + on / 2) * random.normal(1, 0.02, shape), on=on)


@pytest.mark.parametrize("way", ["late", "excluded"])
def test_a_member_that_is_behind_takes_nothing_from_the_others(way):
    values = np.random.default_rng(0).normal(92, 3, (4, DAYS))
    values[3, -14:] = np.nan if way == "late" else 5
    exclude = [{"name": "audit", "start": str(day(-14)), "end": str(day(-1)), "series": ["s3"]}]
    model = rc.Forecaster(**NAMES, hierarchy="g", horizon=1, exclude=exclude * (way != "late"))
    made = sums(model.fit(panel(values, "AABB")).predict())
    right = {f"s{n}": 92 for n in range(4)} | {"A / total": 184, "B / total": 184, "total": 368}
    assert made == pytest.approx(right, rel=0.03)


def test_an_item_and_its_successor_are_not_both_counted():
    values = np.random.default_rng(0).normal([[100], [100], [50]], 3, (3, DAYS))
    values[0, -4:] = values[1, :-4] = np.nan
    model = rc.Forecaster(**NAMES, hierarchy="g", horizon=1).fit(panel(values))
    right = {"s0": 0, "s1": 100, "s2": 50, "A / total": 150, "total": 150}
    assert sums(model.predict()) == pytest.approx(right, rel=0.06)
    assert any("replaced" in note and "s0" in note for note in model.notes)


def test_a_promotion_moves_its_own_item_and_the_total_with_it():
    model = rc.Forecaster(**NAMES, known="on", hierarchy="g", horizon=1)
    plans = {name: pl.DataFrame({"s": name, "t": ORIGIN, "on": 1.0}) for name in ("s0", "s1")}
    made = model.fit(promoted([1000, 10, 10], 1)).predict(scenarios=plans)
    usual = sums(made.filter(scenario="baseline"))
    for name, lift in (("s0", 500), ("s1", 5)):
        moves = {n: v - usual[n] for n, v in sums(made.filter(scenario=name)).items()}
        assert moves.pop(name) == pytest.approx(moves["total"]) == pytest.approx(lift, rel=0.05)
        assert not any(move for other, move in moves.items() if "total" not in other)


def test_a_total_of_unlike_promoted_items_is_as_good_as_their_sum():
    data = promoted(np.sort(np.random.default_rng(1).lognormal(3, 1.5, 40))[::-1], 0)
    grouped, plain = (
        rc.Forecaster(**NAMES, known="on", hierarchy=labels, horizon=7)
        .backtest(data, start=day(-56))
        .forecasts
        for labels in ("g", None)
    )
    error, covered = (
        pl.col("forecast") - pl.col("actual"),
        pl.col("actual").is_between("lo_80", "hi_80"),
    )
    alone = plain.group_by("time").agg(error.sum().abs())["forecast"].mean()
    assert grouped.filter(series="total").select(error.abs().mean()).item() <= 1.02 * alone
    assert 0.68 < grouped.filter(series="s0").select(covered.mean()).item() < 0.95


@pytest.mark.parametrize("kind", ["unlike", "groups", "late", "new", "replaced"])
def test_asking_for_totals_harms_no_level_of_a_small_panel(kind):
    assert exam.harm(worlds.draw(0, panel=kind, pace="months")).max() < 1.02


def test_a_total_earns_weight_where_it_shows_what_its_members_noise_hides():
    random = np.random.default_rng(0)
    rates = 2 * np.exp(np.cumsum(random.normal(0, 0.08, DAYS)))
    data = panel(1.0 * random.poisson(rates, (100, DAYS)))
    errors = []
    for labels in ("g", None):
        rows = rc.Forecaster(**NAMES, hierarchy=labels, horizon=1).backtest(data, start=day(-50))
        rows = rows.forecasts.filter(pl.col("series").str.starts_with("s"))
        days = rows.group_by("time").agg(error=(pl.col("forecast") - pl.col("actual")).sum())
        errors.append(days["error"].abs().mean())
    assert errors[0] < 0.9 * errors[1]


def test_groups_cross_a_hierarchy_and_running_totals_add_up_in_both():
    data = panel(np.random.default_rng(0).normal(100, 5, (4, DAYS)), "AABB")
    data = data.with_columns(h=pl.col("s").is_in(["s0", "s2"]).cast(pl.Int8))
    model = rc.Forecaster(**NAMES, hierarchy="g", groups="h", horizon=3, cumulative=True)
    each = sums(model.fit(data).predict().filter(step=3))
    assert each["A / total"] == pytest.approx(each["s0"] + each["s1"])
    assert each["h=1 / total"] == pytest.approx(each["s0"] + each["s2"])
    assert each["total"] == pytest.approx(each["h=0 / total"] + each["h=1 / total"])
    assert each["total"] == pytest.approx(1200, rel=0.02)


@pytest.fixture(scope="module")
def stores():
    """Forty-five that err together, crossed by two labels."""
    random = np.random.default_rng(0)
    values = 1000 + 50 * random.normal(size=DAYS) + 30 * random.normal(size=(45, DAYS))
    data = panel(values, "ABC" * 15).with_columns(h=pl.col("s").str.len_chars())
    return rc.Forecaster(**NAMES, groups=["g", "h"], horizon=7).fit(data)


def test_crossed_groups_each_add_up_to_the_total(stores):
    made = stores.predict()
    assert {*made["level"]} == {"series", "g", "h", "total"}
    by_level = made.group_by("level").agg(pl.sum("forecast"))["forecast"]
    assert by_level.to_list() == pytest.approx([by_level[0]] * 4, rel=1e-9)
    each = sums(made)
    assert each["h=2 / total"] == pytest.approx(sum(each[f"s{n}"] for n in range(10)))
    assert each["g=B / total"] == pytest.approx(sum(each[f"s{n}"] for n in range(1, 45, 3)))


def test_members_paths_add_up_to_the_spread_of_their_total(stores):
    made = stores.distribution()
    paths, top = made.sample(1000), made.series.index("total")
    added = paths[..., :45].sum(axis=2)
    assert added == pytest.approx(paths[..., top])
    assert added.std(axis=0).mean() == pytest.approx(np.hypot(45 * 50, 45**0.5 * 30), rel=0.2)
    for each, values in ((made, added), (made.cumulative(), added.cumsum(axis=1))):
        assert values.std(axis=0).mean() == pytest.approx(each.spread[:, top].mean(), rel=0.1)
    assert paths[..., 0].std(axis=0).mean() == pytest.approx(made.spread[:, 0].mean(), rel=0.1)


@pytest.mark.parametrize("limit", [100, 1e8])
def test_a_total_keeps_within_its_members_bounds(limit):
    values = limit * np.random.default_rng(0).normal(0.99, 0.03, (3, DAYS)).clip(0, 1)
    model = rc.Forecaster(**NAMES, hierarchy="g", horizon=3, bounds=(0, limit)).fit(panel(values))
    total = model.distribution().of("total")
    assert 2.95 * limit < total.quantile(0.9999).min() <= total.quantile(0.9999).max() <= 3 * limit


@pytest.fixture(scope="module")
def shops():
    return panel(np.random.default_rng(0).normal([[100], [300], [50]], 5, (3, DAYS)), "AAB")


@pytest.fixture(scope="module")
def fitted(shops):
    return rc.Forecaster(**NAMES, hierarchy="g", horizon=60).fit(shops)


def test_a_month_holds_its_actuals_so_far_and_one_that_is_cut_is_left_out(shops, fitted):
    model = rc.Forecaster(**NAMES, hierarchy="g", horizon=60, totals="month").fit(shops)
    june, july = model.predict().filter(series="total").to_dicts()
    days = fitted.predict().filter(series="total")["forecast"]
    so_far = shops.filter(pl.col("t") >= date(2021, 6, 1))["y"].sum()
    assert (june["time"].day, june["time"].month, july["time"].month) == (1, 6, 7)
    assert (june["actual_so_far"], july["actual_so_far"]) == (pytest.approx(so_far), 0)
    assert june["forecast"] == pytest.approx(so_far + days[:21].sum())
    assert july["forecast"] == pytest.approx(days[21:52].sum())
    assert july["lo_95"] < 31 * 450 < july["hi_95"] < 31 * 460
    assert any("2021-08-01 is left out" in note and "83" in note for note in model.notes)
    with pytest.raises(rc.InputError, match="No year is complete"):
        model.set_params(totals="year").fit(shops).predict()


def test_a_backtest_scores_whole_weeks_with_honest_bands():
    data = panel(np.random.default_rng(0).normal(100, 5, (30, DAYS)))
    model = rc.Forecaster(**NAMES, horizon=10, totals="week")
    rows = model.backtest(data, start=day(-60), step=5).forecasts.drop_nulls("actual")
    weeks = data.group_by(series="s", time=pl.col("t").dt.truncate("1w")).agg(pl.sum("y"))
    rows = rows.cast({"time": pl.Date}).join(weeks, ["series", "time"], "left")
    assert rows["actual"].to_list() == pytest.approx(rows["y"].to_list())
    assert 0.74 < rows.select(pl.col("y").is_between("lo_80", "hi_80").mean()).item() < 0.86


def test_an_override_of_a_total_is_shared_among_members_that_have_none(fitted):
    rows = pl.DataFrame({"s": ["total", "s2"], "t": day(1), "y": [210.0, 10.0]})
    usual, made = fitted.predict(), fitted.predict(override=rows)
    before, after = sums(usual.filter(step=2)), sums(made.filter(step=2))
    assert (after["total"], after["s2"], after["A / total"]) == pytest.approx((210, 10, 200))
    assert after["s0"] / after["s1"] == pytest.approx(before["s0"] / before["s1"])
    assert sums(made.filter(step=2), "model_forecast") == pytest.approx(before)
    assert_frame_equal(
        made.drop("model_forecast").filter(pl.col("step") != 2), usual.filter(pl.col("step") != 2)
    )


def test_an_override_holds_through_updates_and_saving_and_is_never_learnt(shops, fitted, tmp_path):
    rows = pl.DataFrame({"s": "s1", "t": day(-3), "until": day(1), "scale": 0.5})
    model = rc.Forecaster(**NAMES, hierarchy="g", horizon=60, override=rows)
    model.fit(shops.filter(pl.col("t") < day(-10))).update(shops).save(tmp_path / "model")
    made = rc.Forecaster.load(tmp_path / "model").predict().filter(series="s1")["forecast"]
    usual = fitted.predict().filter(series="s1")["forecast"].to_numpy()
    assert made.to_list() == pytest.approx([*usual[:2] / 2, *usual[2:]])
    drawn = model.plot("s1", history=0).axes[0].lines[0].get_ydata()
    assert drawn == pytest.approx(made.to_numpy())


def test_a_closure_that_a_member_s_override_defies_gets_a_note(fitted):
    rows = pl.DataFrame({"s": ["total", "s2"], "t": day(1), "scale": [0, 1.2]}, strict=False)
    fitted.predict(override=rows[:1])
    assert not fitted.notes
    fitted.predict(override=rows)
    assert fitted.notes == ("total: its members' overrides or bounds keep it from its own.",)


@pytest.mark.parametrize("scale", [0.1, 0.4, 5])
def test_the_paths_and_sums_of_scaled_counts_keep_their_mean_and_a_count_s_spread(scale):
    data = panel(1.0 * np.random.default_rng(0).poisson([[0.3], [1], [3]], (3, DAYS)))
    rows = pl.DataFrame({"t": [day(0)], "until": day(19), "scale": scale})
    made = rc.Forecaster(**NAMES, horizon=20, override=rows).fit(data).distribution()
    sums, running = made.sample(2000).sum(axis=1), made.cumulative()
    assert sums.mean(axis=0) == pytest.approx(running.mean[-1], rel=0.07)
    assert (running.spread[-1] > 0.6 * np.sqrt(running.mean[-1])).all()


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("s9,2021-06-11,5,", "no series 's9'"),
        ("s0,2021-06-09,5,", "is past"),
        ("s0,2021-06-11,5,2", "either a value or a scale"),
        ("s0,2021-06-11,,-1", "out of bounds"),
    ],
)
def test_a_wrong_override_is_refused_with_its_row(fitted, tmp_path, row, words):
    (file := tmp_path / "own.csv").write_text(f"s,t,y,scale\ns1,2021-06-12,7,\n{row}\n")
    with pytest.raises(rc.InputError, match=f"line 3.*{words}"):
        fitted.predict(override=file)


@pytest.mark.parametrize("way", ["flagged", "blank"])
def test_days_out_of_stock_do_not_pass_for_low_demand(way):
    random = np.random.default_rng(0)
    empty = np.repeat(random.random((4, DAYS // 5 + 1)) < 0.1, 5, axis=1)
    empty[0, -10:], empty[:, DAYS:] = True, False
    data = panel(random.poisson(20, empty.shape) * (1.0 - empty), empty=1.0 * empty)
    if way == "blank":
        data = data.with_columns(pl.when(pl.col("empty") == 0).then("y"))
    model = rc.Forecaster(**NAMES, known=["empty"] * (way == "flagged"), hierarchy="g", horizon=5)
    made = sums(model.fit(data).predict())
    assert (made["s0"], made["total"]) == pytest.approx((5 * 20, 5 * 80), rel=0.1)


@pytest.mark.parametrize(("when", "hours"), [("2024-01-16", 24), ("2024-01-16 00:00", 1)])
def test_an_override_of_a_bare_date_is_for_its_whole_day(when, hours):
    start = datetime(2024, 1, 1)
    hourly = pl.datetime_range(start, start + timedelta(hours=335), "1h", eager=True)
    data = pl.DataFrame({"t": hourly, "y": np.random.default_rng(0).poisson(100, 336)})
    model = rc.Forecaster(time="t", target="y", horizon=48).fit(data)
    made = model.predict(override=pl.DataFrame({"t": [when], "scale": [0.0]}))
    assert (made["forecast"] == 0).sum() == hours


@pytest.mark.parametrize("first", [1, 5])
def test_a_month_that_began_before_the_history_says_so(first):
    days = pl.date_range(datetime(2024, 1, first), datetime(2024, 1, 25), eager=True)
    model = rc.Forecaster(time="t", target="y", horizon=6, totals="month")
    model.fit(pl.DataFrame({"t": days, "y": 5.0})).predict()
    assert any("history begins within" in note for note in model.notes) == (first > 1)
