"""Data finer than daily is judged within the day, and its pattern is a variable."""

from dataclasses import replace
from datetime import datetime, timedelta
from itertools import product

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.signal import lfilter

import robustcast as rc
from robustcast._utils.packing import pack, unpack
from robustcast.monitoring.report import State
from robustcast.monitoring.settings import Kind
from tests.monitoring.streams import Stream, autoregressive


def hours_after(stream, block, time):
    return (stream.grid.period_of(time) - block * stream.rows) * 24 / stream.rows


@pytest.mark.parametrize("rows", [24, 288])
def test_a_gross_change_of_slope_pages_within_hours(rows):
    streams = [Stream(seed, blocks=62, rows=rows).break_slope(60, by=5) for seed in range(7)]
    pages = [stream.pages()[-1] for stream in streams]
    assert {page.variables for page in pages} == {("x0",)}
    assert np.median([hours_after(streams[0], 60, page.raised) for page in pages]) <= 12


@pytest.mark.parametrize(
    "bad", [lambda error: error + 8, lambda error: error - 40, lambda error: 6 * error]
)
def test_a_bad_day_is_a_shock_within_hours_and_pages_nobody(bad):
    for seed, hour in enumerate((0, 9, 18)):
        stream = Stream(seed, blocks=66)
        day = slice(60 * 24 + hour, 61 * 24 + hour)
        stream.error[:, day] = bad(stream.error[:, day])
        incidents = [one for one in stream.incidents() if stream.block(one.opened) >= 60]
        assert {one.kind for one in incidents} == {Kind.SHOCK}
        assert 0 < hours_after(stream, 60, incidents[0].raised) - hour <= 12


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [(5, 0, "the 08:00 and 17:00 peaks have gone"), (0, 5, "higher, and 17:00 runs")],
)
def test_a_changed_pattern_pages_though_the_forecast_adapts_in_a_day(before, after, words):
    for seed in range(4):
        stream, hour = Stream(seed, blocks=85), np.arange(85 * 24)
        peaks, log = np.isin(hour % 24, (8, 17)), stream.log()
        actual = log.actual + peaks * np.where(hour < 80 * 24, before, after)
        forecast = log.forecast + peaks * np.where(hour < 81 * 24, before, after)
        report = stream.monitor().update(
            replace(log, actual=actual, forecast=forecast, steady=None)
        )
        page = [one for one in report.incidents if one.pages][-1]
        assert (page.variables, words in page.message) == (("daily pattern",), True)
        assert 24 < hours_after(stream, 80, page.raised) <= 96


def test_a_change_that_the_forecast_foresaw_pages_nobody():
    pages = {True: 0, False: 0}
    for seed, foreseen in product(range(6), pages):
        stream = Stream(seed, blocks=66)
        log, rise = stream.log(), 4.0 * (np.arange(66 * 24) >= 60 * 24)
        log = replace(
            log, actual=log.actual + rise, forecast=log.forecast + rise * foreseen, steady=None
        )
        pages[foreseen] += any(one.pages for one in stream.monitor().update(log).incidents)
    assert pages[True] <= 1 < 6 == pages[False]


def test_a_season_that_the_forecast_follows_pages_nobody():
    pages = 0
    for seed in range(2):
        stream = Stream(seed, blocks=500)
        log, season = stream.log(), 1.5 * np.sin(2 * np.pi * np.arange(500 * 24) / (365 * 24))
        days = (season + stream.error).reshape(500, 24).mean(axis=1)
        learnt = lfilter([0, 0.15], [1, -0.85], days).repeat(24)
        log = replace(log, actual=log.actual + season, forecast=log.forecast + learnt)
        pages += sum(one.pages for one in stream.monitor().update(log).incidents)
    assert pages <= 1


def test_a_forecast_that_goes_wrong_by_itself_is_high_risk():
    stream = Stream(1, blocks=90)
    log = stream.log()
    wrong = replace(log, forecast=log.forecast + 4 * (np.arange(90 * 24) >= 80 * 24), steady=None)
    (page,) = (one for one in stream.monitor().update(wrong).incidents if one.pages)
    assert (page.kind, page.details.of_forecast) == (Kind.RISK_HIGH, True)
    assert "below the forecast" in page.message


def test_a_bad_release_of_a_watched_forecast_pages_in_a_day_and_names_its_input():
    for seed in range(5):
        stream = Stream(seed, blocks=62)
        log = stream.log()
        released = log.forecast + 3 * stream.inputs[1] * (np.arange(62 * 24) >= 60 * 24)
        monitor = stream.monitor()
        report = monitor.update(replace(log, external={"theirs": released}).watching("theirs"))
        (page,) = (one for one in report.incidents if one.pages)
        assert 0 < hours_after(stream, 60, page.raised) <= 24
        assert (page.kind, page.variables) == (Kind.RISK_HIGH, ("x1",))
        assert page.message.startswith("The forecast of s0 changed around")
        assert "in the effect of x1, while the actual values behave as before" in page.message
        assert monitor.state is not State.BROKEN


def minutes(seed, days, correlation):
    stream = Stream(seed, blocks=days, rows=288, variables=1)
    stream.error = autoregressive(stream.rng.normal(size=stream.error.shape), correlation)
    return stream


