"""Scenarios, the split of a change, and models for a few series."""

from dataclasses import replace
from datetime import timedelta
from functools import cache

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from robustcast import Forecaster, InputError
from robustcast.forecasting.planning.movement import PARTS, Issued, split_change
from robustcast.forecasting.planning.narrowing import narrowed
from robustcast.forecasting.planning.scenarios import Change, forecast_scenarios
from robustcast.tables.table import SERIES, TARGET, TIME
from tests.forecasting.streams import START, learnt, table, times

DAYS, HORIZON = 150, 5
ORIGIN = START + timedelta(DAYS)


def shops():
    """A unit of price costs six sales."""
    random, days = np.random.default_rng(0), times(DAYS + HORIZON)
    frames = []
    for shop, region in (("a", "north"), ("b", "north"), ("c", "south")):
        price = random.normal(10, 1, len(days))
        sold = 200 - 6 * price + random.normal(0, 1, len(days))
        values = {"shop": shop, "region": region, "price": price, "sold": sold}
        frames.append(pl.DataFrame({"day": days, **values}))
    return pl.concat(frames).with_columns(pl.when(pl.col("day") < ORIGIN).then("sold"))


@cache
def fitted(**settings):
    roles = {"time": "day", "target": "sold", "series": "shop", "known": "price"}
    return Forecaster(**roles, horizon=HORIZON, **settings).fit(shops())


def plan(**only):
    return shops().filter(pl.col("day") >= ORIGIN, **only).select("day", "shop", "price")


def effects(frame, scenario):
    means = frame.group_by("series", "scenario").agg(pl.mean("forecast"))
    means = means.pivot("scenario", index="series")
    return dict(means.select("series", pl.col(scenario) - pl.col("baseline")).rows())


def test_each_scenario_is_the_forecast_from_its_plan():
    dearer = plan(shop="b").with_columns(pl.col("price") + 1)
    everywhere = pl.DataFrame({"day": [ORIGIN], "price": [9.0]})
    frame = fitted().predict(scenarios={"dearer": dearer, "sale": everywhere})
    for name, future in (("baseline", None), ("dearer", dearer), ("sale", everywhere)):
        assert_frame_equal(frame.filter(scenario=name).drop("scenario"), fitted().predict(future))
    assert effects(frame, "dearer") == {"a": 0, "b": pytest.approx(-6, rel=0.15), "c": 0}


def test_a_total_stands_for_its_members_unless_they_are_named():
    rows = pl.DataFrame({"day": ORIGIN, "shop": ["north / total", "b"], "price": [12.0, 8.0]})
    spelt_out = rows.with_columns(shop=pl.Series(["a", "b"]))
    frame = fitted(hierarchy="region").predict(scenarios={"one": rows, "other": spelt_out})
    one, other = (frame.filter(scenario=name).drop("scenario") for name in ("one", "other"))
    assert_frame_equal(one, other)
    assert one.filter(level="total")["forecast"].sum() == pytest.approx(
        one.filter(level="series")["forecast"].sum()
    )


@pytest.mark.parametrize(
    ("how", "value", "price"),
    [
        ("set", "9", pl.lit(9.0)),
        ("add", -1, pl.col("price") - 1),
        ("percent", 10, pl.col("price") * 1.1),
    ],
)
def test_a_change_is_the_table_that_spells_it_out(how, value, price):
    span = ORIGIN + timedelta(1), ORIGIN + timedelta(2)
    rows = plan(shop="c").filter(pl.col("day").is_between(*span)).with_columns(price=price)
    frame = fitted().predict(scenarios={"x": Change("price", how, value, ("c",), *span)})
    assert_frame_equal(frame.filter(scenario="x").drop("scenario"), fitted().predict(rows))


@pytest.mark.parametrize(
    ("name", "scenario", "cause"),
    [
        ("Baseline", plan(), "a name of its own"),
        ("x", plan().with_columns(prize=1), "'prize'"),
        ("x", plan().with_columns(pl.col("shop").replace("c", "d")), "series 'd'"),
        ("x", plan().with_columns(pl.col("day") + timedelta(HORIZON)), "changes nothing"),
        ("x", Change("rain", "set", 1), "no known covariate"),
        ("x", Change("price", "add", "nan"), "holds numbers"),
        ("x", Change("price", "add", 1, until=START), "no forecast"),
    ],
)
def test_a_scenario_that_would_mislead_is_refused(name, scenario, cause):
    with pytest.raises(InputError, match=cause):
        fitted().predict(scenarios={name: scenario})


