"""The stable model as a candidate: its seasons, on a level that is carried ahead by a trend.

The level is averaged over spans, and a bank of Kalman filters runs over those, on plain values and
on logarithms. The filters differ in how the level wanders, and in whether it has a slope that lasts
or fades. Their forecasts are averaged by their likelihood, which also says how far off they may be.
So a trend is straight, exponential, damped or absent as the evidence says, and a step is no trend.

It never abstains. A series with no recent value keeps its old level, or borrows one.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from robustcast._utils.arrays import Floats, Integers, summing_kernel
from robustcast.forecasting.candidates.base import Candidate, Proposal
from robustcast.forecasting.data.filters import decayed_mean, filled, lagged
from robustcast.forecasting.data.kinds import Kind
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.panel import Panel
from robustcast.forecasting.tuning import SPARSE, TREND

DRIFT_VARIANCE = "drift variance"
"""The diagnostic that says how much the level's doubt has grown by each target, on the link."""


@dataclass
class StableCandidate(Candidate):
    @property
    def names(self) -> tuple[str, ...]:
        return ("stable",)

    def priors(self, blocks_ahead: float) -> tuple[float, ...]:
        return (min(TREND.prior + blocks_ahead / TREND.prior_blocks, TREND.most_prior),)

    def reach(self, rhythm: Rhythm) -> float:
        return 0

    def forecast(self, panel: Panel, queries: Queries) -> Proposal:
        structure, links = panel.structure, panel.structure.links
        borrowed = structure.levels[queries.targets]
        donors = structure.stable.donors
        apart = donors.variance if donors else 1.0
        seen = np.cumsum(np.isfinite(panel.remainder), axis=0)[queries.latest]
        if panel.kind is Kind.SPARSE:
            level, variance = _rates(panel, queries, borrowed, apart)
            centre = level * np.exp(structure.seasons[queries.targets])
            return Proposal(centre, diagnostics={DRIFT_VARIANCE: variance})
        level, variance = _trends(panel, queries)
        if (unseen := seen == 0).any():
            wander = (
                structure.stable.spreads[structure.entries, 0] * structure.dynamics.gains
            ) ** 2
            own = wander * panel.distances(queries)
            level = np.where(
                unseen, links.forward(borrowed) + _siblings(panel, queries, level), level
            )
            variance = np.where(unseen, np.where(structure.is_fitted, own, apart), variance)
        centre = links.inverse(level + structure.seasons[queries.targets])
        return Proposal(centre, diagnostics={DRIFT_VARIANCE: variance})


def _siblings(panel: Panel, queries: Queries, levels: Floats) -> Floats:
    """(row, 1): how far the other series are forecast to run from their fitted levels."""
    structure = panel.structure
    last = panel.remainder[queries.latest] - levels
    ahead = levels + filled(last, 0) * structure.dynamics.memories ** queries.steps[:, None]
    gaps = (ahead - structure.stable.levels[structure.entries])[:, structure.is_fitted]
    counts = np.isfinite(gaps).sum(axis=1, keepdims=True)
    return np.asarray(np.nansum(gaps.clip(-1, 1), axis=1, keepdims=True) / (counts + 0.5))


def _rates(panel: Panel, queries: Queries, borrowed: Floats, apart: float) -> tuple[Floats, Floats]:
    """(row, series): a sparse series' long-run rate, and its relative variance."""
    life = SPARSE.half_lives[panel.rhythm.pace][-1] * panel.rhythm.per_block * 1.5
    exposure = np.where(np.isfinite(panel.values), np.exp(panel.structure.seasons), 0)
    sales, periods, squares = (
        decayed_mean(part, life)[queries.latest]
        * np.minimum(queries.latest[:, None] + 1, life / 0.7)
        for part in (filled(panel.values, 0), exposure, filled(panel.values, 0) ** 2)
    )
    # The borrowed rate is worth as many orders as its spread over similar series says.
    lot = np.maximum(filled(squares / sales - sales / periods, 1), 0.2)
    orders = lot / np.where(panel.structure.is_fitted, 4, max(apart, 0.1))
    rate = (sales + orders) / (periods + orders / np.maximum(borrowed, 1e-9))
    return rate, lot / (sales + orders)


