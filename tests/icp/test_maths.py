"""Each statistic against a slow computation on the rows."""

import numpy as np
import pytest
from scipy import optimize, special, stats
from sklearn.linear_model import Lasso

from robustcast.core.icp.from_moments import icp_from_moments
from robustcast.core.icp.invariance.fits import fit_sets, leave_one_out
from robustcast.core.icp.invariance.gaussian import smallest_f_tail
from robustcast.core.icp.rows import standardised
from robustcast.core.icp.screening import holp, square_root_lasso
from robustcast.core.moments import GroupedMoments, Moments
from robustcast.estimators.causes import icp
from simulations.causes import Setting, two_causes


def with_ones(x, members):
    return np.column_stack([np.ones(len(x)), x[:, list(members)]])


def solve(design, y):
    return np.linalg.lstsq(design, y)[0]


@pytest.fixture
def data():
    return two_causes(np.random.default_rng(0), 120, 3, 3)


def test_subset_fits_in_any_order_equal_least_squares():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(30, 7))
    rows[:, 4], rows[:, 1] = rows[:, 0] - rows[:, 2], 0.1
    members = rng.random((200, 6)) < 0.6
    fits = fit_sets(Moments.from_rows(rows).scatter[None], members)
    for position, chosen in enumerate(members):
        design = with_ones(rows, np.flatnonzero(chosen))
        residuals = rows[:, -1] - design @ solve(design, rows[:, -1])
        assert fits.rss[position, 0] == pytest.approx(residuals @ residuals)
        assert fits.rank[position, 0] == np.linalg.matrix_rank(design) - 1
        assert (rows - rows.mean(axis=0)) @ fits.contrasts[position, 0] == pytest.approx(residuals)
        lost = ([1] if chosen[1] else []) + ([0, 2, 4] if chosen[[0, 2, 4]].all() else [])
        assert np.flatnonzero(np.isinf(fits.inverse[position, 0])).tolist() == sorted(lost)


def test_chow_equals_the_prediction_error_form(data):
    x, y, env = data
    for members, p_value in icp(x, y, env, test="chow").set_p_values.items():
        design, each = with_ones(x, members), []
        for code in range(3):
            inside, outside = design[env == code], design[env != code]
            slopes, rss = np.linalg.lstsq(outside, y[env != code])[:2]
            errors, freedom = y[env == code] - inside @ slopes, 240 - design.shape[1]
            spread = np.eye(120) + inside @ np.linalg.solve(outside.T @ outside, inside.T)
            statistic = errors @ np.linalg.solve(spread, errors) / (120 * rss[0] / freedom)
            each.append(stats.f.sf(statistic, 120, freedom))
        assert p_value == pytest.approx(min(1, 3 * min(each)), rel=1e-8)


def test_skipping_tails_never_loses_the_smallest():
    rng = np.random.default_rng(0)
    above, below = (10 ** (5 * rng.random((2, 5000, 4)) ** 2)).astype(int)
    # Near ties, from far in one tail to far in the other.
    tails = special.ndtr(rng.uniform(-7, 4, (5000, 1)) + 0.1 * rng.normal(size=(5000, 4)))
    statistic = stats.f.isf(tails, above, below)
    expected = stats.f.sf(statistic, above, below).min(axis=1)
    assert smallest_f_tail(statistic, above, below) == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize("tied", [False, True])
def test_rank_tests_equal_scipy(data, tied):
    x, y, env = data
    x, y = (np.round(x), np.round(y)) if tied else (x, y)
    ranks, ks = (icp(x, y, env, test=test).set_p_values for test in ("ranks", "ks"))
    for members in ranks:
        design = with_ones(x, members)
        residuals = np.round(y - design @ solve(design, y), 9)
        sides = [(residuals[env == code], residuals[env != code]) for code in range(3)]
        gap = max(stats.ks_2samp(*pair).statistic for pair in sides)
        assert ks[members] == pytest.approx(min(1, 3 * stats.kstwobign.sf(gap * 80**0.5)))
        if not tied:
            each = [test(*pair).pvalue for pair in sides for test in (stats.ranksums, stats.mood)]
            assert ranks[members] == pytest.approx(min(1, 6 * min(each)))


