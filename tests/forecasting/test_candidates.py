"""Every candidate keeps one contract, and the forecaster chooses well among its options."""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import Ridge

import robustcast as rc
from robustcast._utils.packing import pack, unpack
from robustcast.forecasting.candidates.base import proposal_of
from robustcast.forecasting.combine.weights import Weights
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.learner import Learner
from robustcast.tables.table import TARGET
from robustcast.tables.tidy import tidy
from tests.forecasting.streams import autoregressive, hindcasts, learnt, rmse, table, times

BLOCKS, CUT = 20, 7


@cache
def trained(every, sparse):
    """A cohort with some blocks still to learn, and its data."""
    random, (count, season) = np.random.default_rng(0), {"1d": (320, 7), "1h": (2760, 24)}[every]
    x = autoregressive(random, count, 0.7)
    rate = 30 + 8 * np.sin(np.arange(count) * 2 * np.pi / season) + 2 * x
    frames = [
        pl.DataFrame({"t": times(count, every), "s": name, "x": x, "other": rate}).with_columns(
            y=random.poisson(rate / 40 if sparse else rate).astype(float)
        )
        for name in "abc"
    ]
    data = tidy(pl.concat(frames), rc.Columns(("t",), "y", ("s",), ("x",), external=("other",)))
    until = data.periods().max() + 1 - (BLOCKS + 2) * (24 if every == "1h" else 1)
    settings = rc.Forecaster(time="t", target="y", method="boost", candidates=[Ridge()]).settings
    learner = Learner(data.grid, data.columns, 5, settings).fit(data, until)
    return learner.cohorts[0], learner.frontier, data


def replayed(candidate, cohort, data, numbers):
    sampling = cohort.sampling
    start, stop = sampling.rhythm.edge(numbers.start), sampling.rhythm.edge(numbers.stop)
    panel = cohort.panel(Observations(data), start - sampling.horizon, stop + sampling.horizon)
    queries, blocks = sampling.rows(numbers, panel.start)
    with np.errstate(invalid="ignore", divide="ignore"):
        return proposal_of(candidate, panel, queries, blocks).centre, queries.origins + panel.start


CASES = [
    *(("1d", False, name) for name in ("StableCandidate", "Regression", "Smoothing", "Naive")),
    *(("1h", False, name) for name in ("StableCandidate", "Regression", "DayAhead", "External")),
    *((every, False, "Autoregression") for every in ("1d", "1h")),
    *(("1d", True, name) for name in ("StableCandidate", "Regression", "DemandRates")),
    ("1d", False, "Regressor"),
]


@pytest.mark.parametrize(("every", "sparse", "name"), CASES)
def test_a_candidate_has_no_look_ahead_and_minds_no_cut_or_restart(every, sparse, name):
    cohort, frontier, data = trained(every, sparse)
    (candidate,) = (each for each in cohort.candidates if type(each).__name__ == name)
    rhythm = cohort.sampling.rhythm
    numbers = range(rhythm.block(frontier), rhythm.block(frontier) + BLOCKS)
    whole, origins = replayed(deepcopy(candidate), cohort, data, numbers)
    assert np.isfinite(whole).any(axis=0).mean() > 0.2

    first = replayed(resumed := deepcopy(candidate), cohort, data, numbers[:CUT])[0]
    # A user's regressor is saved only as a pickle.
    resumed = deepcopy(resumed) if name == "Regressor" else unpack(rc.Candidate, pack(resumed))
    rest = replayed(resumed, cohort, data, numbers[CUT:])[0]
    np.testing.assert_allclose(np.concatenate([first, rest], 1), whole, rtol=1e-5, atol=1e-6)

    cutoff = rhythm.edge(numbers[CUT])
    wreck = pl.when(pl.Series(data.periods() >= cutoff)).then(2 * pl.col(TARGET) + 1)
    wrecked = replace(data, frame=data.frame.with_columns(wreck.otherwise(TARGET).alias(TARGET)))
    other, before = replayed(deepcopy(candidate), cohort, wrecked, numbers)[0], origins <= cutoff
    np.testing.assert_allclose(other[:, before], whole[:, before], rtol=1e-5, atol=1e-6)
    assert name == "External" or not np.allclose(other, whole, equal_nan=True)


def test_the_contract_covers_every_candidate_that_runs_without_torch():
    own = {kind for kind in rc.Candidate.__subclasses__() if kind.__module__[:11] == "robustcast."}
    assert {kind.__name__ for kind in own} == {name for *_, name in CASES} | {"Pretrained"}


@dataclass
class LongCycle(rc.Candidate):
    forecasts_target = True

    def forecast(self, panel, queries):
        return panel.target[np.maximum(queries.targets - 230, 0)]


