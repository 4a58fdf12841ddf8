import json
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from robustcast._utils.errors import InputError
from robustcast._utils.packing import pack, unpack
from robustcast.monitoring.monitor import Monitor
from robustcast.monitoring.report import State
from robustcast.monitoring.settings import MonitorSettings
from robustcast.tables.grid import Grid
from tests.monitoring.streams import Stream, cut


def eventful(rows):
    stream = Stream(3, blocks=260, rows=rows, series=4).break_slope(150, series=1, by=3)
    stream.error[3, stream.at(0, 70)] = np.nan
    stream.error[2, stream.at(200, 210)] = np.nan
    stream.inputs[2, :, stream.at(100)] += 3
    stream.faults[1, 0, stream.at(120, 122)] = 2
    stream.planned[:, stream.at(153, 156)] = True
    return stream


def test_batches_restarts_repeats_and_late_series_change_nothing():
    stream = eventful(24)
    log, at_once = stream.log(), stream.monitor(risk_limit=9)
    whole = at_once.update(log)
    assert len({incident.kind for incident in whole.incidents}) >= 4

    monitor, reports = stream.monitor(risk_limit=9), []
    for first, end in pairwise([0, 1, 2, 40, 70, 121, *range(150, 156), 205, 260]):
        batch = cut(log, max(first - 3, 0), end, series=3 if end <= 70 else None)
        reports.append(monitor.update(batch))
        monitor = unpack(Monitor, pack(monitor))
    incidents = {one.key: one for report in reports for one in report.incidents}
    assert tuple(incidents.values()) == whole.incidents
    assert_frame_equal(pl.concat(report.risk for report in reports), whole.risk)
    assert_frame_equal(pl.concat(report.evidence for report in reports), whole.evidence)
    assert monitor.invariance() == at_once.invariance()


def test_a_revised_block_is_not_new_evidence():
    stream = Stream(0, blocks=120)
    monitor = stream.monitor()
    monitor.update(stream.log())
    before = pack(replace(monitor, figures=None, checksums=None))
    stream.error += 0.1
    report = monitor.update(stream.log())
    assert (report.evidence.height, report.incidents, report.judged) == (0, (), ())
    assert pack(replace(monitor, figures=None, checksums=None)) == before
    report = monitor.update(stream.break_slope(100, by=9).log())
    assert (report.incidents, report.evidence.height) == ((), 0)


def test_series_are_matched_by_name_when_a_replay_reorders_them():
    stream = eventful(24)
    log = stream.log()
    monitor = stream.monitor()
    monitor.update(cut(log, 0, 130))
    for name in ("error", "inputs", "faults"):
        setattr(stream, name, getattr(stream, name)[..., ::-1, :])
    later = monitor.update(replace(stream.log(), series=log.series[::-1]))
    expected = stream.monitor().update(log).risk.tail(later.risk.height)
    assert_frame_equal(later.risk, expected)


def test_tracked_figures_match_a_direct_computation():
    stream = Stream(1, blocks=80, series=2)
    stream.error[0, ::7] = np.nan
    risk = stream.monitor().update(cut(stream.log(), 0, 79)).risk
    blocks = np.split(stream.error, 80, axis=1)[:79]
    for series, rows in (("s0", 0), (None, slice(None))):
        own = risk.filter(pl.col("series").eq_missing(series))
        risks = [np.nanmean(block[rows] ** 2) for block in blocks]
        errors = np.hstack(blocks)[rows]
        inside = np.abs(errors[~np.isnan(errors)]) <= 1.5
        np.testing.assert_allclose(own["risk"], risks, rtol=1e-6)
        assert own["q95"][-1] == pytest.approx(np.quantile(risks, 0.95))
        assert own["q50"][-1] == pytest.approx(np.median(risks))
        assert own["coverage_80"][-1] == pytest.approx(np.mean(inside))
    assert set(risk["gamma"]) == {2}


def test_shift_strength_is_about_one_until_block_means_move():
    stream = Stream(2)
    stream.error[:, stream.at(280)] += 3
    shift = stream.monitor().update(stream.log()).risk.drop_nulls("series")["shift"]
    assert shift[60:280].mean() == pytest.approx(1, abs=0.4)
    assert shift[-15] > 5


