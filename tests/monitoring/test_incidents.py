from dataclasses import replace

import numpy as np
import pytest

from robustcast.forecasting.log import Fault
from robustcast.monitoring.settings import Kind
from tests.monitoring.streams import Stream, autoregressive


def of_kind(incidents, kind):
    return [incident for incident in incidents if incident.kind is kind]


@pytest.mark.parametrize(("rows", "runs"), [(1, 16), (24, 5)])
def test_a_seasonal_stream_with_dependent_noise_stays_within_the_budget(rows, runs):
    pages = 0
    for seed in range(runs):
        stream = Stream(seed, blocks=730, rows=rows)
        season = np.sin(2 * np.pi * (np.arange(730 * rows) / (365 * rows) + stream.rng.random()))
        stream.inputs[0] += 1.5 * season
        stream.error *= np.exp(0.3 * season)
        pages += len(stream.pages())
    assert pages <= runs


def test_a_looser_budget_pages_more():
    counts = [
        len(Stream(0, blocks=730, rows=1, series=3).pages(false_page_every=every))
        for every in (30, 730, 100_000)
    ]
    assert 730 / 30 >= counts[0] > counts[1] >= counts[2] == 0


def test_a_large_panel_with_clustered_volatility_stays_near_the_budget():
    stream = Stream(0, blocks=730, rows=1, series=500, variables=1)
    stream.error *= np.exp(0.3 * autoregressive(stream.rng.normal(size=stream.error.shape), 0.9))
    assert len(stream.pages()) <= 2


def test_a_changed_slope_is_caught_named_dated_sized_and_resolved():
    delays, named, sizes, onsets, counts = [], [], [], [], []
    for seed in range(10):
        stream = Stream(seed, blocks=150)
        # A second input moves with the culprit, and must not take the blame.
        stream.inputs[0] = 0.7 * (stream.inputs[0] + stream.inputs[1])
        pages = stream.break_slope(80, variable=1).pages()
        page, *_ = pages = [one for one in pages if stream.block(one.opened) >= 80]
        counts.append(len(pages))
        delays.append(stream.block(page.opened) - 80)
        onsets.append(stream.block(page.since) - 80)
        named.append(page.variables == ("x1",))
        sizes.append((page.details.changes[0].before, page.details.changes[0].slope))
        assert page.closed is not None
        assert page.details.icp is not None
    assert np.median(delays) <= 4
    assert max(delays) < 14
    assert np.mean(named) >= 0.9
    assert np.mean(counts) <= 1.1
    assert np.median(np.abs(onsets)) <= 1
    assert np.median(sizes, axis=0) == pytest.approx([1, 1], abs=0.1)


def test_the_message_says_what_where_when_and_how_much():
    (page,) = Stream(1, series=3).break_slope(200, series=2, variable=1, by=2).pages()
    assert (page.series, page.variables) == (("s2",), ("x1",))
    assert page.message.startswith(f"The effect of x1 on s2 changed around {page.since:%Y-%m-%d}.")
    assert "now adds about 2.9" in page.message
    assert "where it added 0.9" in page.message
    assert page.details.icp.rejected


def test_a_slope_is_named_though_the_model_chases_the_jump_in_level_that_it_causes():
    stream = Stream(1)
    stream.inputs += 10
    log = stream.break_slope(200).log()
    learnt = 10 * (1 - 0.6 ** (np.arange(300) - 200).clip(0)).repeat(24)
    chased = replace(log, forecast=log.forecast + learnt, steady=log.steady + learnt)
    (page,) = (one for one in stream.monitor().update(chased).incidents if one.pages)
    assert page.variables == ("x0",)
    assert page.details.changes[0].slope == pytest.approx(1, abs=0.15)


def test_a_significant_change_too_small_to_matter_pages_nobody():
    assert Stream(0, blocks=80, rows=1440).break_slope(60, by=0.15).pages() == []
    assert len(Stream(0, blocks=80, rows=1440).break_slope(60, by=0.8).pages()) == 1


