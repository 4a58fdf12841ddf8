import numpy as np
import polars as pl
import pytest

from robustcast.forecasting.data.faults import fault_reach, find_faults
from robustcast.forecasting.log import Fault

HOURS = np.arange(24 * 80)
AT = 24 * 50 + 6


def search(values, rows=24, target=True):
    return find_faults(np.atleast_2d(values).astype(float), "target" if target else "sensor", rows)


def demand(seed=0):
    return np.random.default_rng(seed).poisson(200 + 180 * np.sin(HOURS * np.pi / 12)).astype(float)


def kelvin(seed=0):
    noise = np.random.default_rng(seed).normal(size=len(HOURS))
    return np.round(285 + 6 * np.sin(HOURS * np.pi / 12) + noise, 1)


@pytest.mark.parametrize("target", [True, False])
@pytest.mark.parametrize("make", [demand, kelvin, lambda: np.sin(HOURS**1.1)])
def test_twelve_hours_at_zero_are_marked_from_the_eighth_at_the_latest(make, target):
    values = make()
    values[AT : AT + 12] = 0
    marked = np.flatnonzero(search(values, target=target)).tolist()
    assert AT <= marked[0] <= AT + 7
    assert marked == list(range(marked[0], AT + 12))


@pytest.mark.parametrize("value", [-9999, -999, 0, 999999])
def test_a_sentinel_is_known_at_once_and_again_the_next_time(value):
    values = kelvin()
    values[[AT, AT + 100]] = value
    marks = search(values, target=False)
    assert np.flatnonzero(marks).tolist() == [AT, AT + 100]
    assert marks[0, AT] == Fault.SENTINEL


@pytest.mark.parametrize("factor", [1000, 0.001])
@pytest.mark.parametrize("make", [demand, kelvin])
def test_a_unit_jump_is_flagged_and_then_accepted_as_the_new_level(make, factor):
    values = make()
    values[AT:] *= factor
    marks = search(values)
    assert not marks[0, :AT].any()
    # A few small counts may be honest, so their fall takes five values to prove.
    proven = AT + 4 if (make, factor) == (demand, 0.001) else AT
    assert (marks[0, proven : AT + 24 * 7] == Fault.UNIT_JUMP).all()
    assert not marks[0, AT + 24 * 8 :].any()


def test_a_series_that_stays_at_zero_is_believed_in_the_end():
    values = np.random.default_rng(0).normal(100, 15, 400)
    values[200:] = 0
    marks = search(values, rows=1)
    assert np.flatnonzero(marks).tolist() == list(range(202, 210))


def honest_columns(rng):
    size = len(HOURS)
    spike = np.round(rng.lognormal(3, 0.5, size))
    spike[AT : AT + 6] = [300, 700, 999, 999, 800, 400]
    return {
        "binary": rng.random(size) < 0.1,
        "holiday": HOURS // 24 == 60,
        "coarse": np.round(np.cumsum(rng.normal(0, 0.3, size))),
        "rain": (rng.random(size) < 0.03) * rng.lognormal(0, 2, size),
        "constant": np.full(size, 0.1),
        "steps": np.where(AT > HOURS, 49.0, 99.0),
        "night zeros": np.maximum(np.sin(HOURS * np.pi / 12), 0) * rng.uniform(0.5, 1, size),
        "spike": spike,
        "a dip to nearly zero": np.where(HOURS == AT, 0.02, rng.normal(20, 2, size)),
        "level shift": rng.normal(size=size) + 10 + 80 * (HOURS >= AT),
        "small counts": rng.poisson(1, size),
        "heavy tails": rng.standard_t(3, size),
        "growth": np.exp(HOURS / 100 + rng.normal(0, 0.1, size)),
        "empty": np.full(size, np.nan),
    }


@pytest.mark.parametrize("rows", [1, 24])
@pytest.mark.parametrize("target", [True, False])
def test_honest_columns_are_left_alone(rows, target):
    for seed in range(10):
        columns = honest_columns(np.random.default_rng(seed))
        marks = search(np.array(list(columns.values()), float), rows, target)
        assert [name for name, row in zip(columns, marks, strict=True) if row.any()] == []


def damaged(seed, size):
    rng = np.random.default_rng(seed)
    values = np.round(rng.normal(50, 10, (4, size)), seed % 3)
    for row in values:
        for start in rng.integers(0, size, 12):
            span = slice(start, start + rng.choice([1, 4, 15, 60]))
            row[span] = [0, -9999, np.nan, row[start], row[span] * 1e3, row[span] / 1e3][
                rng.integers(6)
            ]
    return values


@pytest.mark.parametrize("rows", [1, 24])
def test_verdicts_need_neither_the_future_nor_the_distant_past(rows):
    for seed in range(6):
        values = damaged(seed, 2400)
        marks = search(values, rows)
        assert marks.any()
        for end in np.random.default_rng(seed).integers(1, 2400, 15):
            assert (search(values[:, :end], rows) == marks[:, :end]).all()
        for first in range(960, 2400, 48):
            reach = fault_reach(rows)
            window = search(values[:, first - reach : first + 48], rows)
            assert (window[:, reach:] == marks[:, first : first + 48]).all()


@pytest.mark.parametrize("size", range(6))
def test_very_short_series(size):
    assert search(np.ones(size), rows=1).shape == (1, size)


def test_real_faults_are_found_and_a_hurricane_is_not_one(shared):
    metro = pl.read_csv(
        shared / "data/metro_traffic/Metro_Interstate_Traffic_Volume.csv", infer_schema_length=None
    )
    temperature = metro.unique("date_time").sort("date_time")["temp"].to_numpy()
    marks = search(temperature, target=False)
    assert (marks[0, temperature == 0] == Fault.SENTINEL).all()
    assert marks.astype(bool).mean() < 0.001
    assert not search(pl.read_csv(shared / "data/bike/hour.csv")["cnt"].to_numpy()).any()
    assert not search(pl.read_csv(shared / "data/bike/day.csv")["cnt"].to_numpy(), 1).any()