def test_a_series_gets_the_candidate_that_has_clearly_won_on_it(tmp_path):
    random = np.random.default_rng(0)
    cycle, noise = np.tile(random.normal(100, 10, 230), 3), random.normal(50, 5, 690)
    data = table({"cycle": cycle[:600], "noise": noise[:600]})
    model = rc.Forecaster(time="t", target="y", series="s", horizon=5, candidates=[LongCycle])
    model.fit(data).save(tmp_path / "model")
    weights = dict(model.weights().filter(candidate="LongCycle").drop("candidate").rows())
    assert weights["cycle"] > 0.9 and weights["noise"] < 0.3
    frame = rc.Forecaster.load(tmp_path / "model").predict().filter(series="cycle")
    assert frame["forecast"].to_list() == pytest.approx(cycle[600:605], abs=1.5)


def test_a_good_external_forecast_that_lapses_leaves_the_forecast_made_without_it():
    random = np.random.default_rng(0)
    y = 50 + 10 * np.sin(np.arange(300) * 2 * np.pi / 7) + random.normal(0, 5, 300)
    data = pl.DataFrame({"t": times(300), "y": y, "theirs": y + random.normal(0, 2, 300)})
    model = rc.Forecaster(time="t", target="y", external="theirs", horizon=7).fit(data)
    alone = rc.Forecaster(time="t", target="y", horizon=7).fit(data)
    assert model.explain()["weights"]["theirs"] > 0.7
    lapsed, expected = model.predict(), alone.predict()
    assert lapsed["median"].to_list() == pytest.approx(expected["median"].to_list(), abs=1.5)
    given = model.predict(pl.DataFrame({"t": times(307)[300:], "theirs": 50.0}))
    widths = [(each["hi_80"] - each["lo_80"]).mean() for each in (expected, lapsed, given)]
    assert widths[1] == pytest.approx(widths[0], rel=0.3) and widths[2] < widths[0] / 2


@pytest.mark.parametrize("given", [True, False])
def test_a_what_if_names_an_external_forecast_only_where_it_counts(given):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(2, 207)) + np.array([[0], [50]])
    data = pl.DataFrame({"t": times(207), "x": x, "y": y, "theirs": y + random.normal(0, 0.2, 207)})
    past = pl.int_range(207) < 200
    data = data.with_columns(pl.when(past).then("y"), pl.when(past | given).then("theirs"))
    model = rc.Forecaster(time="t", target="y", known="x", external="theirs", horizon=7).fit(data)
    model.predict(scenarios={"high": data.tail(7).select("t", x=2.0)})
    assert any("no scenario changes" in note for note in model.notes) == given


def test_the_weight_of_one_that_abstains_does_not_go_to_the_leftovers():
    weights = Weights.begin(np.array([[1, 1, 0.0]]), 0)
    weights.learnt = rc.Timeline.of(np.array([[[0.001], [0.99], [0.009]]]))
    members = np.array([[10.0, 10], [12, np.nan], [100, 100]])[..., None]
    combined = weights.combine(members, np.ones((1, 2, 1)), np.zeros(2, np.int64), 2)
    present, absent = combined.centre[:, 0]
    assert present == pytest.approx(0.01 + 0.99 * 12 + 0.9)
    assert absent == pytest.approx(10, abs=2)
    assert combined.shares.sum(axis=0) == pytest.approx(1)


def test_a_few_rising_values_are_not_carried_far_ahead():
    data = table({"new": np.array([6.0, 11, 16])})
    forecast = rc.Forecaster(time="t", target="y", series="s", horizon=56).fit(data).predict()
    assert forecast["forecast"].max() < 45


def test_growing_shifts_make_it_choose_a_high_gamma():
    """A hidden cause biases least squares, which costs more as the days shift x further."""
    random, days = np.random.default_rng(0), 200
    strength = np.where(np.arange(days) < 150, 0.3, 2)
    hidden = random.normal(size=24 * days)
    x = np.repeat(strength * random.normal(size=days), 24) + hidden
    data = table(x + 3 * hidden + 0.3 * random.normal(size=len(x)), "1h", x=x)
    choices = learnt(data, 24, risk_quantile=0.95).model().explain()
    assert choices["gamma"] > 1 and "Against gamma = 0" in choices["why"]


def test_a_covariate_whose_effect_has_flipped_is_named_and_followed():
    random, count = np.random.default_rng(0), 400
    steady, fickle = random.normal(size=(2, count))
    sign = np.where(np.arange(count) < count - 90, 1, -1)
    y = 100 + 3 * steady + 4 * sign * fickle + random.normal(size=count)
    data = table(y, steady=steady, fickle=fickle)
    assert learnt(data, 3).model().make_up(data).not_invariant == [(("y",), ["fickle"])]
    # Leaving the covariate out would give an error of 4.1.
    assert rmse(hindcasts(data, 3, count - 30)) < 2


@dataclass
class Transposed(rc.Candidate):
    def forecast(self, panel, queries):
        return panel.values[queries.latest].T


def test_a_candidate_that_gives_the_wrong_shape_is_named():
    model = rc.Forecaster(time="t", target="y", series="s", horizon=2, candidates=[Transposed])
    data = table(dict(zip("ab", np.random.default_rng(0).normal(50, 5, (2, 60)), strict=True)))
    with pytest.raises(rc.InputError, match=r"Transposed\.forecast .* rows by series"):
        model.fit(data).predict()