def test_states():
    stream = Stream(0).break_slope(200).break_slope(212, by=-1)
    log, monitor, states = stream.log(), stream.monitor(), []
    assert monitor.invariance() is None
    for first, end in pairwise([0, 40, 190, 212, 300]):
        states.append(monitor.state)
        monitor.update(cut(log, first, end))
    unknown = State.INSUFFICIENT_EVIDENCE
    assert [*states, monitor.state] == [unknown, unknown, State.HOLDS, State.BROKEN, State.HOLDS]


def test_a_relation_that_never_held_is_a_state_and_no_page():
    stream = Stream(1, blocks=150).break_slope(0)
    monitor = stream.monitor()
    assert not any(incident.pages for incident in monitor.update(stream.log()).incidents)
    assert monitor.state is State.NEVER_INVARIANT


def test_no_recent_evidence_is_not_health():
    stream = Stream(0, blocks=150)
    stream.faults[0, :, stream.at(130)] = 1
    monitor = stream.monitor()
    monitor.update(stream.log())
    assert monitor.state is State.INSUFFICIENT_EVIDENCE


def test_icp_across_cities_rejects_only_when_one_differs():
    same, different = (Stream(4, blocks=100, series=3) for _ in range(2))
    different.break_slope(0, series=2)
    found = []
    for stream in (same, different):
        monitor = stream.monitor()
        monitor.update(stream.log())
        found.append(monitor.invariance())
    assert found[0].environments == ("s0", "s1", "s2")
    assert [result.rejected for result in found] == [False, True]
    assert not monitor.invariance("time").rejected


@pytest.mark.parametrize(
    ("rows", "variables", "grid"),
    [
        (1, 0, Grid("day")),
        (24, 0, None),
        (1440, 1, None),
        (2, 2, None),
        (1, 125, Grid("month")),
        (1, 2, Grid("day", 7, timezone="Europe/Berlin")),
    ],
)
def test_a_change_of_level_is_caught_in_any_shape_of_stream(rows, variables, grid):
    stream = Stream(6, blocks=140, rows=rows, variables=variables, grid=grid)
    stream.error[:, stream.at(100)] += 6
    monitor = stream.monitor()
    (page,) = (one for one in monitor.update(stream.log()).incidents if one.pages)
    assert 100 <= stream.block(page.opened) <= 107
    assert page.kind in ("invariance_rejected", "risk_high")
    assert page.details.bias == pytest.approx(6, abs=1)
    json.dumps(page.as_dict(), allow_nan=False)
    assert unpack(Monitor, pack(monitor)).invariance() == monitor.invariance()


@pytest.mark.parametrize("rows", [1, 24])
def test_degenerate_columns_and_series_give_finite_answers(rows):
    for seed in (0, 3, 7):
        stream = Stream(seed, blocks=200, rows=rows, series=4, variables=5)
        stream.inputs[1] = 0.1
        stream.inputs[2] = stream.inputs[0]
        stream.inputs[3] = np.nan
        stream.inputs[4] = (stream.rng.random((4, 200)) < 0.05).repeat(rows, axis=1)
        stream.error[1], stream.error[2] = 0, np.nan
        stream.error[stream.rng.random(stream.error.shape) < 0.2] = np.nan
        stream.break_slope(20 + 20 * seed, by=10.0**seed)
        monitor = stream.monitor()
        report = monitor.update(stream.log())
        json.dumps([incident.as_dict() for incident in report.incidents], allow_nan=False)
        assert report.evidence["evidence"].is_finite().all()
        assert not {"x1", "x3"} & {name for one in report.incidents for name in one.variables}
        assert all(np.isfinite(list(monitor.invariance().p_values.values())))


@pytest.mark.parametrize("value", [1e30, 1e300, np.inf])
@pytest.mark.parametrize("column", ["actual", "forecast", "steady", "inputs"])
def test_a_value_too_large_to_square_hides_no_later_break(column, value):
    stream = Stream(0, blocks=130, rows=1, series=2).break_slope(110, by=8)
    log, monitor = stream.log(), stream.monitor()
    values = getattr(log, column).copy()
    values[..., 0, 90] = value
    incidents = monitor.update(replace(log, **{column: values})).incidents
    json.dumps([incident.as_dict() for incident in incidents], allow_nan=False)
    assert [one.variables for one in incidents if one.pages] == [("x0",)]
    assert all(np.isfinite(list(monitor.invariance().p_values.values())))