def _trends(panel: Panel, queries: Queries) -> tuple[Floats, Floats]:
    """(row, series): the level at each target, and its added variance, both on the link."""
    rhythm, structure, links = panel.rhythm, panel.structure, panel.structure.links
    length = (
        rhythm.per_block if rhythm.intraday else rhythm.per_season if rhythm.has_weekdays else 1
    )
    spans = panel.periods // length - panel.start // length
    order = np.argsort(queries.latest, kind="stable")
    latest, firsts = np.unique(queries.latest[order], return_index=True)
    # The whole spans come first, and then each origin's own span as far as it has got.
    ends = np.r_[np.flatnonzero(np.diff(spans)), latest]
    starts = np.searchsorted(spans, spans[ends]) - 1
    weights = np.isfinite(panel.remainder) / structure.noise**2
    offsets = (panel.periods % length - (length - 1) / 2)[:, None] / length
    totals, sums, centres = (
        (running := np.cumsum(part, axis=0))[ends] - running[np.maximum(starts, 0)]
        for part in (weights, filled(panel.remainder, 0) * weights, offsets * weights)
    )
    totals[totals < 1e-6] = 0
    shares = links.inverse(sums / totals) / links.sizes
    whole = len(ends) - len(latest)
    around = shares[:whole] if whole else np.full((1, shares.shape[1]), np.nan)
    around = lagged(np.vstack([decayed_mean(around, 1.5), around[:1]]), 1, np.nan)[spans[ends]]
    around = np.maximum((filled(around, shares) + shares) / 2, TREND.least_share)
    ahead = (panel.periods[queries.targets] - (length - 1) / 2) / length
    ahead -= panel.periods[queries.latest] // length
    rows = spans[latest], np.append(firsts, len(order)), order, ahead
    first_noise = (1.25 * structure.stable.spreads[structure.entries, 1]) ** 2 / length**0.5 + 1e-18

    def bank(observed: Floats, noises: Floats) -> tuple[Floats, Floats, Floats]:
        cells = (
            np.ascontiguousarray(a.T) for a in (observed, totals / length, centres / totals, noises)
        )
        reach, wander = _tables(1 << int(ahead.max() + 2).bit_length())
        return _filter(*cells, first_noise, rows, _BANK, reach, wander, _tuned(rhythm))  # type: ignore[no-any-return]

    level, variance, evidence = bank(shares, around ** (2 - 2 * links.powers))
    if panel.kind is Kind.POSITIVE:
        level = np.maximum(level, 0)
        logs = np.log(np.maximum(shares, TREND.least_share * 1e-3))
        log_level, log_variance, log_evidence = bank(logs, around ** (-2 * links.powers))
        share = 1 / (1 + np.exp(np.clip(evidence - log_evidence + TREND.against_logs, -40, 40)))
        share *= (level > 0) | (log_level < 0)
        grown = np.exp(np.minimum(log_level, 30))
        # Between a line and an exponential that part ways, a mean of roots stays sane.
        mixed = ((1 - share) * np.sqrt(level) + share * np.sqrt(grown)) ** 2
        variance = (1 - share) * variance + share * log_variance * mixed**2
        variance += share * (1 - share) * 4 * mixed * (np.sqrt(level) - np.sqrt(grown)) ** 2
        level = mixed
        variance *= np.maximum(level, np.sqrt(variance)).clip(1e-9) ** (2 * links.powers - 2)
    return links.forward(level.T.T * links.sizes), variance


