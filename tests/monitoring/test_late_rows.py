"""Rows that come late, out of order or wrong. Each is judged once, when it is whole."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from robustcast._utils.packing import pack, unpack
from robustcast.monitoring.monitor import Monitor
from robustcast.monitoring.settings import Kind
from tests.monitoring.streams import Stream


def as_known(log, day, target_days, input_days=0):
    """The log on a day, given the day on which each target and each input arrives."""
    actual = np.where(target_days <= day, log.actual, np.nan)
    return replace(log, actual=actual, inputs=np.where(input_days <= day, log.inputs, np.nan))


def replayed(stream, days, *arrivals):
    """Gives the reports of each day's log, and how often each row was judged."""
    log, monitor, reports = stream.log(), stream.monitor(), []
    counts = np.zeros(log.actual.shape, int)
    for day in days:
        known = as_known(log, day, *arrivals).cut(0, (day + 1) * stream.rows)
        reports.append(monitor.update(known, complete=True))
        monitor = unpack(Monitor, pack(monitor))
        for judged in reports[-1].judged:
            counts[:, judged.log.start : judged.log.stop] += judged.rows
    return reports, counts


def incidents_of(reports):
    return list({one.key: one for report in reports for one in report.incidents}.values())


@pytest.mark.parametrize("rows", [1, 96])
def test_rows_in_any_order_are_each_judged_once_and_give_the_same_figures(rows):
    stream = Stream(0, blocks=60, rows=rows, series=3)
    day = np.arange(60 * rows) // rows
    targets, inputs = day + stream.rng.integers(8, size=(2, 3, len(day))) * (day > 45)
    reports, counts = replayed(stream, range(45, 68), targets, inputs)
    assert (counts == 1).all()
    risk = pl.concat(report.risk for report in reports).unique(["time", "series"], keep="last")
    expected = stream.monitor().update(stream.log()).risk
    assert_frame_equal(risk, expected, check_row_order=False, rel_tol=1e-4)


@pytest.mark.parametrize(("target_delay", "input_delay"), [(7, 0), (0, 1)])
def test_a_series_that_is_always_late_is_not_stale_and_its_break_pages(target_delay, input_delay):
    stream = Stream(0, blocks=125, rows=1, series=3).break_slope(105, series=2, by=10)
    day, late = np.arange(125), np.array([[0], [0], [1]])
    arrivals = day + late * target_delay, day + late * input_delay
    # The last gap is downtime, after which every series catches up at once.
    reports, counts = replayed(stream, [80, *range(95, 116), 124], *arrivals)
    (page,) = (
        one for one in incidents_of(reports[1:]) if one.pages and stream.block(one.opened) > 80
    )
    assert (page.series, page.variables) == (("s2",), ("x0",))
    assert counts[2].sum() == 125 - target_delay - input_delay


def test_an_input_that_never_comes_does_not_leave_its_series_unwatched():
    stream = Stream(0, blocks=100, rows=1, series=2)
    day = np.arange(100)
    inputs = np.where(day >= 70, [[[0], [999]], [[0], [0]], [[0], [0]]], 0)
    reports, counts = replayed(stream, range(69, 100), day, inputs)
    assert (counts == 1).all()
    faults = [one for one in incidents_of(reports) if one.kind is Kind.DATA_FAULT]
    assert [(one.variables, one.pages) for one in faults] == [(("x0",), False)]


def test_a_watched_forecast_that_stops_pages():
    stream = Stream(0, blocks=60, rows=1)
    log = stream.log()
    log.forecast[:, 50:] = np.nan
    (page,) = (one for one in stream.monitor().update(log).incidents if one.pages)
    assert "the forecast has stopped arriving" in page.message


@pytest.mark.parametrize("mend", ["corrected", "withdrawn", "truncated"])
def test_wrong_values_that_are_mended_close_their_incident_and_leave_no_trace(mend):
    stream = Stream(1, blocks=140, rows=1, series=2).break_slope(125, by=8)
    log, monitor = stream.log(), stream.monitor()
    wrong = replace(log, actual=log.actual + [[30], [0]] * (np.arange(140) >= 100)).cut(0, 108)
    (page,) = (one for one in monitor.update(wrong).incidents if one.pages)
    if mend == "withdrawn":
        log.actual[0, 100:108] = np.nan
    closed = (
        monitor.truncate(100)
        if mend == "truncated"
        else monitor.update(log.cut(90, 108), complete=True).incidents
    )
    assert [(one.key, "corrected or withdrawn" in one.message) for one in closed] == [
        (page.key, True)
    ]
    (later,) = (one for one in monitor.update(log.cut(100, 140)).incidents if one.pages)
    assert (later.variables, stream.block(later.since)) == (("x0",), pytest.approx(125, abs=2))


