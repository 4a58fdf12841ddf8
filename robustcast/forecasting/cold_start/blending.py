"""Which series need a cold start at each origin, and how it passes to the ordinary forecast."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from robustcast._utils.arrays import Floats, Integers
from robustcast.forecasting.combine.distribution import Distribution
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.features.design import reach
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.tuning import COLD_START as TUNED
from robustcast.forecasting.tuning import DOUBTS
from robustcast.tables.table import TARGET

UNSEEN, YOUNG, LATE = range(3)
"""The needs for a cold start: a series has no target, few targets, or no recent target."""


def with_cold_starts(
    forecasts: Distribution, observations: Observations, settings: ModelSettings
) -> Distribution:
    """`forecasts` has every step from each of its origins."""
    origins = np.unique(forecasts.origins)
    horizon = len(forecasts.origins) // len(origins)
    needs = _weights(observations, origins, horizon, settings)
    if not needs.any():
        return forecasts
    from robustcast.forecasting.cold_start.model import Task, forecast

    groups, names = defaultdict(list), np.array(observations.series, object)
    for position, origin in enumerate(origins.tolist()):
        groups[cutoff_for(observations, origin)].append(position)
    for cutoff, positions in groups.items():
        for need, weights in enumerate(needs[:, positions]):
            later, young = need == LATE, need == YOUNG
            needy, donors = weights.any(axis=0), donors_at(observations, cutoff, settings)
            if not needy.any() or not (donors or later):
                continue
            used = np.array(positions)[weights.any(axis=1)]
            task = Task(tuple(names[needy]), donors, cutoff, origins[used], horizon, later, young)
            if made := forecast(observations, task, settings):
                rows = (used[:, None] * horizon + np.arange(horizon)).ravel()
                shares = np.repeat(weights[weights.any(axis=1)][:, needy], horizon, axis=0)
                forecasts = _mixed(forecasts, made.distribution, rows, shares)
    return forecasts


def cutoff_for(observations: Observations, origin: int) -> int:
    """Fits are made now and then, and more often while the stream is young."""
    rhythm = Rhythm(observations.table.grid)
    block = rhythm.block(origin)
    age = block - rhythm.block(observations.start or origin)
    every = min(TUNED.refit_every[rhythm.pace], 1 << max(age // 4, 1).bit_length() - 1)
    return rhythm.edge(block // every * every)


def donors_at(observations: Observations, cutoff: int, settings: ModelSettings) -> tuple[str, ...]:
    """The series, other than totals, that are no longer young and have not been long silent."""
    rhythm, at = Rhythm(observations.table.grid), np.array([cutoff])
    counts = observations.count(TARGET, at - reach(rhythm, settings) // 2, at)[0]
    enough = counts >= TUNED.young[rhythm.pace] * max(rhythm.per_block // 4, 1) * 2
    names = np.array(observations.series, object)[enough]
    return tuple(sorted(name for name in names if name not in observations.hierarchy.totals))


def established(observations: Observations, origin: int, settings: ModelSettings) -> set[str]:
    """The series that get no cold start at this origin, whatever other series there are."""
    young, late, _ = _needs(observations, np.array([origin]), settings)
    return {*np.array(observations.series, object)[(young + late)[0] == 0]}


def cold_start_weights(
    observations: Observations, origin: int, horizon: int, settings: ModelSettings
) -> Floats:
    """(series,): how much of each one's forecast is the cold start's."""
    needs = _weights(observations, np.array([origin]), horizon, settings)[:, 0]
    return np.asarray(1 - (1 - needs).prod(axis=0))


def _needs(
    observations: Observations, origins: Integers, settings: ModelSettings
) -> tuple[Floats, Floats, Floats]:
    """(origin, series): how young and how late its targets make it, and its age or NaN."""
    rhythm, known = Rhythm(observations.table.grid), observations.table.columns.known
    firsts, lasts = observations.targets_between(origins - reach(rhythm, settings), origins)
    unseen, day = firsts > lasts, rhythm.per_block
    ages = (origins[:, None] - firsts) / day / TUNED.young[rhythm.pace]
    young = np.where(unseen, 1, np.clip(1 - ages, 0, 1))
    retired = DOUBTS.retired[rhythm.pace] * day
    silence = np.where(unseen, 0, origins[:, None] - 1 - lasts) / retired
    late = np.where(silence > 1, 1, np.clip((4 * silence - 1) / 3, 0, 1) * bool(known))
    return young, late, np.where(unseen, np.nan, ages)


def _weights(
    observations: Observations, origins: Integers, horizon: int, settings: ModelSettings
) -> Floats:
    """The cold start's (need, origin, series) weight."""
    young, late, ages = _needs(observations, origins, settings)
    unseen, day = np.isnan(ages), Rhythm(observations.table.grid).per_block
    # All series are young together at first, and then none has anyone to learn from.
    young *= (ages >= 2).sum(axis=1, keepdims=True) >= np.where(unseen, 0, 2)
    if late.any() or unseen.any():
        # At a past origin, only its inputs show that anyone knew of the series.
        expected = np.repeat(
            origins[:, None] >= (observations.end or 0), len(observations.series), 1
        )
        for name in observations.table.columns.known:
            expected |= observations.count(name, origins - day, origins) > 0
        expected &= observations.count(None, origins, origins + horizon) > 0
        young, late = young * (expected | ~unseen), late * expected
    is_series = np.array(
        [name not in observations.hierarchy.totals for name in observations.series]
    )
    return np.array([need * is_series for need in (young * unseen, young * ~unseen, late)])


def _mixed(
    forecasts: Distribution, cold: Distribution, rows: Integers, shares: Floats
) -> Distribution:
    """The weighted mean of the two's quantiles, for `cold`'s series in some of the rows."""
    forecasts = forecasts.including(cold.series)
    places = {name: place for place, name in enumerate(forecasts.series)}
    cells = rows[:, None], np.array([places[name] for name in cold.series])
    absent = np.isnan(forecasts.mean[cells])
    # A young series keeps the times of the week that it is not forecast for.
    shares, changed = np.where(absent, shares >= 1, shares), {}
    for name in ("mean", "knots", "unanchored", "dependence", "models", "whole"):
        changed[name] = values = getattr(forecasts, name).copy()
        own, other = values[..., *cells], getattr(cold, name)
        if name in ("mean", "knots", "unanchored"):
            other = np.where(shares < 1, own + shares * (other - own), other)
        taken = shares > (0 if name in ("mean", "knots", "unanchored") else 0.5)
        values[..., *cells] = np.where(taken & (absent | (name != "whole")), other, own)
    return replace(forecasts, **changed)