def _bank() -> Floats:
    """(setting, filter). The second state is a slope, or a departure that fades.

    The settings are: how much of it goes into the level and is left of it each span; the variances
    of the two states' shocks and their covariance, over the noise's; the second's first variance;
    whether it is a slope; and the filter's log prior.
    """
    filters = []
    for wander in TREND.wanders:
        filters.append((0, 0, wander, 0, 0, 0, 0, 0))
        filters.append((1, 1, wander, 0, 0, TREND.first_slope * (1 + wander), 1, TREND.slope_prior))
    for damping in TREND.dampings:
        for wander, bend in TREND.bends:
            first = bend / (1 - damping**2) + TREND.first_slope * (1 + wander) / 10
            filters.append((damping, damping, wander, 0, bend, first, 1, TREND.bend_prior))
    for memory, shock in TREND.departures:
        first = shock / (1 - memory**2)
        filters.append((memory - 1, memory, shock * 1.01, shock, shock, first, 0, 0))
    return np.ascontiguousarray(np.array(filters, float).T)


_BANK = _bank()


def _tuned(rhythm: Rhythm) -> tuple[float, float]:
    return 0.5 ** (1 / TREND.half_life), TREND.sharpness


@cache
def _tables(count: int) -> tuple[Floats, Floats]:
    """(spans ahead, filter): the second state's effect on the level, and the shocks' variance."""
    into, left, level, both, second = _BANK[:5]
    reach = np.vstack([0 * into, np.cumsum(into * left ** np.arange(count)[:, None], axis=0)])
    return reach, np.vstack(
        [0 * into, np.cumsum(level + 2 * both * reach + second * reach**2, 0)[:-1]]
    )