def test_leaving_out_a_group_equals_summarising_the_others(data):
    x, _, env = data
    rows, group = np.column_stack([x + 1e6 * env[:, None], env == 0]), np.arange(360) // 120
    for left, rest in enumerate(leave_one_out(GroupedMoments.from_rows(rows, group))):
        expected = Moments.from_rows(rows[group != left])
        assert rest.count == 240
        assert rest.mean == pytest.approx(expected.mean, abs=1e-9)
        assert rest.scatter == pytest.approx(expected.scatter, rel=1e-9, abs=0)


def test_block_test_equals_a_jackknife_on_the_rows(data):
    x, y, env = data
    block = np.arange(360) // 10
    moments = GroupedMoments.from_rows(np.column_stack([x, y]), block)
    keep = np.arange(24)
    found = icp_from_moments(moments[keep], env[::10][keep], alpha=1e-200).set_p_values
    x, y, env, block = x[:240], y[:240], env[:240], block[:240]
    for members, p_value in found.items():
        design = with_ones(x, members)
        size, slopes, own, pulls = design.shape[1], [], [], []
        for code in (0, 1):
            slopes.append(solve(design[env == code], y[env == code]))
            inside = design[env == code]
            subsets = [(env == code) & (block != left) for left in set(block[env == code])]
            moves = np.array([solve(design[rows], y[rows]) - slopes[-1] for rows in subsets])
            own.append(moves.T @ moves * 11 / 12)
            # The same moves as sums of residuals, and of their products with the centred columns.
            centred = np.column_stack([inside[:, 0], inside[:, 1:] - inside[:, 1:].mean(axis=0)])
            pulls.append((centred, moves @ inside.T @ centred))
        variances = sum((pull**2).sum(axis=0) * 11 / 12 for _, pull in pulls)
        scale = np.sqrt(variances / sum((centred**2).sum(axis=0) for centred, _ in pulls))
        spreads = []
        for code, (centred, _) in enumerate(pulls):
            influence = (centred * scale) @ np.linalg.inv(design[env == code].T @ centred)
            spreads.append((11 * own[code] + 20 * influence.T @ influence) / 31)
        gap, inverse = slopes[0] - slopes[1], np.linalg.inv(sum(spreads))
        shares = [spread @ inverse for spread in spreads]
        freedom = (size + size**2) / sum((np.trace(s @ s) + np.trace(s) ** 2) / 31 for s in shares)
        freedom = min(freedom, 22 + size - 1)
        below = freedom - size + 1
        wald = stats.f.sf(gap @ inverse @ gap * below / (freedom * size), size, below)
        risks = ((y - design @ solve(design, y)) ** 2).reshape(2, 12, 10).mean(axis=2)
        assert p_value == pytest.approx(min(1, 2 * min(wald, stats.kruskal(*risks).pvalue)))


def test_the_shortcut_of_the_block_test_changes_no_decision():
    rng = np.random.default_rng(0)
    for _ in range(10):
        data = two_causes(rng, 500, 3, 5, "AR(1) 0.8")
        quick, whole = (icp(*data, alpha).set_p_values for alpha in (0.05, 1e-300))
        short = {members for members in quick if quick[members] != pytest.approx(whole[members])}
        assert all(quick[members] <= 5e-5 and whole[members] <= 0.05 for members in short)
        assert sum(quick[members] != whole[members] for members in quick) > 16