def test_shifted_inputs_are_recorded_and_page_nobody():
    stream = Stream(1)
    stream.inputs[..., stream.at(200)] += 2
    incidents = stream.incidents()
    (shift,) = of_kind(incidents, Kind.COVARIATE_SHIFT)
    assert sorted(shift.variables) == ["x0", "x1", "x2"]
    assert not any(incident.pages for incident in incidents)


def test_more_noise_is_high_risk_and_not_a_broken_relation():
    stream = Stream(1)
    stream.error[:, stream.at(200)] *= 3
    (page,) = stream.pages()
    assert page.kind is Kind.RISK_HIGH
    assert page.details.error / page.details.usual_error == pytest.approx(3, rel=0.3)
    assert "new level" in page.message


def test_the_users_limit_pages_once_and_holds_until_the_quantile_falls():
    stream = Stream(0, blocks=400)
    stream.error[:, stream.at(0, 150)] *= 3
    (page,) = stream.pages(risk_limit=8)
    assert page.kind is Kind.RISK_HIGH
    assert "above the limit of 8" in page.message
    assert 150 < stream.block(page.closed) < 250


def test_a_shock_is_seen_after_a_short_reference_with_an_empty_block():
    stream = Stream(0, blocks=21)
    stream.error[:, stream.at(7, 8)] = np.nan
    stream.error[:, stream.at(20)] = 10
    *_, shock = stream.incidents()
    assert (shock.kind, shock.pages, stream.block(shock.opened)) == (Kind.SHOCK, False, 20)
    assert "over 20 earlier blocks" in shock.message
    assert stream.pages(pages=(Kind.SHOCK,))


def test_a_planned_week_pages_nobody_and_a_real_break_then_is_still_seen():
    stream = Stream(1)
    stream.error[:, stream.at(200, 207)] -= 8
    assert stream.pages()
    stream.planned[:, stream.at(200, 207)] = True
    assert stream.pages() == []
    assert any("planned" in shock.message for shock in of_kind(stream.incidents(), Kind.SHOCK))
    (page,) = stream.break_slope(203, by=2).pages()
    assert page.variables == ("x0",)


def test_a_holiday_in_most_blocks_does_not_blind_the_monitor():
    stream = Stream(0, rows=1)
    stream.planned[:] = np.arange(300) % 12 < 10
    stream.error[:, 200:] += 6
    assert 200 <= stream.block(stream.pages()[0].opened) < 207


def test_a_stuck_sensor_is_one_data_fault_and_no_model_alert():
    stream = Stream(2, series=2)
    stuck = slice(200 * 24 + 18, 201 * 24 + 6)
    stream.error[1, stuck], stream.faults[0, 1, stuck] = -50, Fault.STUCK
    incidents = [one for one in stream.incidents() if 199 < stream.block(one.opened) < 215]
    (fault,) = incidents
    assert (fault.kind, fault.series, fault.variables) == (Kind.DATA_FAULT, ("s1",), ("y",))
    assert fault.pages
    assert fault.closed


def test_a_lasting_fault_silences_the_model_alert_that_it_causes():
    stream = Stream(1)
    stream.faults[2, 0, stream.at(200, 207)] = Fault.UNIT_JUMP
    stream.error[:, stream.at(200)] += 50
    assert of_kind(stream.incidents(), Kind.INVARIANCE_REJECTED)
    assert [(page.kind, page.variables) for page in stream.pages()] == [(Kind.DATA_FAULT, ("x1",))]


def test_a_brief_fault_does_not_hide_a_real_break():
    stream = Stream(1).break_slope(201, by=2)
    stream.faults[2, 0, 200 * 24] = Fault.SENTINEL
    assert [page.kind for page in stream.pages()] == [Kind.DATA_FAULT, Kind.INVARIANCE_REJECTED]


def test_a_fault_that_keeps_coming_back_pages_once():
    stream = Stream(1)
    stream.faults[1, 0, 100 * 24 :: 10 * 24] = Fault.SENTINEL
    assert len(of_kind(stream.incidents(), Kind.DATA_FAULT)) == 20
    assert len(stream.pages()) == 1


