"""Daily, weekly and monthly data, where a block is one row."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from robustcast.monitoring.diagnosis import hypotheses
from robustcast.monitoring.report import Cause, State
from robustcast.monitoring.settings import Kind
from robustcast.tables.grid import Grid
from tests.monitoring.streams import Stream, autoregressive

GRIDS = [Grid("day"), Grid("weekday"), Grid("day", 7), Grid("month")]


@pytest.mark.parametrize("grid", GRIDS, ids=lambda grid: grid.name)
@pytest.mark.parametrize("by", [6, 100])
@pytest.mark.slow(keep=3)
def test_a_gross_break_pages_once_in_a_few_rows_with_its_input(grid, by):
    delays, named = [], []
    for seed in range(20):
        stream = Stream(seed, blocks=130, rows=1, grid=grid).break_slope(100, variable=1, by=by)
        page, *again = (one for one in stream.pages() if stream.block(one.opened) >= 86)
        if stream.block(page.opened) < 100:
            continue  # A false page is still open.
        assert not again
        delays.append(stream.block(page.opened) - 100)
        named.append(page.variables == ("x1",))
        if seed < 4:
            assert stream.first_page(100).variables in {("x1",), ()}
    assert np.median(delays) <= 3
    assert sum(delay <= 5 for delay in delays) >= 15
    assert np.mean(named) >= 0.95


@pytest.mark.parametrize("grid", GRIDS, ids=lambda grid: grid.name)
def test_two_wild_rows_are_a_shock_and_no_page(grid):
    stream = Stream(0, blocks=130, rows=1, grid=grid)
    stream.error[:, 100:102] += 30 * stream.inputs[0, :, 100:102]
    assert Kind.SHOCK in {one.kind for one in stream.incidents()}
    assert stream.pages() == []


def test_a_few_clear_breaks_stand_out_in_a_large_panel():
    stream = Stream(0, blocks=150, rows=1, series=500).break_slope(130, series=slice(3), by=6)
    found = {(page.series, page.variables) for page in stream.pages()}
    assert found == {((f"s{row}",), ("x0",)) for row in range(3)}


@pytest.mark.parametrize("grid", [Grid("day", 7), Grid("month")], ids=lambda grid: grid.name)
@pytest.mark.parametrize("variables", [3, 40])
def test_slow_streams_stay_within_the_budget_from_their_first_rows(grid, variables):
    pages = 0
    for seed in range(20):
        stream = Stream(seed, blocks=200, rows=1, variables=variables, grid=grid)
        stream.error = autoregressive(stream.error, 0.6)
        pages += len(stream.pages())
    assert pages <= 20 * 200 / 730


def counted(stream, rates, forecast):
    counts = stream.rng.poisson(rates).astype(float)
    forecast = forecast * np.ones_like(counts)
    return replace(stream.log(), actual=counts, forecast=forecast, steady=forecast)


def test_sparse_counts_do_not_cry_wolf():
    stream = Stream(0, blocks=400, rows=1, series=200)
    rates = np.exp(stream.rng.normal(-2, 1, (200, 1))) * np.ones(400)
    assert (
        sum(one.pages for one in stream.monitor().update(counted(stream, rates, rates)).incidents)
        <= 1
    )


def test_counts_that_halve_page_within_four_weeks():
    caught = 0
    for seed in range(40):
        stream = Stream(seed, blocks=228, rows=1, variables=1)
        log = counted(stream, np.where(np.arange(228) < 200, 2.0, 1.0)[None], 2)
        incidents = stream.monitor().update(log).incidents
        caught += any(one.pages and stream.block(one.opened) >= 200 for one in incidents)
    assert caught >= 32


def test_counts_that_halve_page_though_an_input_has_just_shifted():
    stream = Stream(0, blocks=228, rows=1, variables=1)
    stream.inputs[..., 195:] += 3
    log = counted(stream, np.where(np.arange(228) < 200, 2.0, 1.0)[None], 2)
    later = [
        one for one in stream.monitor().update(log).incidents if stream.block(one.opened) > 195
    ]
    assert [one.pages for one in later if one.kind is not Kind.SHOCK] == [False, True]


def test_a_lean_that_was_always_there_is_a_state_and_no_page():
    for by, state in ((0, State.HOLDS), (3, State.NEVER_INVARIANT)):
        stream = Stream(1, rows=1).break_slope(0, by=by)
        monitor = stream.monitor()
        assert not any(one.pages for one in monitor.update(stream.log()).incidents)
        assert monitor.state is state


@pytest.mark.parametrize("seed", range(3))
def test_a_slope_that_mostly_moves_the_level_is_named_and_sized_at_the_first_review(seed):
    stream = Stream(seed, blocks=215, rows=1)
    stream.inputs += 5
    (page,) = stream.break_slope(200, by=6).pages()
    (change,) = page.details.changes
    assert change.variable == "x0"
    assert (change.before, change.slope) == pytest.approx((1, 6), abs=1)


@pytest.mark.parametrize(
    ("cause", "kind"), [(Cause.NOISE, Kind.RISK_HIGH), (Cause.LEVEL, Kind.INVARIANCE_REJECTED)]
)
def test_no_input_is_blamed_for_more_noise_or_a_new_level(cause, kind):
    named, found = [], []
    for seed in range(40):
        stream = Stream(seed, blocks=150, rows=1)
        stream.error = stream.rng.normal(size=(1, 150))
        after = stream.error[:, 120:]
        after += 3 * after if cause is Cause.NOISE else 4
        found += [(page.kind, page.variables) for page in stream.pages()]
        if seed < 15 and (page := stream.first_page(120)):
            named.append(page.details.cause)
            assert page.details.cause or "suspects are" in page.message
    assert len(named) >= 12
    assert len(named) - named.count(cause) - named.count(None) <= 1
    assert len(found) >= 30
    assert found.count((kind, ())) >= 0.85 * len(found)


def test_no_input_is_blamed_when_many_leap_at_once():
    stream = Stream(0, blocks=125, rows=1, variables=30, grid=Grid("month"))
    leaps = 15 * stream.rng.normal(size=(30, 1, 5))
    log = stream.log()
    log.inputs[..., 120:] += leaps
    log.actual[:, 120:] += 4 * leaps[7]
    (page,) = (one for one in stream.monitor().update(log).incidents if one.pages)
    assert (page.variables, page.details.cause) == ((), None)
    assert "several changes at once" in page.message


def test_a_weekend_peak_that_vanishes_is_named_in_words():
    stream = Stream(0, blocks=240, rows=1)
    weekend = 8.0 * np.isin((np.arange(240) + 3) % 7, (5, 6))
    log = stream.log()
    actual, forecast = log.actual + weekend * (np.arange(240) < 200), log.forecast + weekend
    incidents = (
        stream.monitor()
        .update(replace(log, actual=actual, forecast=forecast, steady=None))
        .incidents
    )
    (page,) = (one for one in incidents if one.pages)
    assert page.variables == ("weekly pattern",)
    assert "the Saturday and Sunday peaks have gone" in page.message


def test_a_break_that_was_soon_mended_keeps_its_cause():
    found = []
    for seed in range(10):
        stream = Stream(seed, blocks=150, rows=1).break_slope(120, by=10).break_slope(126, by=-10)
        found += [page.variables for page in stream.pages()]
    assert found.count(("x0",)) >= 0.7 * len(found) > 5


def test_a_regressions_marginal_likelihood_is_a_mixture_of_normal_laws():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(7, 3)) * [2, 3, 1]
    (found,), (fit,) = hypotheses.regress(
        (rows.T @ rows)[None], np.array([7.0]), [1, 2], hypotheses.CALM
    )
    errors, columns = rows[:, 0], rows[:, 1:]
    laws = [
        stats.multivariate_normal(cov=columns @ columns.T + s**2 * np.eye(7))
        for s in hypotheses.NOISE
    ]
    logs = hypotheses.CALM + [law.logpdf(errors) for law in laws]
    covariance = np.linalg.inv(
        columns.T @ columns / hypotheses.NOISE[logs.argmax()] ** 2 + np.eye(2)
    )
    assert fit == pytest.approx(
        covariance @ columns.T @ errors / hypotheses.NOISE[logs.argmax()] ** 2
    )
    moment = fit[0] ** 2 + covariance[0, 0]
    expected = (
        np.logaddexp.reduce(logs) + 7 / 2 * np.log(2 * np.pi) + np.log(2 * moment / (1 + moment))
    )
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("named", [(), ("x0",)])
def test_a_slight_change_that_a_panel_shares_gets_its_cause(seed, named):
    stream = Stream(seed, blocks=230, rows=1, series=40)
    stream.error[:, 200:] += 0.7 * (stream.inputs[0, :, 200:] if named else 1)
    (page,) = (one for one in stream.pages() if stream.block(one.opened) >= 200)
    assert (page.kind, page.variables) == (Kind.INVARIANCE_REJECTED, named)