def test_score_test_equals_t_tests_on_the_rows(data):
    x, y, env = (part[:240] for part in data)
    block = np.arange(240) // 10
    moments = GroupedMoments.from_rows(np.column_stack([x, y]), block)

    def p_value(column, values):
        """Compare the slope of `values` on a column, or their mean, in the two environments."""
        sides = []
        for inside in (env == 0, env == 1):
            own = np.ones(120) if column is None else x[inside, column] - x[inside, column].mean()
            centred = values[inside] - (0 if column is None else values[inside].mean())
            slope = own @ centred / (own @ own)
            shares = (own**2).reshape(12, 10).sum(axis=1) / (own @ own)
            sums = (own * (centred - slope * own)).reshape(12, 10).sum(axis=1)
            sides.append(
                (slope, own @ own, sums**2 @ (1 / (1 - shares)), 1 / (shares @ shares) - 1)
            )
        slopes, held, squares, freedoms = np.transpose(sides)
        weights = (1 / held**2 + (1 / held).sum() / held.sum()) / 2
        freedom = (weights @ held) ** 2 / ((weights * held) ** 2 / freedoms).sum()
        return 2 * stats.t.sf(abs(slopes[0] - slopes[1]) / np.sqrt(weights @ squares), freedom)

    for members, found in icp_from_moments(moments, env[::10], test="score").set_p_values.items():
        design = with_ones(x, members)
        residuals = y - design @ solve(design, y)
        each = [p_value(None, residuals), p_value(None, residuals**2)]
        each += [len(members) * p_value(column, residuals) for column in members]
        expected = min(1, 3 * min(each))
        assert expected * (1 - 1e-9) <= found <= expected * (1.05 if expected > 1e-4 else 1.5)


def test_the_score_search_agrees_with_listing_even_at_the_edge_of_acceptance():
    rng, statuses = np.random.default_rng(3), set()
    for run in range(60):
        x, y, env = two_causes(rng, 120, 3, 9, "AR(1) 0.8", 0.5)
        if run % 2:
            x, y, env = Setting.draw(rng, 9).sample(rng, 0.5)
        if run % 3 == 0:
            x[:, 4], x[:, 5] = x[:, 0] + x[:, 3], 7.0
            x[env > 0, 6] = 1.0
        if run % 4 == 0:
            y *= 1 + (env == 1)
        options = {"always": [8], "groups": {"pair": [1, 7]}} if run % 5 == 0 else {}
        every = icp(x, y, env, 1e-300, "score", **options)
        edge = min(0.9, *(every.p_values.values() if run % 4 else [every.best_p_value]))
        for alpha in (0.999 * edge, 1.001 * edge):
            listed, searched = (icp(x, y, env, alpha, "score", search=s, **options) for s in (0, 1))
            assert (searched.status, searched.causes) == (listed.status, listed.causes)
            statuses.add(listed.status)
    assert statuses == {"identified", "nothing_identified", "rejected"}


@pytest.mark.parametrize("test", ["chow", "block"])
def test_intervals_are_the_hull_over_accepted_sets(data, test):
    x, y, env = data
    block = np.arange(360) // 10
    moments = GroupedMoments.from_rows(np.column_stack([x, y]), block)
    found, ends = icp_from_moments(moments, env[::10], test=test), []
    for members in found.accepted_sets:
        design = with_ones(x, members)
        slopes, rss = np.linalg.lstsq(design, y)[:2]
        freedom = 360 - design.shape[1]
        errors = np.sqrt(np.linalg.inv(design.T @ design).diagonal() * rss / freedom)
        if test == "block":
            refits = [solve(design[block != left], y[block != left]) for left in range(36)]
            errors, freedom = np.std(refits, axis=0) * 35**0.5, 35
        for sign in (-1, 1):
            ends.append(np.zeros(3))
            reach = stats.t.isf(0.025 / len(members), freedom) * errors
            ends[-1][list(members)] = (slopes + sign * reach)[1:]
    expected = np.column_stack([np.min(ends, axis=0), np.max(ends, axis=0)])
    assert np.array(list(found.intervals.values())) == pytest.approx(expected)


def test_logistic_tests_equal_a_general_optimiser(data):
    x, y, env = data
    y = (y > 0).astype(float)

    def fit(design, target):
        def loss(slopes):
            odds = design @ slopes
            gradient = (special.expit(odds) - target) @ design
            return (np.logaddexp(0, odds) - target * odds).sum(), gradient

        return optimize.minimize(loss, np.zeros(design.shape[1]), jac=True, tol=1e-9)

    ratio = icp(x, y, env, test="likelihood-ratio").set_p_values
    fisher = icp(x, y, env, test="sukhatme-fisher").set_p_values
    for members in [(), (0,), (0, 1), (1, 2)]:
        design, ratios, fishers = with_ones(x, members), [], []
        pooled = fit(design, y)
        chances = special.expit(design @ pooled.x)
        residuals = (y - chances) / np.sqrt(chances * (1 - chances))
        for inside in (env == code for code in range(3)):
            apart = sum(fit(design[side], y[side]).fun for side in (inside, ~inside))
            ratios.append(stats.chi2.sf(2 * (pooled.fun - apart), design.shape[1]))
            own, rest = residuals[inside], residuals[~inside]
            law, quotient = stats.f(119, 239), own.var(ddof=1) / rest.var(ddof=1)
            both = [stats.ttest_ind(own, rest).pvalue, 2 * min(law.sf(quotient), law.cdf(quotient))]
            fishers.append(stats.combine_pvalues(both).pvalue)
        assert ratio[members] == pytest.approx(min(1, 3 * min(ratios)), rel=1e-3)
        assert fisher[members] == pytest.approx(min(1, 3 * min(fishers)), rel=1e-3)


