"""Daily, weekly and monthly data, where a block is one row."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks.monitor import SINGLE_ROWS, Run
from robustcast.monitoring import rivals
from robustcast.monitoring.likelihood import Likelihood
from robustcast.monitoring.reference import Reference
from robustcast.monitoring.report import State
from robustcast.monitoring.settings import Kind, MonitorSettings
from robustcast.tables.grid import Grid
from tests.monitoring.streams import Stream, autoregressive

GRIDS = [Grid("day"), Grid("weekday"), Grid("day", 7), Grid("month")]


def reference_errors(actual, forecast, inputs):
    with np.errstate(invalid="ignore", divide="ignore"):
        season = np.zeros((0, actual.shape[1]))
        return Reference().errors(actual, forecast, np.ones_like(actual), inputs, season)


def test_the_reference_gives_the_errors_of_least_squares_on_the_rows_before():
    rng = np.random.default_rng(0)
    x, forecast = autoregressive(rng.normal(size=(2, 200)), 0.5) + 10
    # Bounded noise leaves Huber's weights near 1.
    actual = forecast + 0.2 * (x - 10) + rng.uniform(-1, 1, 200)
    columns = [np.ones(200), x, forecast, *np.roll([x, forecast, actual], 1, axis=1)]
    design, expected = np.column_stack(columns), []
    for row in range(100, 200):
        # Until its memory is full, the fit weighs a row by its number.
        root = np.sqrt(np.arange(2, row + 1))
        fit = np.linalg.lstsq(design[1:row] * root[:, None], actual[1:row] * root)[0]
        expected.append(actual[row] - design[row] @ fit)
    found = reference_errors(actual[None], forecast[None], x[None, None])[0, 100:]
    assert np.corrcoef(found, expected)[0, 1] > 0.995
    assert np.abs(found).mean() == pytest.approx(1, abs=0.1)


def test_the_reference_whitens_a_poor_forecast_whatever_the_units():
    rng = np.random.default_rng(1)
    inputs, shocks = rng.normal(size=(2, 1, 600)), rng.normal(size=(1, 600))
    actual = 3 * inputs[0] + autoregressive(shocks, 0.9)
    found = reference_errors(actual, 0 * actual, inputs)
    assert np.corrcoef(found[0, 100:], shocks[0, 100:])[0, 1] > 0.97
    rescaled = reference_errors(1e6 * actual, 0 * actual, 1e-4 * inputs)
    np.testing.assert_allclose(rescaled[:, 100:], found[:, 100:], atol=0.02)


def test_the_likelihood_ratio_matches_a_search_over_every_onset():
    rng = np.random.default_rng(2)
    # Small errors leave the volatility at 1, and a long run length lifts the cap.
    errors, moves, budget = rng.uniform(-0.9, 0.9, 40), rng.normal(size=40), 1e12
    errors[32:], moves[32:] = 1.2 * np.array([1, -1] * 4), 0.6 * np.array([1, -1] * 4)
    z, best = errors / 1.1, 0
    for size in (1.7, -1.7, 4.5, -4.5):
        for hidden in (0, 0.45, 0.85):
            for onset in range(40):
                effects = size * (moves[onset:] - hidden * np.r_[0, moves[onset:-1]])
                broken = stats.t.logpdf(z[onset:], 5, effects, np.sqrt(1 + 0.1 * effects**2))
                best = max(best, (broken - stats.t.logpdf(z[onset:], 5)).sum())
    test = Likelihood()
    test.update(errors[None], moves[None, None], np.ones((2, 1, 40)), budget, 0.2)
    assert best > 3
    assert np.log(test.ratios[1].max()) == pytest.approx(best, rel=0.02)


@pytest.mark.parametrize("grid", GRIDS, ids=lambda grid: grid.name)
@pytest.mark.parametrize("by", [6, 100])
def test_a_gross_break_pages_once_in_a_few_looks_with_its_variable(grid, by):
    delays, named = [], []
    for seed in range(20):
        stream = Stream(seed, blocks=130, rows=1, grid=grid).break_slope(100, variable=1, by=by)
        page, *again = (one for one in stream.pages() if stream.block(one.opened) >= 86)
        if stream.block(page.opened) < 100:
            continue  # A false page is still open.
        assert not again
        delays.append(stream.block(page.opened) - 100)
        named.append(page.variables[:1] == ("x1",))
    assert np.median(delays) <= 3
    assert sum(delay <= 5 for delay in delays) >= 15
    assert np.mean(named) >= 0.95


@pytest.mark.parametrize("grid", GRIDS, ids=lambda grid: grid.name)
def test_two_wild_rows_are_a_shock_and_no_page(grid):
    stream = Stream(0, blocks=130, rows=1, grid=grid)
    stream.error[:, 100:102] += 30 * stream.inputs[0, :, 100:102]
    assert Kind.SHOCK in {one.kind for one in stream.incidents()}
    assert stream.pages() == []


@pytest.mark.parametrize("name", ["daily", "weekly", "monthly: a peak in December"])
def test_breaks_are_found_in_the_forecasters_errors(name):
    world, at, _ = SINGLE_ROWS[name]
    for rise, usual_delay in ((1, 12), (3, 4)):
        runs = [Run.of(replace(world, rise=rise), seed, "slope", at=at) for seed in range(6)]
        firsts = [(run, page) for run in runs for page in run.pages(at)[:1]]
        assert len(firsts) >= 4
        assert np.median([run.block(page) - at for run, page in firsts]) <= usual_delay
        assert {page.variables[0] for _, page in firsts} == {"x0"}


@pytest.mark.parametrize("name", ["daily", "weekly", "monthly: a peak in December"])
def test_a_few_clear_breaks_stand_out_in_a_large_panel(name):
    world, at, _ = SINGLE_ROWS[name]
    run = Run.of(replace(world, series=500, broken=3, rise=3), 0, "slope", at + 12, at)
    found = {(page.series, page.variables[:1]) for page in run.pages(at)}
    assert found == {((f"s{row}",), ("x0",)) for row in range(3)}


@pytest.mark.parametrize("grid", [Grid("day", 7), Grid("month")], ids=lambda grid: grid.name)
@pytest.mark.parametrize("variables", [3, 40])
def test_slow_streams_stay_within_the_budget_from_their_first_rows(grid, variables):
    pages = 0
    for seed in range(30):
        stream = Stream(seed, blocks=200, rows=1, variables=variables, grid=grid)
        stream.error = autoregressive(stream.error, 0.6)
        pages += len(stream.pages())
    assert pages <= 30 * 200 / MonitorSettings().run_length(grid.seconds / 86_400)


def test_sparse_counts_do_not_cry_wolf():
    stream = Stream(0, blocks=400, rows=1, series=200)
    rates = np.exp(stream.rng.normal(-2, 1, (200, 1))) * np.ones(400)
    counts = stream.rng.poisson(rates).astype(float)
    scores = replace(stream.scores(), actual=counts, forecast=rates, steady=rates)
    assert sum(one.pages for one in stream.monitor().update(scores).incidents) <= 1


def test_the_budget_is_in_days_but_never_a_handful_of_looks():
    lengths = [MonitorSettings().run_length(days) for days in (1 / 24, 1, 2, 7, 30)]
    assert lengths == [730, 730, 365, 200, 200]
    assert MonitorSettings(false_page_every=7000).run_length(7) == 1000


def test_a_lean_that_was_always_there_is_a_state_and_no_page():
    for by, state in ((0, State.HOLDS), (3, State.NEVER_INVARIANT)):
        stream = Stream(1, rows=1).break_slope(0, by=by)
        monitor = stream.monitor()
        assert not any(one.pages for one in monitor.update(stream.scores()).incidents)
        assert monitor.state is state


@pytest.mark.parametrize("seed", range(3))
def test_a_slope_that_mostly_moves_the_level_is_named_and_sized_at_the_first_review(seed):
    world, at, _ = SINGLE_ROWS["daily: weekends, inputs far from zero"]
    (page,) = Run.of(replace(world, rise=3), seed, "slope", at + 12, at).pages(at)
    (change,) = page.details.changes
    assert change.variable == "x0"
    assert (change.before, change.slope) == pytest.approx((1, 3), abs=0.6)


@pytest.mark.parametrize(
    ("change", "kind"), [("noise", Kind.RISK_HIGH), ("level", Kind.INVARIANCE_REJECTED)]
)
def test_no_input_is_blamed_for_more_noise_or_a_new_level(change, kind):
    found = []
    for seed in range(40):
        stream = Stream(seed, blocks=150, rows=1)
        stream.error = stream.rng.normal(size=(1, 150))
        after = stream.error[:, 120:]
        after += 3 * after if change == "noise" else 4
        found += [(page.kind, page.variables) for page in stream.pages()]
    assert len(found) >= 30
    assert found.count((kind, ())) >= 0.85 * len(found)


def test_a_break_that_was_soon_mended_keeps_its_cause():
    found = []
    for seed in range(20):
        stream = Stream(seed, blocks=150, rows=1).break_slope(120, by=10).break_slope(126, by=-10)
        found += [(page.kind, page.variables) for page in stream.pages()]
    assert found.count((Kind.INVARIANCE_REJECTED, ("x0",))) >= 0.85 * len(found) > 8


def test_an_input_that_never_moved_before_is_named_with_no_earlier_slope():
    stream = Stream(0, blocks=230, rows=1)
    stream.inputs[0, :, 100:200] = 0
    (page,) = stream.break_slope(200, by=10).pages()
    assert (page.variables[0], page.details.changes) == ("x0", ())


def test_a_storys_likelihood_is_a_multivariate_t_summed_over_onsets():
    rng = np.random.default_rng(0)
    columns, errors = rng.normal(size=(7, 3)), 2 * rng.normal(size=7)
    spreads = np.array([6.0, 3.0, 0.0])
    (found,), _ = rivals._tell([rivals._Story(rivals.Cause.SLOPE, spreads, 0)], columns, errors)
    density = 0
    for onset in range(5):
        told = columns[onset + 1 :] * spreads
        shape = 1.2 * (np.eye(len(told)) + told @ told.T)
        density += (
            stats.t.pdf(errors[:onset], 12, scale=1.2**0.5).prod()
            * stats.t.pdf(errors[onset], 1, scale=6**0.5)
            * stats.multivariate_t(shape=shape, df=12).pdf(errors[onset + 1 :])
        )
    assert found == pytest.approx(np.log(density) + 7 / 2 * np.log(np.pi))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("named", [(), ("x0",)])
def test_a_slight_change_that_a_panel_shares_gets_its_cause(seed, named):
    stream = Stream(seed, blocks=230, rows=1, series=40)
    stream.error[:, 200:] += 0.7 * (stream.inputs[0, :, 200:] if named else 1)
    (page,) = (one for one in stream.pages() if stream.block(one.opened) >= 200)
    assert (page.kind, page.variables) == (Kind.INVARIANCE_REJECTED, named)