def test_a_series_that_stops_while_the_rest_go_on_is_stale():
    stream = Stream(0, series=3)
    stream.error[1, stream.at(200, 206)] = np.nan
    stream.error[:, stream.at(250, 256)] = np.nan
    (page,) = stream.pages()
    assert (page.series, stream.block(page.since)) == (("s1",), 200)
    assert "stopped arriving" in page.message


def test_an_absent_input_pages_nobody_and_hides_no_other_fault():
    stream = Stream(1)
    stream.inputs[2, 0, stream.at(200, 220)] = np.nan
    stream.faults[0, 0, stream.at(210, 211)] = Fault.STUCK
    faults = of_kind(stream.incidents(), Kind.DATA_FAULT)
    assert [(one.variables, one.pages) for one in faults] == [(("x2",), False), (("y",), True)]


def test_one_item_out_of_stock_pages_nobody_but_an_outage_after_it_does():
    stream = Stream(0, rows=1, blocks=230, series=60)
    for series, span in ((slice(3, 4), slice(200, 215)), (slice(20, 60), slice(208, 215))):
        stream.error[series, span] = -stream.inputs.sum(axis=0)[series, span]
        stream.faults[0, series, span] = Fault.STUCK
    faults = of_kind(stream.incidents(), Kind.DATA_FAULT)
    assert [(len(one.series), one.pages) for one in faults] == [(1, False), (40, True)]


@pytest.mark.parametrize("count", [51, 2000])
@pytest.mark.parametrize("trouble", ["zero", "absent"])
def test_a_series_with_much_of_the_volume_pages_in_a_panel_of_any_size(count, trouble):
    stream = Stream(0, rows=1, blocks=50, series=count, variables=1)
    log = stream.log()
    level = np.where(np.arange(count) == 0, 4 * count, 20)[:, None]
    log = replace(log, actual=log.actual + level, forecast=log.forecast + level, steady=None)
    log.actual[:2, 40:] = 0 if trouble == "zero" else np.nan
    log.faults[0, :2, 40:] = Fault.STUCK * (trouble == "zero")
    faults = of_kind(stream.monitor().update(log).incidents, Kind.DATA_FAULT)
    assert [(one.series, one.pages) for one in faults] == [(("s0",), True), (("s1",), False)]


def test_a_break_in_every_series_is_one_incident():
    (page,) = Stream(0, blocks=220, series=30).break_slope(200, series=slice(None)).pages()
    assert (len(page.series), page.variables) == (30, ("x0",))


def test_a_few_broken_series_among_many_are_reported_one_by_one():
    stream = Stream(0, rows=1, series=500)
    broken = range(0, 500, 50)
    stream.error[broken, 250:] += 6
    pages = [page for page in stream.pages() if stream.block(page.opened) >= 250]
    assert sorted(page.series for page in pages) == sorted((f"s{row}",) for row in broken)


def test_a_tenth_of_a_panel_breaking_is_no_storm_of_pages():
    pages = Stream(0, blocks=160, series=120).break_slope(145, series=slice(20), by=1.5).pages()
    assert len(pages) <= 3
    named = {name for page in pages for name in page.series}
    assert named >= {f"s{row}" for row in range(20)} and len(named) <= 22


def test_a_series_closed_for_a_planned_event_is_stale_only_if_it_stays_away():
    stream = Stream(0, series=3)
    stream.planned[1, stream.at(200, 206)] = True
    stream.error[1, stream.at(200, 206)] = np.nan
    assert stream.pages() == []
    stream.error[1, stream.at(206, 210)] = np.nan
    (page,) = stream.pages()
    assert (page.kind, stream.block(page.opened)) == (Kind.DATA_FAULT, 206)


