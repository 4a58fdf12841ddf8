"""A changed slope is confirmed, measured and followed, and chance rarely passes for one."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

from robustcast.forecasting.candidates.anchor import regression
from robustcast.forecasting.candidates.anchor.breaks import Breaks
from tests.forecasting.streams import autoregressive, hindcasts, learnt, rmse, table
from tests.forecasting.test_learner import assert_same, in_pieces


def noise(random, memory, *shape):
    shocks = random.standard_t(5, shape) * 0.6**0.5
    return lfilter([(1 - memory**2) ** 0.5], [1, -memory], shocks, axis=-2)


def changes(errors, inputs, rows):
    """Those of the slopes, with the level's last."""
    columns = np.concatenate([np.ones((1, *errors.shape)), inputs])
    found = Breaks.begin(len(inputs)).learn(errors, columns, np.arange(0, len(errors) + 1, rows))
    return np.roll(found, -1, axis=1)


@pytest.mark.parametrize(("rows", "memory"), [(1, 0), (1, 0.6), (24, 0.8)])
def test_chance_is_rarely_confirmed(rows, memory):
    random = np.random.default_rng(0)
    errors, inputs = noise(random, memory, 600 * rows, 60), noise(random, 0.8, 2, 600 * rows, 60)
    confirmed = changes(errors, inputs, rows) != 0
    assert (confirmed[1:] & ~confirmed[:-1]).mean() < 1 / 5000
    assert confirmed.mean() < 0.005


def test_the_change_is_that_of_a_regression_since_the_break():
    random = np.random.default_rng(0)
    errors, inputs = noise(random, 0.5, 24 * 75, 20), noise(random, 0.5, 2, 24 * 75, 20)
    since = slice(24 * 60, None)
    errors[since] -= 0.8 * inputs[1, since]
    found = changes(errors, inputs, 24)[-1]
    slopes = [
        np.polyfit(x, y, 1)[0] for x, y in zip(inputs[1, since].T, errors[since].T, strict=True)
    ]
    assert found[1] == pytest.approx(slopes, abs=0.2)
    assert found[1].mean() == pytest.approx(-0.8, abs=0.1)
    assert not found[0].any()


def test_two_inputs_that_move_together_do_not_both_take_the_change():
    random = np.random.default_rng(0)
    errors, inputs = noise(random, 0, 24 * 80, 20), noise(random, 0.5, 2, 24 * 80, 20)
    inputs[1] = inputs[0] + 0.1 * inputs[1]
    errors[24 * 60 :] += inputs[0, 24 * 60 :]
    assert changes(errors, inputs, 24)[-1, :2].sum(axis=0) == pytest.approx([1] * 20, abs=0.2)


@pytest.mark.parametrize("movement", [1e-16, 1e-4])
def test_an_input_that_has_hardly_moved_gets_no_huge_slope(movement):
    random = np.random.default_rng(0)
    errors, inputs = noise(random, 0, 120, 20), noise(random, 0.5, 1, 120, 20)
    errors[80:] += 3 * inputs[0, 80:]
    assert changes(errors, inputs, 1)[-1, 0] == pytest.approx([3] * 20, abs=1)
    assert np.abs(changes(errors, movement * inputs, 1)[:, 0]).max() < 1


def shops(before, after):
    """Of 120 series, so that none has a fit of its own, one breaks on day 150."""
    random = np.random.default_rng(0)
    x = autoregressive(random, 184, 0.3)
    values = {f"s{n:03}": 50 + before * x + random.normal(size=len(x)) for n in range(120)}
    values["s007"][150:] += (after - before) * x[150:]
    return table({name: np.append(y[:-2], [np.nan] * 2) for name, y in values.items()}, x=x), x


@pytest.mark.parametrize(("before", "after"), [(3, 6), (3, 0), (0, 3)])
def test_one_series_of_a_panel_recovers(before, after, monkeypatch):
    data, _ = shops(before, after)

    def error():
        return rmse(hindcasts(data, 2, 165).filter(pl.col("series") == "s007"))

    adapted = error()
    monkeypatch.setattr(regression, "FEW_COVARIATES", 0)
    assert adapted < 0.7 * error()


@pytest.mark.parametrize(("every", "n_series"), [("1d", 1), ("1mo", 1), ("1d", 120)])
def test_a_new_level_is_followed_within_blocks_and_left_when_it_ends(every, n_series):
    random = np.random.default_rng(0)
    values = {f"s{n:03}": 100 + random.normal(size=170) for n in range(n_series)}
    values["s000"][150:158] -= 10
    errors = hindcasts(table(values, every), 1, 150).filter(series="s000")
    assert rmse(errors[:2]) > 7
    assert rmse(errors[4:8]) < 2.5
    assert rmse(errors[11:]) < 2.5


def test_an_hourly_level_is_not_followed_past_the_long_memory_catching_up():
    """The long memory's error halves every three days, as its recent means take over."""
    errors = np.random.default_rng(0).normal(size=(24 * 80, 20))
    left = 4 * 0.5 ** (np.arange(20) / 3)
    errors[24 * 60 :] += np.repeat(left, 24)[:, None]
    levels = changes(errors, np.zeros((0, *errors.shape)), 24)[60:, -1].mean(axis=1)
    assert levels[4:10] == pytest.approx(left[5:11], rel=0.6)


def test_the_lean_of_an_anchored_fit_is_no_break():
    random = np.random.default_rng(0)
    hidden, shift = random.normal(size=24 * 150), np.repeat(random.normal(size=150), 24)
    x = 0.4 * shift + hidden
    data = table(x + 2 * hidden + 0.5 * random.normal(size=len(x)), "1h", x=x)
    assert learnt(data, 24, gamma=30.0).model().explain()["breaks"] == []


def test_the_model_names_the_break_and_keeps_it_through_restarts():
    data, x = shops(3, 6)
    model = learnt(data, 2).model()
    found = max(model.explain()["breaks"], key=lambda one: abs(one["change"]))
    assert (found["series"], found["variable"]) == ("s007", "x")
    assert found["change"] == pytest.approx(3 * x.std(), rel=0.25)
    shares = dict(model.shares(data).group_by("series").agg(pl.col("share_x").abs().sum()).rows())
    assert shares["s007"] / shares["s008"] > 1.4
    restarted = in_pieces(replace(data, frame=data.frame.drop_nulls()), 2, [152, 158, 170])
    assert_same(restarted.model().forecast(data).frame, model.forecast(data).frame)