def test_a_scenario_for_all_does_not_revive_a_retired_series():
    data = fitted().read(
        shops().filter((pl.col("shop") != "c") | (pl.col("day") < START + timedelta(60)))
    )
    made = forecast_scenarios(
        learnt(data, HORIZON).model(), data, {"x": plan(shop="a").drop("shop")}
    )
    assert made.plans["x"][SERIES].unique().sort().to_list() == ["a", "b"]


def issued(model, data, origin):
    means = model.forecast(data, origin).frame.select("series", "time", mean="forecast")
    return Issued(model, data, origin, means)


@pytest.mark.parametrize("causes", [*([part] for part in list(PARTS)[:4]), list(PARTS)[:4]])
def test_each_cause_gets_its_own_part_and_the_parts_add_up(causes):
    whole = fitted().read(shops())
    origin = whole.grid.period_of(ORIGIN) - 2
    day = lambda ahead: pl.col(TIME) == whole.grid.time(origin + ahead)  # noqa: E731
    early = whole.frame.with_columns(pl.when(pl.col(TIME) < whole.grid.time(origin)).then(TARGET))
    before = issued(learnt(data := replace(whole, frame=early), HORIZON).model(), data, origin)
    frame = whole.frame if "new_observations" in causes else early
    frame = frame.with_columns(
        pl.col(TARGET) + 5 * day(-1) * ("revisions" in causes),
        pl.col("price") + 1 * day(3) * ("covariates" in causes),
    )
    model = learnt(whole, HORIZON, gamma=30).model() if "refit" in causes else before.model
    after = issued(model, replace(whole, frame=frame), origin + 2 * ("new_observations" in causes))
    moved = split_change(before, after).frame
    assert {part for part in PARTS if moved[part].abs().sum()} == set(causes)
    assert moved.select(pl.sum_horizontal("before", *PARTS)).to_series().to_list() == pytest.approx(
        moved.join(after.means, ["series", "time"], maintain_order="left")["mean"].to_list()
    )
    if "covariates" in causes:
        repriced = moved.filter(time=whole.grid.time(origin + 3))
        assert repriced["covariates"].mean() == pytest.approx(-6, rel=0.15)


def test_what_cannot_be_made_again_is_blamed_on_no_cause():
    data = fitted().read(shops())
    after = issued(learnt(data, HORIZON).model(), data, data.grid.period_of(ORIGIN))
    before = replace(after, means=after.means.with_columns(pl.col("mean") - 1))
    moved = split_change(before, after).frame.select(list(PARTS)).mean()
    assert moved.row(0) == pytest.approx((0, 0, 0, 0, 1))


def test_a_narrowed_model_forecasts_as_the_whole_one():
    random, count = np.random.default_rng(1), 3 * 365 - 12
    price = random.normal(10, 1, count + HORIZON)
    christmas = (times(len(price)).dt.strftime("%m%d") == "1225").to_numpy()
    values = {}
    for k in range(5):
        smooth = (100 - 3 * price) * (1 + 2 * christmas * (k % 2)) + random.normal(
            0, 1 + k, len(price)
        )
        sparse = random.poisson(0.2 * (1 + k), len(price)) * (1 + k)
        values |= {f"smooth {k}": smooth, f"sparse {k}": sparse, f"signed {k}": smooth - 75}
    ahead = np.r_[np.zeros(count), np.full(HORIZON, np.nan)]
    data = table({name: series + ahead for name, series in values.items()}, price=price)
    model = learnt(data, HORIZON).model()
    assert len(model.cohorts) == 3
    assert any((e.series >= 0).any() for c in model.cohorts for e in c.stable.occasions.levels)
    few = narrowed(model, ["signed 4", "sparse 3"])
    names = sorted(few.series)
    assert names == [f"{kind} {k}" for kind in ("signed", "sparse") for k in range(5)]
    some = replace(data, frame=data.frame.filter(pl.col(SERIES).is_in(names)))
    for made in (
        lambda m, d: m.forecast(d).frame,
        lambda m, d: m.make_up(d).shares,
        lambda m, d: m.make_up(d).weights.sort("series", "candidate"),
    ):
        assert_frame_equal(made(few, some), made(model, data).filter(pl.col("series").is_in(names)))
