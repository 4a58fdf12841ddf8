"""A forecast from a series' covariates and attributes, and from what other series are doing.

The other series, the donors, train a `StableFit`. What it has lately missed in them all is carried
forward, and so is what it has missed in the series itself, if that has any targets. The bands are
the errors made on donors that were held out, or on later spans of time.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.forecasting.cold_start.corrections import Own, Peers, shared_error
from robustcast.forecasting.cold_start.inputs import Inputs
from robustcast.forecasting.cold_start.stable import Sample, Split, StableFit
from robustcast.forecasting.combine.distribution import LEVELS, MODELS, Distribution
from robustcast.forecasting.data.closures import never_observed
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.data.panel import Covariate, cut_panel
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.features.design import reach
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.tuning import COLD_START as TUNED

_SIZE_CLASSES = 5


@dataclass(frozen=True)
class Task:
    """Which series to forecast, from which others. Times are periods."""

    series: tuple[str, ...]
    donors: tuple[str, ...]
    cutoff: int
    """The fit learns only targets from before it."""
    origins: Integers
    horizon: int
    later: bool = False
    """The shift to be met is one of time, as the series are among the donors. Otherwise it is one
    to a series that the fit has not seen."""
    young: bool = False
    """The series have a few targets, which give their size. The donors then give only the shape."""
    hidden: tuple[str, ...] = ()
    """Series whose targets are not to be read at all."""
    frozen: bool = False
    """No target from `cutoff` on is read."""


@dataclass(frozen=True)
class ColdForecast:
    distribution: Distribution
    by_gamma: dict[float, Floats]
    """The (step, series) mean with each gamma alone, and all covariates."""
    explanation: dict[str, Any]


def window(rhythm: Rhythm, settings: ModelSettings) -> int:
    """The periods before its cutoff that a fit learns from. A forecast's table reaches so far."""
    return reach(rhythm, settings) - TUNED.refit_every[rhythm.pace] * (rhythm.per_block + 1)


