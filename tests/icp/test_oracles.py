"""Agreement with R's InvariantCausalPrediction and causalicp, or the known factor between us."""

import json

import numpy as np
import pytest
from scipy import stats

from rigs.college import college_distance
from robustcast.core.icp.invariance.gaussian import ChowTest
from robustcast.core.icp.invariance.logistic import LikelihoodRatioTest
from robustcast.core.icp.rows import Rows
from robustcast.estimators.causes import hidden_icp, icp

LINEAR = ["two_env", "four_env", "empty_set", "y_intervened", "hidden"]


@pytest.fixture
def load(shared):
    def read(name):
        table = np.loadtxt(shared / f"oracles/{name}.csv", delimiter=",", skiprows=1)
        answers = json.loads((shared / f"oracles/{name}.json").read_text())
        return table[:, 2:], table[:, 1], table[:, 0].astype(int) - 1, answers

    return read


def from_zero(members):
    return tuple(position - 1 for position in members)


def by_set(answer):
    return {from_zero(entry["set"]): entry["pvalue"] for entry in answer["set_pvalues"]}


def full_bonferroni(answer, env):
    """The peers multiply by K − 1, which is enough only for two environments."""
    count = env.max() + 1
    factor = 1 if count == 2 else count / (count - 1)
    return {members: min(1, p * factor) for members, p in by_set(answer).items()}


@pytest.mark.parametrize("name", [*LINEAR, "binary"])
def test_residual_test_matches_causalicp_and_r(load, name):
    x, y, env, answers = load(name)
    found = icp(x, y, env, test="residual").set_p_values
    peers = [answers["causalicp"]] + ([answers["r_icp"]["normal"]] if name in LINEAR else [])
    for answer in peers:
        assert found == pytest.approx(full_bonferroni(answer, env), rel=1e-8, abs=1e-15)


@pytest.mark.parametrize("name", ["two_env", "hidden"])
def test_summaries_match_r_with_two_environments(load, name):
    x, y, env, answers = load(name)
    found, answer = icp(x, y, env, test="residual"), answers["r_icp"]["normal"]
    assert found.accepted_sets == [from_zero(members) for members in answer["acceptedSets"]]
    assert list(found.p_values.values()) == pytest.approx(answer["pvalues"], rel=1e-8)
    assert found.rejected == answer["modelReject"]
    assert found.best_p_value == pytest.approx(answer["bestModel"])


@pytest.mark.parametrize("name", LINEAR)
def test_chow_is_r_exact_without_its_factor(load, name):
    x, y, env, answers = load(name)
    found = icp(x, y, env, test="chow").set_p_values
    inside = np.bincount(env)
    outside = len(env) - inside
    for members, theirs in by_set(answers["r_icp"]["exact"]).items():
        design = np.column_stack([np.ones(len(y)), x[:, list(members)]])
        sides = [env >= 0, *(env != code for code in range(len(inside)))]
        rss = np.concatenate([np.linalg.lstsq(design[side], y[side])[1] for side in sides])
        freedom = outside - design.shape[1]
        statistic = (rss[0] / rss[1:] - 1) * freedom / inside
        textbook, shrunk = (
            min(1, len(inside) * stats.f.sf(statistic * factor, inside, freedom).min())
            for factor in (1, (outside - 1) / outside)
        )
        assert theirs == pytest.approx(shrunk, abs=1e-10)
        assert found[members] == pytest.approx(textbook, rel=1e-8)


@pytest.mark.parametrize("name", ["two_env", "four_env", "y_intervened", "hidden"])
def test_ks_matches_r_where_it_uses_the_limiting_law(load, name):
    x, y, env, answers = load(name)
    expected = full_bonferroni(answers["r_icp"]["ks"], env)
    assert icp(x, y, env, test="ks").set_p_values == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", ["two_env", "four_env", "empty_set", "binary"])
def test_estimates_give_r_intervals_with_its_quantile(load, name):
    x, y, env, answers = load(name)
    answer, rows = answers["r_icp"]["normal"], Rows.arrange(np.column_stack([x, y]), env)
    test = LikelihoodRatioTest(rows) if name == "binary" else ChowTest(rows.moments)
    members = [np.isin(np.arange(x.shape[1]) + 1, kept) for kept in answer["acceptedSets"]]
    found = test.estimates(np.array(members))
    reach = stats.norm.isf(0.05 / 4) * found.errors * members
    lows, highs = (found.coefficients - reach).min(axis=0), (found.coefficients + reach).max(axis=0)
    assert lows == pytest.approx(answer["ConfInt"]["lower"], abs=2e-6)
    assert highs == pytest.approx(answer["ConfInt"]["upper"], abs=2e-6)


@pytest.mark.parametrize("name", ["two_env", "hidden", "empty_set", "binary"])
def test_causal_dantzig_matches_r_at_the_same_quantile(load, name):
    x, y, env, answers = load(name)
    answer, count = answers["r_hidden_icp"]["intercept_false"], env.max() + 1
    # R divides alpha among the environments; we divide it among comparisons and columns.
    alpha = 0.05 * x.shape[1] * (1 if count == 2 else count) / count
    found = hidden_icp(x, y, env, alpha, intercept=False)
    lows, highs = zip(*found.intervals.values(), strict=True)
    assert lows == pytest.approx(answer["ConfInt"]["lower"])
    assert highs == pytest.approx(answer["ConfInt"]["upper"])
    if count == 2:
        assert list(found.effects.values()) == pytest.approx(answer["betahat"])
        assert list(found.maximin.values()) == pytest.approx(answer["maximin"])


@pytest.mark.parametrize(
    ("name", "status", "causes"),
    [
        ("two_env", "identified", [0]),
        ("four_env", "identified", [0, 1, 2]),
        ("binary", "identified", [0, 1]),
        ("empty_set", "nothing_identified", []),
        ("y_intervened", "rejected", []),
        ("hidden", "rejected", []),
    ],
)
def test_the_default_finds_what_was_simulated(load, name, status, causes):
    found = icp(*load(name)[:3])
    assert (found.status, found.causes) == (status, causes)


def test_college_distance_gives_the_published_result(shared):
    x, degree, distance = college_distance(shared / "data")
    found = icp(x, degree, distance, 0.01, "sukhatme-fisher-raw", cuts="median")
    assert (found.n_accepted, found.causes) == (1317, ["score"])
    assert found.p_values["score"] == pytest.approx(0.0029, abs=5e-5)
