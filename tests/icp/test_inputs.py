"""Frames, options, and data that is awkward or bad."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

from robustcast._utils.errors import InputError
from robustcast.core.icp.from_moments import icp_from_moments
from robustcast.core.icp.settings import BINARY_TESTS, SCREENS, TESTS
from robustcast.core.moments import GroupedMoments
from robustcast.estimators.causes import hidden_icp, icp, sequential_icp
from simulations.causes import two_causes

every_test = pytest.mark.parametrize("test", TESTS)


def sample(test="auto", size=300):
    x, y, env = two_causes(np.random.default_rng(1), size, 3, 3)
    return x, (y > 0) * 1.0 if test in BINARY_TESTS else y, env


@every_test
def test_offsets_and_units_change_nothing(test):
    x, y, env = sample(test)
    plain, moved = icp(x, y, env, test=test), icp(x * 3 + 1e9, y, env, test=test)
    assert moved.set_p_values == pytest.approx(plain.set_p_values, abs=2e-3)
    assert moved.causes == plain.causes
    for name, ends in (plain.intervals or {}).items():
        assert np.multiply(moved.intervals[name], 3) == pytest.approx(ends, abs=1e-5)


@every_test
@pytest.mark.parametrize("constant", [0.1, 3.0])
def test_a_constant_column_changes_nothing(test, constant):
    x, y, env = sample(test)
    plain = icp(x, y, env, test=test)
    padded = icp(np.column_stack([np.full(len(y), constant), x]), y, env, test=test)
    for members, p_value in plain.set_p_values.items():
        shifted = tuple(position + 1 for position in members)
        assert padded.set_p_values[shifted] == pytest.approx(p_value, abs=1e-4)
        assert padded.set_p_values[0, *shifted] == pytest.approx(p_value, abs=1e-4)
    if plain.intervals:
        assert padded.intervals[0] == (-np.inf, np.inf)
        assert json.loads(json.dumps(padded.to_dict()))["intervals"]["0"] == [None, None]


@pytest.mark.parametrize("test", ["auto", "score", "chow", "residual", "ks", "ranks"])
def test_neither_copy_of_a_cause_is_named(test):
    x, y, env = sample()
    found = icp(np.column_stack([x, x[:, 0]]), y, env, test=test)
    assert found.causes == [1]
    assert {(0, 1), (1, 3), (0, 1, 3)} <= set(found.accepted_sets)
    assert found.intervals[0] == found.intervals[3] == (-np.inf, np.inf)


@pytest.mark.parametrize(
    "test", ["auto", "score", "chow", "residual", "ks", "ranks", "likelihood-ratio"]
)
@pytest.mark.parametrize("rows", [1, 2])
def test_a_tiny_environment_leaves_the_answer(test, rows):
    x, y, env = sample(test)
    expected = icp(x, y, env, test=test).causes
    env[:rows] = -1
    assert icp(x, y, env, test=test).causes == expected != []


@every_test
def test_more_columns_than_rows_is_too_little_data(test):
    x = np.random.default_rng(0).normal(size=(8, 6 if test in BINARY_TESTS else 10))
    y = np.arange(8) % 2 if test in BINARY_TESTS else x[:, 0] + x[:, 1] ** 2
    found = icp(x, y, np.arange(8) // 4, test=test)
    assert (found.status, found.causes, found.rejected) == ("too_little_data", [], False)


@pytest.mark.parametrize("test", ["auto", "score", "chow", "residual", "ks", "ranks"])
def test_a_target_with_no_noise(test):
    x, _, env = sample()
    assert icp(x, x[:, 0] - x[:, 1], env, test=test).causes == [0, 1]


def test_a_cause_held_fixed_in_an_environment():
    rng, env = np.random.default_rng(0), np.repeat([0, 1, 2], 200)
    x = rng.normal(size=(600, 3))
    x[env == 1, 0], x[env == 2, 1] = 2.0, -2.0
    y = x[:, 0] + x[:, 1] + rng.normal(size=600)
    assert icp(x, y, env).causes == icp(x, y, env, test="chow").causes == [0, 1]


def test_separable_classes_give_no_false_cause():
    x, _, env = sample()
    assert set(icp(x, x[:, 0] > 0, env).causes) <= {0}


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_keep_names_and_factors_enter_whole(library):
    x, y, env = sample()
    rng = np.random.default_rng(0)
    soil = np.where(env == 0, rng.choice(["clay", "loam"], 900), rng.choice(["loam", "sand"], 900))
    y = y + 3 * (soil == "sand") - 2 * (soil == "clay")
    frame = library.DataFrame({"rain": x[:, 0], "heat": x[:, 1], "soil": soil})
    found = icp(frame, library.Series(y), library.Series(np.array(["a", "b", "c"])[env]))
    assert found.causes == ["rain", "heat", "soil"]
    assert list(found.intervals) == ["rain", "heat", "soil=loam", "soil=sand"]
    assert found.intervals["soil=sand"][0] < 5 < found.intervals["soil=sand"][1]
    assert found.maximin["heat"] == found.intervals["heat"][1] < 0


def test_adjusted_and_grouped_columns_select_among_the_same_sets():
    x, y, env = sample()
    each = icp(x, y, env, test="chow").set_p_values
    adjusted = icp(x, y, env, test="chow", always=[1])
    assert adjusted.causes == [0]
    assert adjusted.set_p_values[2,] == pytest.approx(each[1, 2])
    grouped = icp(x, y, env, test="chow", groups={"ends": [0, 2]}).set_p_values
    assert set(grouped) == {(), ("ends",), (1,), ("ends", 1)}
    assert grouped["ends",] == pytest.approx(each[0, 2])


def test_interleaved_environments_and_several_label_columns():
    x, y, env = sample()
    order = np.arange(900).reshape(3, 300).T.ravel()
    labels = pl.DataFrame({"first": env[order] == 1, "second": env[order] == 2})
    assert icp(x[order], y[order], labels).p_values == pytest.approx(icp(x, y, env).p_values)


def test_cuts_put_ties_above():
    x, y, env = sample()
    for cuts, labels in (("median", env >= 1), ([2], env >= 2), ([0.5, 1.5], env)):
        assert icp(x, y, env, cuts=cuts).p_values == icp(x, y, labels).p_values
    assert icp(x, y, env // 2, cuts="median").p_values == icp(x, y, env // 2).p_values


def test_the_goodness_of_fit_cut_off_rejects_a_doubtful_model():
    found = icp(*sample(), test="chow")
    doubted = icp(*sample(), test="chow", gof=(1 + found.best_p_value) / 2)
    assert found.causes
    assert (doubted.rejected, doubted.causes, doubted.accepted_sets) == (True, [], [])
    assert doubted.intervals is None


@pytest.mark.parametrize("method", SCREENS)
def test_screening_says_that_the_guarantee_is_conditional(method):
    x, y, env = two_causes(np.random.default_rng(0), 100, 3, 2000)
    found = icp(x, y, env, screen=method, keep=6, always=[9])
    assert found.causes == [0, 1]
    assert {0, 1} <= set(found.screened)
    assert len(found.screened) <= 6
    assert len(found.p_values) == 1999
    assert "conditional" in found.notes[0]


@pytest.mark.parametrize(
    ("noise", "test"), [("Gaussian", "chow"), ("t(5)", "score"), ("AR(1) 0.8", "score")]
)
def test_with_many_columns_the_default_searches_with_a_test_that_suits_the_noise(noise, test):
    found = icp(*two_causes(np.random.default_rng(0), 500, 3, 40, noise))
    assert (found.test, found.causes, found.undecided) == (test, [0, 1], [])
    assert found.screened is None
    assert icp(*two_causes(np.random.default_rng(0), 500, 3, 4, noise), search=True).test == test


def test_environments_with_too_few_blocks_to_search_are_screened():
    x, y, _ = two_causes(np.random.default_rng(0), 100, 3, 20, "AR(1) 0.8")
    found = icp(x, y, np.arange(300) // 10, block_length=10, keep=4)
    assert (found.test, len(found.screened)) == ("block", 4)


def test_blocks_too_short_for_the_noise_are_pointed_out():
    data = two_causes(np.random.default_rng(0), 300, 3, 3, "AR(1) 0.8")
    assert "stays correlated" in icp(*data, block_length=2).notes[0]
    assert not icp(*data).notes


def test_a_dict_of_environments_and_a_numpy_position_are_understood():
    x, y, env = sample()
    found = icp(x, y, {"site": env}, always=np.int64(0))
    assert found.set_p_values == icp(x, y, env, always=[0]).set_p_values


@pytest.mark.parametrize("small", [8, 30])
def test_a_small_environment_is_compared_without_cutting_a_large_one_into_rows(small):
    rng = np.random.default_rng(0)
    env = np.repeat([0, 1], [50_000, small])
    x = rng.normal(size=(len(env), 2)) + 6 * env[:, None]
    found = icp(x, x[:, 0] + rng.normal(size=len(env)), env)
    assert (found.block_length, found.causes) == (10, [0])


def spoilt(values, value):
    copy = np.array(values, dtype=object if value is None else float)
    copy[5] = value
    return copy


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, y, e: icp(spoilt(x, np.nan), y, e), "Column 0 is missing .* row 5"),
        (lambda x, y, e: icp(x, spoilt(y, np.inf), e), "target is missing .* row 5"),
        (lambda x, y, e: icp(x, y, spoilt(e, np.nan)), "environment is missing .* row 5"),
        (lambda x, y, e: icp(x, y, spoilt(e.astype(str), None)), "environment is missing"),
        (lambda x, y, e: icp(pl.DataFrame({"a": [None, *"b" * 899]}), y, e), "'a' is missing"),
        (lambda x, y, e: icp(pd.DataFrame({"a": [pd.NA, *y[1:]]}), y, e), "'a' is missing"),
        (lambda x, y, e: icp(np.ma.masked_greater(x, 3), y, e), "is missing"),
        (lambda x, y, e: icp(x, y, e * 0), "one environment"),
        (lambda x, y, e: icp(x, y, y), "cuts='median'"),
        (lambda x, y, e: icp(x, y, e, cuts=[7]), "leaves an environment empty"),
        (lambda x, y, e: icp(x[1:], y, e), "899 rows"),
        (lambda x, y, e: icp(x, y * 0, e), "constant"),
        (lambda x, y, e: icp(x, e.astype(str), e), "exactly two values"),
        (lambda x, y, e: icp(x, y, e, alpha=5), "between 0 and 1"),
        (lambda x, y, e: icp(x, y, e, "chow"), "alpha is 'chow'"),
        (lambda x, y, e: icp(x, y, e, cuts=["low"]), "Cuts are numbers"),
        (lambda x, y, e: icp(x, y, e, cuts="mean"), "Cuts are numbers"),
        (lambda x, y, e: icp(x, y, e, groups=[[0, 1]]), "as a dict"),
        (lambda x, y, e: icp(pl.DataFrame(x).lazy(), y, e), "collect"),
        (lambda x, y, e: icp(x, y, [e, e[1:]]), "differ in length"),
        (lambda x, y, e: icp(x, y, e, test="exact"), "no test 'exact'"),
        (lambda x, y, e: icp(x, y, e, test="likelihood-ratio"), "two values"),
        (lambda x, y, e: icp(x, y, e, always=["a"]), "not a column"),
        (lambda x, y, e: icp(x, y, e, always=[0], groups={"g": [0, 1]}), "named twice"),
        (lambda x, y, e: hidden_icp(x[:, [0, 0]], y, e), "repeats other"),
        (lambda x, y, e: hidden_icp(np.c_[x, y * 0 + 0.1], y, e), "Column 3 is constant"),
        (lambda x, y, e: hidden_icp(x[297:303], y[:6], e[297:303]), "too few"),
        (lambda x, y, e: sequential_icp(x, y, segments=1), "at least 2"),
        (lambda x, y, e: sequential_icp(x, y, lags=-1), "lags is -1"),
        (lambda x, y, e: icp_from_moments(GroupedMoments.from_rows(x, e), test="ks"), "needs rows"),
        (lambda x, y, e: icp_from_moments(GroupedMoments.from_rows(x, e * 0)), "at least two"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call(*sample())


def test_neither_scikit_learn_nor_scipy_stats_is_imported():
    code = (
        "import sys, robustcast.estimators.causes, robustcast.core.icp.from_moments;"
        "print({'sklearn', 'scipy.stats'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