def test_a_revision_that_leaves_the_break_in_place_leaves_its_incident_open():
    stream = Stream(1, blocks=108, rows=1).break_slope(100, by=10)
    monitor = stream.monitor()
    monitor.update(stream.log())
    monitor.update(stream.break_slope(100, by=10).log())
    assert [one.kind for one in monitor.incidents if one.pages] == [Kind.INVARIANCE_REJECTED]


def test_a_row_from_the_far_future_does_not_blind_the_monitor():
    stream = Stream(1, blocks=400, rows=1, series=2).break_slope(110, by=10)
    log, monitor = stream.log(), stream.monitor()
    monitor.update(log.cut(0, 100))
    monitor.update(log.cut(399, 400))
    report = monitor.update(log.cut(100, 120))
    assert [one.variables for one in report.incidents if one.pages] == [("x0",)]


@pytest.mark.parametrize(("left", "closes"), [(0, True), (np.nan, True), (100, False)])
def test_a_shock_closes_when_its_value_is_corrected_or_withdrawn(left, closes):
    stream = Stream(1, blocks=100, rows=1)
    log, monitor = stream.log(), stream.monitor()
    last = np.arange(100) == 99
    monitor.update(replace(log, actual=log.actual + 200 * last))
    assert [one.kind for one in monitor.incidents] == [Kind.SHOCK]
    mended = np.where(last, log.forecast + left, log.actual)
    changes = monitor.update(replace(log, actual=mended), complete=True).incidents
    assert [bool(one.closed) for one in changes] == [True] * closes
    assert len(monitor.incidents) == (not closes)


def test_a_corrected_hour_raises_no_shock_in_the_hours_after():
    stream = Stream(1, blocks=60)
    stream.error[:, stream.at(59)] = 0.5
    log, monitor, stop = stream.log(), stream.monitor(), 59 * 24 + 12
    monitor.update(
        replace(log, actual=log.actual + 200 * (np.arange(1440) == stop - 1)).cut(0, stop)
    )
    assert [one.kind for one in monitor.incidents] == [Kind.SHOCK]
    monitor.update(log.cut(0, stop), complete=True)
    assert not monitor.update(log.cut(0, stop + 3), complete=True).incidents
    assert not monitor.incidents


def figures_of(*reports):
    rows = pl.concat(report.risk for report in reports).unique(["time", "series"], keep="last")
    return rows.filter(pl.col("rows") > 0)


@pytest.mark.parametrize("rows", [1, 96])
@pytest.mark.parametrize("age", [1, 60, 90])
@pytest.mark.parametrize("mend", ["corrected", "withdrawn", "swapped"])
def test_figures_follow_a_changed_target_as_if_it_had_always_been_so(mend, age, rows):
    stream = Stream(0, blocks=205, rows=rows, series=3)
    log, monitor = replace(stream.log(), totals=("s2",)), stream.monitor()
    wrong, period = log.actual.copy(), (200 - age) * rows
    if mend == "swapped":
        pair = [period, period + 1]
        wrong[1:, pair] = wrong[1:, pair[::-1]]
    else:
        wrong[1:, period] += 300
    if mend == "withdrawn":
        log.actual[1:, period] = np.nan
    first = monitor.update(replace(log, actual=wrong).cut(0, 200 * rows))
    monitor = unpack(Monitor, pack(monitor))
    second = monitor.update(log.cut(100 * rows, 205 * rows), complete=True)
    expected = stream.monitor().update(log).risk
    assert_frame_equal(figures_of(first, second), expected, check_row_order=False, rel_tol=1e-4)
    assert not second.correction.rows[0].any()
    assert monitor.update(log, complete=True).risk.is_empty()


def test_figures_stay_for_other_forecasts_for_part_of_a_block_and_for_rows_merely_left_out():
    stream = Stream(0, blocks=120, series=2)
    log, monitor = stream.log(), stream.monitor()
    monitor.update(log)
    changed = replace(log, actual=log.actual + 1)
    for other in (
        replace(log, forecast=log.forecast + 1),
        changed.cut(2405, 2430),
        changed.cut(0, 720),
    ):
        assert monitor.update(other, complete=True).risk.is_empty()
    changed.actual[:, ::24] = np.nan
    assert monitor.update(changed).risk.is_empty()
