"""The stable model as a candidate: its seasons, on a level that is carried ahead by a trend.

The level is averaged over spans, and carried ahead both as plain values and as logarithms. So its
trend is straight or exponential, as the evidence says.

It never abstains. A series with no recent value keeps its old level, or borrows one.
"""

from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast.forecasting.candidates.base import Candidate, Proposal
from robustcast.forecasting.candidates.trends import Ahead, Spans, carried_ahead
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
        level, variance = _trends(panel, queries, panel.remainder)
        if structure.stable.rival is not None and (stale := panel.staleness(queries)).any():
            # No held-out span was this far from its level, so neither fit has earned the forecast.
            other, spread = _trends(panel, queries, panel.remainder - structure.rival)
            gap, share = other + structure.rival[queries.targets] - level, stale * TREND.rival_share
            level = level + share * gap
            variance += share * (spread - variance + (1 - share) * gap**2)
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


def _trends(panel: Panel, queries: Queries, remainder: Floats) -> tuple[Floats, Floats]:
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
    weights = np.isfinite(remainder) / structure.noise**2
    offsets = (panel.periods % length - (length - 1) / 2)[:, None] / length
    totals, sums, centres = (
        (running := np.cumsum(part, axis=0))[ends] - running[np.maximum(starts, 0)]
        for part in (weights, filled(remainder, 0) * weights, offsets * weights)
    )
    totals[totals < 1e-6] = 0
    shares = links.inverse(sums / totals) / links.sizes
    whole = len(ends) - len(latest)
    around = shares[:whole] if whole else np.full((1, shares.shape[1]), np.nan)
    around = lagged(np.vstack([decayed_mean(around, 1.5), around[:1]]), 1, np.nan)[spans[ends]]
    around = np.maximum((filled(around, shares) + shares) / 2, TREND.least_share)
    ahead = (panel.periods[queries.targets] - (length - 1) / 2) / length
    ahead -= panel.periods[queries.latest] // length
    rows = Ahead(spans[latest], np.append(firsts, len(order)), order, ahead)
    first_noise = (1.25 * structure.stable.spreads[structure.entries, 1]) ** 2 / length**0.5 + 1e-18

    def bank(means: Floats, noises: Floats) -> tuple[Floats, Floats, Floats]:
        cells = means, totals / length, centres / totals, noises
        return carried_ahead(Spans(*(np.ascontiguousarray(a.T) for a in cells)), first_noise, rows)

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
    return links.forward(level * links.sizes), variance