def test_a_faulty_input_is_not_called_absent():
    stream = Stream(1)
    stream.faults[1, 0, stream.at(200, 206)] = Fault.UNIT_JUMP
    stream.inputs[0, 0, stream.at(200, 206)] = np.nan
    (fault,) = of_kind(stream.incidents(), Kind.DATA_FAULT)
    assert "hundredfold" in fault.message


def test_the_errors_quoted_leave_out_an_earlier_shock_and_the_break_that_is_over():
    stream = Stream(1)
    usual = stream.error.std()
    stream.error[:, stream.at(170, 171)] += 100
    stream.error[:, stream.at(200, 204)] += 15
    (page,) = stream.pages()
    assert page.details.usual_error == pytest.approx(usual, rel=0.2)
    assert "the error is back to" in page.message


def test_a_change_is_sized_whole_though_the_model_has_learnt_most_of_it():
    stream = Stream(1)
    stream.error += 3 * autoregressive(stream.rng.normal(size=stream.error.shape), 0.8)
    log = stream.break_slope(200, by=5).log()
    learnt = stream.error - Stream(1).error - (np.arange(7200) >= 4800) * stream.inputs[0]
    chased = replace(log, forecast=log.forecast + learnt, steady=log.steady + learnt)
    (page,) = (one for one in stream.monitor().update(chased).incidents if one.pages)
    assert page.details.changes[0].slope == pytest.approx(5, abs=0.6)


def test_an_input_at_rest_is_not_blamed_for_a_change_of_level():
    for seed in (0, 2, 3):
        stream = Stream(seed, blocks=220)
        stream.inputs[2, :, stream.at(60)] = 0
        stream.error[:, stream.at(200)] += 2
        monitor = stream.monitor()
        report = monitor.update(stream.log())
        later = [one for one in report.incidents if stream.block(one.opened) >= 200]
        assert {one.variables for one in later if one.pages} == {()}


@pytest.mark.parametrize("rows", [1, 24])
def test_a_change_of_level_that_the_model_never_learns_pages_once(rows):
    counts = []
    for seed in range(3):
        stream = Stream(seed, blocks=290, rows=rows)
        stream.error[:, stream.at(200)] += 4
        counts.append(sum(stream.block(page.opened) >= 200 for page in stream.pages()))
    assert counts == [1] * 3


def test_a_second_change_of_level_pages_if_the_first_was_learnt():
    stream = Stream(1)
    stream.error[:, stream.at(200, 210)] += 4
    stream.error[:, stream.at(270)] += 4
    assert len(stream.pages()) == 2


def test_a_far_worse_break_of_the_same_slope_pages_again():
    stream = Stream(1, blocks=260).break_slope(200).break_slope(210, by=-1)
    opened = [stream.block(page.opened) for page in stream.break_slope(250, by=10).pages()]
    assert [block // 50 for block in opened if block >= 200] == [4, 5]


def test_a_fault_pages_though_a_model_alert_came_first():
    stream = Stream(0).break_slope(200, by=3)
    stream.faults[0, 0, stream.at(208, 210)] = Fault.UNIT_JUMP
    assert [page.kind for page in stream.pages()] == [Kind.INVARIANCE_REJECTED, Kind.DATA_FAULT]


def test_a_value_that_stays_stuck_for_good_is_let_go_after_a_month():
    stream = Stream(0, rows=1)
    stream.inputs[0, :, 200:], stream.faults[1, 0, 205:210] = 2, Fault.STUCK
    (page,) = stream.pages()
    assert (stream.block(page.since), stream.block(page.closed)) == (200, 232)


def test_one_placeholder_in_an_input_at_rest_is_neither_backdated_nor_prolonged():
    stream = Stream(0)
    stream.inputs[0, :, stream.at(190)] = 0
    stream.inputs[0, 0, 200 * 24 + 5], stream.faults[1, 0, 200 * 24 + 5] = np.nan, Fault.SENTINEL
    (fault,) = of_kind(stream.incidents(), Kind.DATA_FAULT)
    assert (stream.block(fault.since), stream.block(fault.closed)) == (200, 203)
