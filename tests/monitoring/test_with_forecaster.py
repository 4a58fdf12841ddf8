"""The monitor on the log of the default forecaster."""

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from robustcast._utils.packing import pack, unpack
from robustcast.forecasting.learner import Learner
from robustcast.forecasting.log import join
from robustcast.forecasting.settings import ModelSettings, Span
from robustcast.monitoring.monitor import Monitor
from robustcast.monitoring.settings import Kind
from robustcast.tables.columns import Columns
from robustcast.tables.read import read_table
from robustcast.tables.table import TARGET, TIME
from robustcast.tables.tidy import tidy
from robustcast_services import demo
from tests.monitoring.worlds import START, World, forecast_logs

BREAK = START + timedelta(days=70)


def incidents_of(table, horizon=24):
    monitor = Monitor(table.grid, target=table.columns.target)
    reports = [monitor.update(log) for log in forecast_logs(table, horizon)]
    return list({one.key: one for report in reports for one in report.incidents}.values())


def pages_after_the_break(table):
    return [one for one in incidents_of(table) if one.pages and one.opened >= BREAK]


def test_a_doubled_slope_is_one_page_with_its_size():
    (page,) = pages_after_the_break(World(noise=1).table(0, 100, "slope", 70))
    assert (page.kind, page.variables[0]) == (Kind.INVARIANCE_REJECTED, "x0")
    assert page.opened - BREAK <= timedelta(days=6)
    change = page.details.changes[0]
    assert (change.before, change.slope) == pytest.approx((1, 1), abs=0.35)


def test_the_cause_is_named_though_the_test_of_risk_is_the_quicker():
    columns = Columns(("time",), "pm10", ("city",), known=("traffic", "wind", "temperature"))
    # It ends before the first review, so the page is as it was sent.
    span = demo.BREAK_START - timedelta(days=45), demo.BREAK_START + timedelta(days=6)
    table = tidy(demo.simulate(1).filter(pl.col("time").is_between(*span)), columns)
    (page,) = (one for one in incidents_of(table) if one.pages and one.opened >= demo.BREAK_START)
    assert (page.kind, page.variables) == (Kind.INVARIANCE_REJECTED, ("traffic",))


def test_shifted_inputs_page_nobody():
    later = [
        one
        for one in incidents_of(World(noise=1).table(0, 90, "shift", 70))
        if one.since >= BREAK - timedelta(days=3)
    ]
    assert Kind.COVARIATE_SHIFT in {one.kind for one in later}
    assert not any(one.pages for one in later)