@pytest.mark.parametrize("correlation", [0, 0.98])
@pytest.mark.parametrize(("rows", "by"), [(1, 8), (4, -8), (11, 8), (288, 8)])
def test_a_gross_event_of_minutes_is_recorded_with_three_days_of_history(correlation, rows, by):
    recorded = 0
    for seed in range(10):
        stream, start = minutes(seed, 4, correlation), 3 * 288 + 19 * seed + 1
        stream.error[:, start : start + rows] += by
        raised = [stream.grid.period_of(one.raised) - start for one in stream.incidents()]
        recorded += any(0 < delay <= 24 for delay in raised)
    assert recorded >= 9


@pytest.mark.parametrize("correlation", [0, 0.98])
def test_quiet_minutes_leave_under_one_record_a_month(correlation):
    assert sum(len(minutes(seed, 60, correlation).incidents()) for seed in range(4)) < 8


@pytest.mark.parametrize("rows", [24, 96])
def test_row_by_row_through_restarts_gives_the_result_of_one_log(rows):
    stream = Stream(0, blocks=52, rows=rows, series=2).break_slope(50, by=5)
    log, monitor, start = stream.log(), stream.monitor(), 50 * rows
    whole, reports = stream.monitor().update(log), [monitor.update(log.cut(0, start))]
    for first in range(start, log.stop, rows // 6 + 1):
        monitor = unpack(rc.Monitor, pack(monitor))
        reports.append(monitor.update(log.cut(first, first + rows // 6 + 1)))
    incidents = {one.key: one for report in reports for one in report.incidents}
    assert tuple(incidents.values()) == whole.incidents
    assert whole.incidents[-1].raised
    risk = pl.concat(report.risk for report in reports).unique(["time", "series"], keep="last")
    assert_frame_equal(risk, whole.risk, check_row_order=False, rel_tol=1e-4)


def frame_of(hours, zone=None):
    start = datetime(2025, 2, 1)
    time = pl.datetime_range(start, start + timedelta(days=80), "1h", time_zone=zone, eager=True)[
        :hours
    ]
    price, noise = np.random.default_rng(0).normal(size=(2, hours))
    theirs = 50 - 2 * price
    return pl.DataFrame({"time": time, "price": price, "theirs": theirs, "sales": theirs + noise})


@pytest.mark.parametrize(
    ("value", "hours", "words"),
    [
        (pl.lit(47.0), 8, "stuck"),
        (pl.col("sales") * 1000, 1, "hundredfold"),
        (pl.lit(-9999.0), 1, "placeholder"),
    ],
)
def test_a_fault_in_a_plain_frame_pages_within_hours(value, hours, words):
    frame = frame_of(24 * 41)
    onset = frame["time"][24 * 40 + 3]
    frame = frame.with_columns(
        sales=pl.when(pl.col("time") >= onset).then(value).otherwise("sales")
    )
    log = rc.ForecastLog.from_frame(
        frame.to_pandas(), time="time", actual="sales", forecast="theirs", inputs="price"
    )
    (page,) = (
        one for one in rc.Monitor(log.grid, target="sales").update(log).incidents if one.pages
    )
    assert (page.kind, page.raised) == (Kind.DATA_FAULT, onset + timedelta(hours=hours))
    assert words in page.message


def test_blocks_are_local_days_through_a_clock_change_and_absent_diagnostics_are_null():
    frame = frame_of(24 * 60 - 1, "Europe/Berlin")
    log = rc.ForecastLog.from_frame(frame, time="time", actual="sales", forecast="theirs")
    risk = rc.Monitor(log.grid).update(log).risk.filter(pl.col("series").is_null())
    expected = frame.group_by(pl.col("time").dt.truncate("1d"), maintain_order=True).agg(
        rows=pl.len(), risk=((pl.col("sales") - pl.col("theirs")) ** 2).mean()
    )
    assert 23 in expected["rows"]
    assert_frame_equal(risk.select(expected.columns), expected, check_dtypes=False)
    assert risk["coverage_80"].count() == risk["gamma"].count() == 0


def test_a_forecast_that_holds_text_is_refused():
    frame = frame_of(48).with_columns(theirs=pl.lit("high"))
    with pytest.raises(rc.InputError, match="'theirs' holds text"):
        rc.ForecastLog.from_frame(frame, time="time", actual="sales", forecast="theirs")


@pytest.mark.parametrize(
    ("rows", "hours", "window"),
    [
        (24, (17, 18), "from 1970-02-10 17:00 to 18:00"),
        (96, (23, 24), "from 1970-02-10 23:00 to 1970-02-11 00:00"),
        (24, (22, 27), "from 1970-02-10 22:00 to 1970-02-11 03:00"),
        (1, (0, 24), "on 1970-02-10"),
        (1, (0, 48), "from 1970-02-10 to 1970-02-11"),
    ],
)
def test_a_shock_names_the_time_whose_error_it_gives(rows, hours, window):
    stream = Stream(0, blocks=43, rows=rows)
    start, stop = (40 * rows + hour * rows // 24 for hour in hours)
    stream.error[:, start:stop] = 500
    *_, shock = stream.monitor().update(stream.log().cut(0, stop)).incidents
    assert shock.details.window == window
    assert f"s0 {window}. The error (RMSE) was 500 in that time, against" in shock.message


def test_a_break_names_the_hours_whose_error_it_gives():
    stream = Stream(0, blocks=62).break_slope(60, by=5)
    page = stream.first_page(60)
    since = datetime.fromisoformat(page.details.window[5:21])
    errors = stream.error[0, stream.grid.period_of(since) : stream.grid.period_of(page.raised)]
    assert page.details.error == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-5)
    assert f"{page.raised:%H:%M}, against a usual" in page.message