def test_evidence_is_unknown_at_first_and_names_the_series():
    stream = Stream(1, blocks=205, series=3).break_slope(200, series=1, by=3)
    evidence = stream.monitor().update(stream.log()).evidence.filter(variable="x0")
    assert evidence["evidence"][:10].null_count() == 10
    assert evidence.sort("evidence", nulls_last=False).row(-1)[2:] == (
        pytest.approx(1.05, abs=0.1),
        "s1",
    )


def test_other_covariates_are_refused():
    monitor = Stream(0).monitor()
    monitor.update(Stream(0, blocks=5).log())
    with pytest.raises(InputError, match="new monitor"):
        monitor.update(Stream(0, blocks=9, variables=2).log())


@pytest.mark.parametrize(
    "setting",
    [
        {"false_page_every": 0},
        {"false_page_every": float("nan")},
        {"risk_limit": -1},
        {"risk_quantile": 90},
        {"pages": ("shocks",)},
    ],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        MonitorSettings(**setting)


def test_icp_says_which_effects_cannot_be_told():
    stream = Stream(4, variables=5)
    stream.inputs[1:3] = 0
    stream.inputs[1:3, :, stream.at(20, 21)] = 1
    stream.inputs[2, :, stream.at(280, 281)] = 1
    stream.inputs[4] = stream.inputs[3]
    monitor = stream.monitor()
    monitor.update(stream.log())
    found = monitor.invariance()
    assert "x1" not in found.variables
    assert found.intervals["x2"] == found.intervals["x3"] == (None, None)
    assert found.intervals["x0"][0] < 1 < found.intervals["x0"][1] < 1.3
    assert "The effect of x1, x2, x3 and x4 cannot be told" in found.summary


def test_a_rejection_by_icp_is_explained_where_the_forecasts_hold():
    stream = Stream(4, blocks=100, series=3)
    log = stream.log()
    own = np.array([0, 0, 2])[:, None] * stream.inputs[0]
    monitor = stream.monitor()
    known = log.forecast + own
    monitor.update(replace(log, actual=log.actual + own, forecast=known, steady=known))
    assert (monitor.state, monitor.invariance().rejected) == (State.HOLDS, True)
    assert "That alone is no break" in monitor.invariance().summary


def test_a_new_series_has_no_quantiles_to_be_ranked_by():
    stream = Stream(0, blocks=40, series=2)
    stream.error[1, stream.at(0, 25)] = np.nan
    own = stream.monitor().update(stream.log()).risk.filter(series="s1")
    assert own["risk"].null_count() == 0
    assert own["q90"].is_null().to_list() == [True] * 11 + [False] * 4


def test_a_category_is_named_with_no_unit_whatever_its_codes():
    stream = Stream(1, blocks=215)
    weather = stream.rng.integers(3, size=stream.error.shape)
    effect = np.array([0, 3, -2])[weather]
    stream.error[:, stream.at(200)] -= effect[:, stream.at(200)]
    log, monitor = stream.log(), stream.monitor()
    log = replace(log, actual=log.actual + effect, forecast=log.forecast + effect, steady=None)
    for labels, codes, blocks in (
        (("fog", "rain", "sun"), weather, (0, 150)),
        (("sun", "fog", "rain"), (weather + 1) % 3, (150, 215)),
    ):
        coded = replace(log, inputs=np.vstack([log.inputs[:2], [codes]]), labels={"x2": labels})
        report = monitor.update(cut(coded, *blocks))
    (page,) = (incident for incident in report.incidents if incident.kind != "shock")
    assert (page.variables, stream.block(page.since)) == (("x2",), pytest.approx(200, abs=1))
    assert "unit of" not in page.message


@pytest.mark.parametrize("block", [3, 8])
def test_one_absurd_early_forecast_hides_no_later_break(block):
    stream = Stream(0, rows=1).break_slope(250, by=6)
    log = stream.log()
    log.forecast[0, block] = 1e7
    pages = [each for each in stream.monitor().update(log).incidents if each.pages]
    assert pages[-1].variables == ("x0",)
    assert stream.grid.period_of(pages[-1].opened) in range(250, 264)