@summing_kernel
def _filter(
    observed: Floats,
    weights: Floats,
    centres: Floats,
    noises: Floats,
    first_noises: Floats,
    rows: tuple[Integers, Integers, Integers, Floats],
    bank: Floats,
    reach: Floats,
    wander: Floats,
    tuned: tuple[float, float],
) -> tuple[Floats, Floats, Floats]:
    """(row, series), thrice: the level, its added variance, and the bank's log evidence.

    The first four are (series, span): the whole spans, and then each origin's unfinished one.
    """
    current, firsts, order, ahead = rows
    decay, sharpness = tuned
    size, whole = bank.shape[1], observed.shape[1] - len(current)
    levels = np.full((len(order), len(observed)), np.nan)
    variances, evidences = levels.copy(), levels.copy()
    # Lines: the two states, their covariances, the squares, the product of the errors' variances,
    # its logarithm so far, the last error, and that error's variance.
    states, shares = np.empty((2, 10, size)), np.empty(size)
    for series in range(len(observed)):
        done, count, seen, noise = 0, 0.0, 0, 1.0
        for origin in range(len(current)):
            own_count, own_seen = count, seen
            for span in range(done, current[origin] + 1):
                last = span == current[origin]
                at, state = whole + origin if last else span, states[int(last)]
                if last:
                    for line in range(10):
                        for f in range(size):
                            state[line, f] = states[0, line, f]
                value, weight = observed[series, at], weights[series, at]
                own_noise = noises[series, at] if weight > 0 else noise
                own_count, own_seen = count, seen + (weight > 0 or seen > 0)
                if weight > 0 and not seen:
                    own_count = 2.0
                    for f in range(size):
                        state[0, f], state[1, f], state[3, f] = value, 0.0, 0.0
                        state[2, f], state[4, f] = own_noise / weight, bank[5, f] * own_noise
                        if not bank[6, f]:
                            state[2, f], state[3, f] = state[2, f] + state[4, f], state[4, f]
                            state[2, f] -= state[4, f]
                            state[3, f] = 0.0
                        state[5, f] = 2 * first_noises[series] / (1 + bank[2, f] + bank[4, f])
                        state[6, f], state[7, f], state[8, f] = 1.0, 0.0, 0.0
                        state[7, f] = 2 * np.log(1 + bank[2, f] + bank[4, f])
                        state[9, f] = own_noise * (1 + bank[2, f])
                elif seen:
                    for f in range(size):
                        into, left = bank[0, f], bank[1, f]
                        state[0, f] += into * state[1, f]
                        state[1, f] *= left
                        state[2, f] += (
                            into * (2 * state[3, f] + into * state[4, f]) + bank[2, f] * own_noise
                        )
                        state[3, f] = (
                            left * (state[3, f] + into * state[4, f]) + bank[3, f] * own_noise
                        )
                        state[4, f] = left * left * state[4, f] + bank[4, f] * own_noise
                if weight > 0 and seen:
                    centre, own_count = centres[series, at], count + 1
                    for f in range(size):
                        offset, scale = centre * bank[6, f], state[5, f] / count
                        error = value - state[0, f] - offset * state[1, f]
                        first, second = (
                            state[2, f] + offset * state[3, f],
                            state[3, f] + offset * state[4, f],
                        )
                        spread = first + offset * second + own_noise / weight
                        score = error / np.sqrt(spread * scale)
                        # Two large errors in a row, on one side, are a step.
                        step = (
                            error**2 / scale
                            if min(score * score, state[8, f] ** 2) > 6 and score * state[8, f] > 0
                            else 0.0
                        )
                        state[2, f] += step
                        first += step
                        state[0, f] += first * error / (spread + step)
                        state[1, f] += second * error / (spread + step)
                        state[2, f] -= first * first / (spread + step)
                        state[3, f] -= first * second / (spread + step)
                        state[4, f] -= second * second / (spread + step)
                        tame = min(score * score, 9.0)
                        state[5, f] += scale * tame
                        state[6, f] *= (
                            spread / own_noise * weight * (max(score * score, 9.0) / 9) ** 2
                        )
                        state[8, f], state[9, f] = (
                            0.0 if step else score,
                            spread - own_noise / weight + own_noise,
                        )
                    if not last and span % 8 == 7:
                        own_count *= decay**8
                        for f in range(size):
                            state[7, f] = (state[7, f] + np.log(state[6, f])) * decay**8
                            state[5, f], state[6, f] = state[5, f] * decay**8, 1.0
                if not last:
                    done, count, seen, noise = span + 1, own_count, own_seen, own_noise
            if not own_seen:
                continue
            state, best, total = states[1], -np.inf, 0.0
            for f in range(size):
                shares[f] = bank[7, f] - sharpness / 2 * (
                    own_count * np.log(state[5, f]) + state[7, f] + np.log(state[6, f])
                )
                best = max(best, shares[f])
            for f in range(size):
                shares[f] = np.exp(shares[f] - best) if shares[f] - best > -12 else 0.0
                total += shares[f]
            for row in order[firsts[origin] : firsts[origin + 1]]:
                # A trend is carried no further ahead than the history that it rests on.
                far, carried = ahead[row], min(ahead[row], own_seen)
                low, near = max(int(far), 0), max(int(carried), 0)
                mean = square = added = 0.0
                for f in range(size):
                    move = reach[near, f] + (carried - near) * (reach[near + 1, f] - reach[near, f])
                    full = reach[low, f] + (far - low) * (reach[low + 1, f] - reach[low, f])
                    shocks = wander[low, f] + (far - low) * (wander[low + 1, f] - wander[low, f])
                    path = state[0, f] - state[0, 0] + move * state[1, f]
                    doubt = (
                        state[2, f]
                        + full * (2 * state[3, f] + full * state[4, f])
                        + own_noise * (1 + shocks)
                    )
                    mean, square = mean + shares[f] * path, square + shares[f] * path * path
                    added += shares[f] * state[5, f] * (doubt - state[9, f])
                mean /= total
                levels[row, series] = state[0, 0] + mean
                variances[row, series] = max(
                    added / own_count / total + square / total - mean * mean, 0.0
                )
                evidences[row, series] = best + np.log(total)
    return levels, variances, evidences