@pytest.mark.parametrize("test", ["chow", "residual"])
def test_moments_give_what_rows_give(data, test):
    x, y, env = data
    rows = np.column_stack([x, y])
    blocks = [Moments.from_rows(part) for part in np.split(rows, 12)]
    expected = pytest.approx(icp(x, y, env, test=test).set_p_values)
    assert icp_from_moments(blocks, np.repeat(list("abc"), 4), test=test).set_p_values == expected


def test_minimal_sets_have_no_accepted_subset():
    rng = np.random.default_rng(1)
    for _ in range(30):
        found = icp(*Setting.draw(rng, 6).sample(rng), test="chow")
        sets = found.accepted_sets
        assert found.minimal_sets == [s for s in sets if not any(set(t) < set(s) for t in sets)]
        assert set(found.causes) == (set.intersection(*map(set, sets)) if sets else set())


def test_the_search_agrees_with_listing_every_set():
    rng, statuses = np.random.default_rng(2), set()
    for run in range(400):
        x, y, env = two_causes(rng, 60, 3, 9) if run % 2 else Setting.draw(rng, 9).sample(rng)
        options = {"alpha": rng.choice([0.05, 0.3]), "gof": rng.choice([0.01, 0.5])}
        if run % 3 == 0:
            x[:, 4], x[:, 5] = x[:, 0] + x[:, 3], 7.0
            x[env > 0, 6] = 1.0
        if run % 5 == 0:
            options |= {"always": [8], "groups": {"pair": [1, 7]}}
        listed, searched = (icp(x, y, env, test="chow", search=s, **options) for s in (False, True))
        assert (searched.status, searched.causes) == (listed.status, listed.causes)
        assert searched.accepted_sets is searched.p_values is searched.intervals is None
        statuses.add(listed.status)
    assert statuses == {"identified", "nothing_identified", "rejected"}


@pytest.mark.parametrize("test", ["chow", "score"])
def test_a_short_budget_leaves_causes_undecided_and_adds_none(test):
    data = two_causes(np.random.default_rng(3), 300, 3, 30)
    answers = [icp(*data, test=test, budget=budget) for budget in (1, 5, 20, 100, None)]
    assert (answers[0].status, len(answers[0].undecided)) == ("undecided", 30)
    assert (answers[-1].causes, answers[-1].undecided) == ([0, 1], [])
    for found in answers:
        assert set(found.causes) <= {0, 1} <= {*found.causes, *found.undecided}


@pytest.mark.parametrize("shape", [(20, 50), (50, 20)])
def test_holp_equals_its_formula(shape):
    rng = np.random.default_rng(4)
    x, y = rng.normal(size=shape), rng.normal(size=shape[0])
    assert holp(x, y) == pytest.approx(x.T @ np.linalg.inv(x @ x.T + 10 * np.eye(len(x))) @ y)


def test_square_root_lasso_is_the_lasso_at_its_own_residual_size():
    rows = standardised(np.column_stack(two_causes(np.random.default_rng(5), 50, 2, 200)[:2]))
    slopes = square_root_lasso(rows)
    size = np.linalg.norm(rows[:, -1] - rows[:, :-1] @ slopes)
    lasso = Lasso(1.1 * stats.norm.isf(0.025 / 200) * size / 100, tol=1e-10)
    assert slopes.any()
    assert slopes == pytest.approx(lasso.fit(rows[:, :-1], rows[:, -1]).coef_, abs=1e-3)