@pytest.mark.parametrize(
    ("column", "hours", "value"),
    [
        ("x0", 12, pl.lit(0.0)),
        (TARGET, 24 * 40, pl.col(TARGET) * 1000),
    ],
)
def test_bad_data_is_one_data_fault(column, hours, value):
    table = World(noise=1).table(0, 90 + hours // 48)
    start = BREAK + timedelta(hours=18)
    during = pl.col(TIME).is_between(start, start + timedelta(hours=hours), closed="left")
    damaged = table.frame.with_columns(pl.when(during).then(value).otherwise(column).alias(column))
    (page,) = pages_after_the_break(replace(table, frame=damaged))
    assert (page.kind, page.variables) == (Kind.DATA_FAULT, ("y" if column == TARGET else column,))


def test_the_weeks_after_a_planned_event_page_nobody():
    table, last = World(noise=1).table(0, 90), BREAK + timedelta(days=2)
    during = pl.col(TIME).dt.date().is_between(BREAK.date(), last.date())
    table = replace(table, frame=table.frame.with_columns(pl.col(TARGET) + 15 * during))
    settings = ModelSettings(events=(Span("sale", str(BREAK.date()), str(last.date())),))
    monitor = Monitor(table.grid)
    for log in Learner(table.grid, table.columns, 24, settings).advance(table):
        assert not any(one.pages and one.opened >= BREAK for one in monitor.update(log).incidents)


@pytest.mark.parametrize("seed", range(2))
def test_a_known_shutdown_that_flattens_the_week_is_no_new_pattern(seed):
    time = pl.datetime_range(START, START + timedelta(days=1000), "1d", eager=True)
    shut = time.dt.week().is_in([30, 31, 32, 52, 1]).to_numpy()
    mean = np.where(shut, 150, np.where(time.dt.weekday() > 5, 300, 1000))
    output = mean * np.random.default_rng(seed).normal(1, 0.04, len(time))
    frame = pl.DataFrame({"time": time, "y": output, "shutdown": 1.0 * shut})
    incidents = incidents_of(tidy(frame, Columns(("time",), "y", known=("shutdown",))), horizon=1)
    for page in (one for one in incidents if one.pages):
        assert (page.kind, page.variables) == (Kind.RISK_HIGH, ())
        assert page.details.error > 2 * page.details.usual_error


def test_a_plant_whose_shutdowns_the_forecast_has_learnt_pages_nobody(shared):
    columns = Columns(("ds",), "y", known=("shutdown",))
    incidents = real([shared / "faults/plant-false-page.csv"], columns)
    assert not any(one.pages and one.opened >= datetime(2023, 9, 9) for one in incidents)


def real(files, columns, until=datetime.max):
    table = read_table(sorted(files), columns)
    return incidents_of(replace(table, frame=table.frame.filter(pl.col(TIME) < until)), horizon=1)


def opened_within(incidents, first, last):
    first, last = datetime.fromisoformat(first), datetime.fromisoformat(last)
    return [one for one in incidents if first <= one.opened <= last]


def test_both_hurricanes_are_recorded_in_two_quiet_years(shared):
    known = ("temp", "atemp", "hum", "windspeed", "weathersit", "workingday", "holiday")
    incidents = real([shared / "data/bike/day.csv"], Columns(("dteday",), "cnt", known=known))
    assert opened_within(incidents, "2011-08-27", "2011-08-27")
    assert opened_within(incidents, "2012-10-29", "2012-10-30")
    assert len(incidents) <= 2 * 20
    assert sum(one.pages for one in incidents) <= 2 * 4


def test_the_pilots_strike_is_one_grouped_page(shared):
    columns = Columns(("Week",), "Passengers", ("Airports", "Class"))
    incidents = real(shared.glob("data/ansett/*.csv"), columns, until=datetime(1990, 6, 1))
    (page,) = (one for one in incidents if one.pages and one.opened >= datetime(1989, 7, 1))
    assert len(page.series) >= 15
    assert page.opened < datetime(1989, 9, 15)


def test_an_excluded_span_of_one_series_is_not_a_stale_feed():
    table = World("1d", series=2).table(0, 90)
    settings = ModelSettings(exclude=(Span("works", "2021-03-12", "2021-03-21", ("s1",)),))
    monitor = Monitor(table.grid)
    for log in Learner(table.grid, table.columns, 7, settings).advance(table):
        assert Kind.DATA_FAULT not in {one.kind for one in monitor.update(log).incidents}


@pytest.mark.parametrize(("step", "value"), [("1d", 11.0), ("1h", 0.0)])
def test_a_stuck_sensor_is_one_page_that_lasts_as_long_as_it_does(step, value):
    table, end = World(step, noise=0.5, level=12).table(0, 100), BREAK + timedelta(days=15)
    during = pl.col(TIME).is_between(BREAK, end, closed="left")
    damaged = table.frame.with_columns(pl.when(during).then(value).otherwise(TARGET).alias(TARGET))
    (page,) = pages_after_the_break(replace(table, frame=damaged))
    assert (page.kind, page.since) == (Kind.DATA_FAULT, BREAK)
    assert end <= page.closed <= end + timedelta(days=3)


def test_stuck_daily_values_give_the_same_incidents_in_any_batches_through_restarts():
    table = World("1d", noise=0.5, series=2).table(0, 110, "noise", 95)
    during = pl.col(TIME).is_between(BREAK, BREAK + timedelta(days=14))
    table = replace(table, frame=table.frame.with_columns(pl.col(TARGET) * ~during))
    monitor, found, log = Monitor(table.grid, target="y"), {}, join(forecast_logs(table, 7))
    whole, onset = Monitor(table.grid, target="y").update(log), table.grid.period_of(BREAK)
    for stop in (*range(onset, onset + 8), *range(onset + 8, log.stop + 5, 5)):
        monitor = unpack(Monitor, pack(monitor))
        report = monitor.update(log.cut(monitor.end, stop))
        found |= {one.key: one.message for one in report.incidents}
    assert any(key.startswith("fault") for key in found)
    assert found == {one.key: one.message for one in whole.incidents}
