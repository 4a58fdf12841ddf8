"""The state depends on the data alone."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from robustcast._utils.errors import InputError
from robustcast._utils.packing import pack, unpack
from robustcast.forecasting.learner import Learner
from robustcast.forecasting.model import Model
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.tuning import SCHEDULE
from tests.forecasting.streams import autoregressive, hindcasts, learnt, table, tune


def untidy(seed, count, every, season, n_series=3, **options):
    random = np.random.default_rng(seed)
    x, p = autoregressive(random, count, 0.7), autoregressive(random, count, 0.99)
    values = {}
    for number in range(n_series):
        y = (
            30
            + 8 * np.sin(np.arange(count) * 2 * np.pi / season)
            + 2 * x
            + autoregressive(random, count, 0.6)
        )
        y[random.random(count) < 0.05] = np.nan
        y[: number % 3 * count // 4] = np.nan
        values[f"s{n_series - number:03}"] = y * (1 + number)
    sky = random.choice(["clear", "rain"], count)
    return table(values, every, past=("p",), x=x, p=p, sky=sky, **options)


def in_pieces(data, horizon, cuts, **settings):
    """Restart before each piece, and read no more history than the learner asks for."""
    state, periods = (
        pack(Learner(data.grid, data.columns, horizon, ModelSettings(**settings))),
        data.periods(),
    )
    for until in [*(periods.min() + cut for cut in cuts), periods.max() + 1]:
        learner = unpack(Learner, state)
        first = learner.reads_from(until)
        kept = (periods < until) & (periods >= (periods.min() if first is None else first))
        list(learner.advance(replace(data, frame=data.frame.filter(kept)), until))
        state = pack(learner)
    return learner


def assert_same(one, other):
    assert_frame_equal(one, other, rel_tol=1e-6, abs_tol=1e-6)


@pytest.mark.parametrize(
    ("count", "every", "season", "horizon", "options", "settings"),
    [
        (24 * 100, "1h", 24, 30, {"zone": "Europe/Berlin"}, {}),
        (900, "1d", 7, 5, {}, {"gamma": 3.0, "country": "DE", "delays": {"p": 2}}),
        (150, "1d", 7, 2, {}, {"window": 40}),
        (400, "1mo", 12, 3, {}, {}),
        (200, "1q", 4, 4, {}, {}),
    ],
)
@pytest.mark.slow(keep=1)
def test_pieces_and_restarts_equal_loading_at_once(
    count, every, season, horizon, options, settings
):
    data = untidy(count, count, every, season, **options)
    cuts = np.sort(np.random.default_rng(0).integers(1, count, 6)).tolist()
    pieces = in_pieces(data, horizon, [*cuts, count - 2, count - 1], **settings).model()
    whole = learnt(data, horizon, **settings).model()
    recent = data.periods() >= pieces.reads_from(data.periods().max() + 1)
    assert_same(
        pieces.forecast(replace(data, frame=data.frame.filter(recent))).frame,
        whole.forecast(data).frame,
    )


def test_day_by_day_equals_loading_at_once_and_the_backtest():
    data = untidy(0, 24 * 20, "1h", 24, n_series=1)
    daily = in_pieces(data, 24, range(24, 24 * 20, 24)).model()
    assert_same(daily.forecast(data).frame, learnt(data, 24).model().forecast(data).frame)
    replayed = hindcasts(data, 24, 24 * 16 + 5).filter(pl.col("origin") == pl.col("origin").min())
    learner, origin = Learner(data.grid, data.columns, 24), data.periods().min() + 24 * 16 + 5
    learner.fit(data, origin)
    live = learner.model().forecast(data, origin).frame.join(replayed, "time", "semi")
    assert_same(live, replayed.select(live.columns))


@pytest.mark.slow
def test_cohorts_score_every_series_once_however_they_are_loaded(monkeypatch):
    tune(monkeypatch, SCHEDULE, cohort_size=4)
    data = untidy(1, 80, "1d", 7, n_series=15)
    whole = Learner(data.grid, data.columns, 2)
    batches = list(whole.advance(data))
    assert len(whole.cohorts) > 2
    assert np.array_equal(
        np.concatenate([b.edges[:-1] for b in batches]), np.unique(data.periods())[1:]
    )
    last = data.frame.filter(pl.Series(data.periods() == data.periods().max()))
    expected = dict(zip(last[:, 0], last[:, 2].fill_null(np.nan), strict=True))
    assert batches[-1].actual[:, -1] == pytest.approx(
        [expected[s] for s in batches[-1].series], nan_ok=True
    )
    assert_same(
        in_pieces(data, 2, [21, 41, 50]).model().forecast(data).frame,
        whole.model().forecast(data).frame,
    )


def test_the_monitor_is_shown_the_forecasts_that_would_have_been_published():
    data = untidy(2, 24 * 40, "1h", 24, n_series=1)
    scores = list(Learner(data.grid, data.columns, 24).advance(data))[-1]
    published = hindcasts(data, 24, 24 * 39)
    seen = np.isfinite(scores.actual[0, -24:])
    assert scores.forecast[0, -24:][seen] == pytest.approx(published["forecast"].to_numpy())
    assert scores.bounds[3, 0, -24:][seen] == pytest.approx(published["hi_95"].to_numpy())


@pytest.mark.parametrize("method", ["auto", "forest", "boost"])
def test_a_stored_model_gives_the_same_forecast_and_forecasting_leaves_it_alone(method):
    data = untidy(3, 140, "1d", 7)
    model = learnt(data, 3, method=method).model()
    stored, frame = pack(model), model.forecast(data).frame
    assert pack(model) == stored
    assert unpack(Model, stored).forecast(data).frame.equals(frame)
    assert ("trees" in model.explain()["weights"]) == (method != "auto")


def test_an_origin_before_all_data_is_refused():
    data = table(np.arange(5.0))
    with pytest.raises(InputError, match="no target before"):
        learnt(data, 7).model().forecast(data, data.periods().min() - 5)


def test_a_panel_that_learns_one_step_a_day_still_shows_the_monitor_the_first(monkeypatch):
    tune(monkeypatch, SCHEDULE, rows_per_block=2)
    data = untidy(4, 120, "1d", 7, n_series=1)
    scores = list(Learner(data.grid, data.columns, 5).advance(data))[-1]
    published = hindcasts(data, 5, 110, step=1).filter(step=1)
    seen = data.grid.periods(published["time"]) - scores.edges[0]
    assert scores.forecast[0, seen] == pytest.approx(published["forecast"].to_numpy())
    pieces, whole = in_pieces(data, 5, [30, 71]), learnt(data, 5)
    assert_same(pieces.model().forecast(data).frame, whole.model().forecast(data).frame)