def forecast(
    observations: Observations, task: Task, settings: ModelSettings
) -> ColdForecast | None:
    """None if the donors have too few targets."""
    rhythm, columns = Rhythm(observations.table.grid), observations.table.columns
    start = max(task.cutoff - window(rhythm, settings), observations.first)
    affordable = max(TUNED.most_cells // max(task.cutoff - start, 1), TUNED.least_donors)
    donors = task.donors[:: -(-len(task.donors) // affordable) or 1]
    names = tuple(dict.fromkeys((*task.series, *donors)))
    periods = range(start, int(task.origins[-1]) + task.horizon)
    panel, cells = (
        cut_panel(observations, names, periods, settings),
        observations.window(names, periods.start, periods.stop),
    )
    cutoff, count = task.cutoff - panel.start, len(task.series)
    target = np.where(panel.faults[0] == 0, panel.observed, np.nan)
    target[cutoff if task.frozen else task.origins[-1] - panel.start :] = np.nan
    target[:, np.isin(names, task.hidden)] = np.nan
    is_donor = np.isin(names, donors) | task.later
    training = (
        np.isfinite(target) & panel.sound & is_donor & (np.arange(len(target)) < cutoff)[:, None]
    )
    if training.any(axis=1).sum() < 2 * TUNED.folds:
        return None
    whole, sizes = not (target % 1 > 0).any(), np.ones(len(names))
    if task.later or task.young:
        sizes = _sizes(target, training)
    target /= sizes
    attributes = dict.fromkeys((*columns.static, *columns.hierarchy))
    static = [Covariate(name, True, *cells.column(name)) for name in attributes]
    if task.later and len(names) > 1:
        static.append(Covariate("series", True, np.arange(len(names), dtype=float)[None], names))
    launches = _launches(target, cells.has_row(), rhythm)
    inputs = Inputs(panel, static, launches, training, settings, later=task.later)
    sample, (times, series) = _sample(inputs, target, training, rhythm, later=task.later)
    fit = StableFit.of(sample, settings.gamma, trees=settings.method != "linear")

    seen = np.nonzero(np.isfinite(target))
    fitted = np.full(target.shape, np.nan)
    fitted[seen] = fit.predict(inputs.rows(*seen).inputs)[0]
    peers = Peers(rhythm, panel.season_before, (target - fitted) / fit.unit(fitted), is_donor)
    held, expected = fit.held_out
    errors = (sample.target[held] - expected) / fit.unit(expected)
    if not task.frozen:
        errors = peers.calibrate(times[held], series[held], errors, task.horizon)

    queries = Queries.from_origins(task.origins - panel.start, task.horizon)
    rows = inputs.rows(np.repeat(queries.targets, count), np.tile(np.arange(count), len(queries)))
    means = fit.predict(rows.inputs, every_gamma=True).reshape(-1, len(queries), count)
    means += fit.unit(means[0]) * peers.carried(queries)[:, :count]
    spread = 1 + TUNED.novelty * np.minimum(rows.novelty, 4).reshape(-1, count)
    if task.later:
        # Drift goes on, so errors grow beyond those of the held-out spans.
        last, span = times.max(), np.ptp(times) + 1
        spread *= np.sqrt(1 + TUNED.drift * np.maximum(queries.targets - last, 0)[:, None] / span)
    knots = means[0] + fit.unit(means[0]) * spread * _error_quantiles(expected, errors, means[0])
    if not task.later or len(names) > TUNED.most_labels:
        apart = float(np.log(sizes[is_donor]).var()) * task.young
        own = Own(rhythm, target[:, :count], fitted[:, :count], fit, series[held], errors, apart)
        means, knots = own.applied(queries, means, knots)
    means, knots = (
        (part * sizes[:count]).clip(max(fit.floor, settings.bounds[0]), settings.bounds[1])
        for part in (means, knots)
    )
    # A series with no target is taken to be closed whenever all the donors are.
    never, has_target = never_observed(panel, queries), np.isfinite(target[:, :count]).any(axis=0)
    closed = np.where(has_target, never[:, :count], never[:, is_donor].all(axis=1, keepdims=True))
    means[:, closed] = knots[:, closed] = np.nan
    shared = max(shared_error(series[held], errors, task.later), 0)
    distribution = Distribution(
        rhythm.grid,
        task.series,
        queries.origins + panel.start,
        queries.targets + panel.start,
        means[0],
        knots,
        np.full(means[0].shape, whole),
        np.array([np.full(means[0].shape, part) for part in (shared, max(shared, 0.5))]),
        np.full(means[0].shape, MODELS.index("cold-start"), np.int8),
        means[1 + fit.gammas.index(1)],
    )
    known = [covariate.name for covariate in panel.covariates if covariate.known]
    held_out = "spans of time" if task.later or is_donor.sum() < 2 else "series"
    explanation = {
        "gamma": fit.gamma,
        "why": f"It is the median among the fits that did best on held-out {held_out}.",
        "dropped": [known[variable] for variable in fit.dropped()],
    }
    return ColdForecast(distribution, dict(zip(fit.gammas, means[1:], strict=True)), explanation)


def _sizes(target: Floats, training: Flags) -> Floats:
    """(series,): its mean over a typical series', or 1 where that is unknown or has no meaning."""
    means = np.where(training, target, 0).sum(axis=0) / np.maximum(training.sum(axis=0), 1)
    if target[training].min() < 0 or not means.any():
        return np.ones(len(means))
    return np.where(means > 0, means / np.exp(np.log(means[means > 0]).mean()), 1)


def _launches(target: Floats, has_row: Flags, rhythm: Rhythm) -> Integers:
    """Each series' first target, or else its first row; -1 if that is as early as any series'."""
    seen = np.isfinite(target)
    firsts = np.where(seen.any(axis=0), seen.argmax(axis=0), has_row.argmax(axis=0))
    return np.where(firsts > firsts.min() + TUNED.young[rhythm.pace] * rhythm.per_block, firsts, -1)


def _sample(
    inputs: Inputs, target: Floats, training: Flags, rhythm: Rhythm, *, later: bool
) -> tuple[Sample, tuple[Integers, Integers]]:
    """Rows in order of series and time, and the cell of each."""
    series, times = np.nonzero(training.T)
    weight = max(len(times) / TUNED.most_rows, 1)
    kept = np.random.default_rng(0).random(len(times)) < 1 / weight
    series, times, folds = series[kept], times[kept], TUNED.folds
    codes = np.unique(series, return_inverse=True)[1]
    splits: list[Split]
    if later or not codes.any():
        length = rhythm.per_season if rhythm.has_weekdays else rhythm.blocks_per_group
        spans = np.unique(times, return_inverse=True)[1]
        environments = spans = spans * folds // (spans.max() + 1)
        # Forward and backward, so that each fit is judged as far from its rows as can be.
        cuts = [spans < folds // 2, spans < folds - 2, spans >= folds // 2, spans >= 2]
        splits = [(rows, ~rows) for rows in cuts]
    else:
        length = 4 * rhythm.per_season if rhythm.has_weekdays else 2 * rhythm.blocks_per_group
        environments = codes
        splits = _new_series_splits(codes % folds, times)
    temperature = TUNED.temperatures[later or not codes.any()]
    groups = series * len(target) + times // length
    sample = Sample(
        inputs.rows(times, series),
        target[times, series],
        groups,
        environments,
        splits,
        weight,
        temperature,
    )
    return sample, (times, series)


def _new_series_splits(folds: Integers, times: Integers) -> list[Split]:
    """Each fit is judged on series and on times that it has not seen, as a forecast will be.

    Series move together, so a fit that knew the other series at the same time would seem too good.
    """
    ranks = np.unique(times, return_inverse=True)[1]
    thirds, splits = ranks * 12 // (ranks.max() + 1) % 3, []
    for k in range(TUNED.folds):
        own = folds == k % (folds.max() + 1)
        present = np.unique(thirds[own])
        then = thirds == present[k // 2 % len(present)]
        splits.append((~own & ~then, own & then))
    return [split for split in splits if split[0].any()]


def _centred(errors: Floats) -> Floats:
    """With a mean of zero and the same mean square: the next shift may lean either way."""
    return np.asarray((errors - errors.mean()) * np.hypot(1, errors.mean() / (errors.std() or 1)))


def _error_quantiles(expected: Floats, errors: Floats, means: Floats) -> Floats:
    """(level, ...) quantiles of the held-out errors at forecasts about as large as `means`."""
    classes = np.array_split(
        np.argsort(expected, kind="stable"), min(_SIZE_CLASSES, len(errors) // 300 + 1)
    )
    middles = np.array([expected[rows].mean() for rows in classes])
    table = np.array([np.quantile(_centred(errors[rows]), LEVELS) for rows in classes])
    return np.array([np.interp(means, middles, line) for line in table.T])
