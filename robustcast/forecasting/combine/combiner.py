"""Weights for the candidates, from their forward errors over the whole horizon.

The weights are positive, add up to 1, and minimise a loss between the absolute and the squared
error of the weighted forecast. The group's weights are shrunk toward the candidates' priors, and
each series' toward the group's. Errors are recorded as differences from the first candidate's, so
one that abstains, or joins late, leaves the evidence on the others as it is.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers, kernel
from robustcast.forecasting.data.adjusted import Kind, Panel
from robustcast.forecasting.data.queries import Blocks, Queries
from robustcast.forecasting.training.timeline import Timeline, widened
from robustcast.forecasting.tuning import COMBINING as TUNED


@dataclass
class Combiner:
    names: tuple[str, ...]
    priors: Floats
    weights: Timeline
    """(entry, candidate, 1 + series): the group's first. Zeros stand for the group's."""
    products: Floats
    """(1 + candidate, candidate, series): decayed sums of products of the first candidate's error
    and the others' differences from it. The last line is the weight of each one's rows."""
    sizes: Floats
    """(series,): the decayed sum of the candidates' mean absolute error."""

    @classmethod
    def begin(cls, names: tuple[str, ...], priors: tuple[float, ...]) -> "Combiner":
        shares, count = np.array(priors) / sum(priors), len(names)
        products = np.zeros((count + 1, count, 0))
        return cls(names, shares, Timeline.of(shares[:, None]), products, np.zeros(0))

    def frozen(self) -> Self:
        return replace(self, products=self.products[..., :0], sizes=self.sizes[:0])

    def learn(self, panel: Panel, queries: Queries, blocks: Blocks, members: Floats) -> None:
        """`members` is (candidate, row, series). Where the first abstains, all do."""
        rhythm, count = panel.rhythm, len(panel.series)
        self.products, self.sizes = widened(self.products, count), widened(self.sizes, count)
        span = max(queries.horizon / rhythm.per_block, 1)
        half_life = max(TUNED.half_life[rhythm.pace], 2 * span)
        # The rows of one block, and of forecasts that overlap, are far from independent.
        worth = 1 / rhythm.per_block / span**0.5
        softness = 1.0 if panel.kind is Kind.SPARSE else TUNED.softness
        tuned = (
            TUNED.wild,
            TUNED.group_evidence,
            TUNED.ridge,
            TUNED.series_caution,
            TUNED.group_caution,
        )
        latest = widened(self.weights.values[-1], 1 + count)
        weights = _learn(
            (members, panel.actual[queries.targets[blocks.rows]], blocks.weights, blocks.offsets),
            0.5 ** (1 / np.clip(TUNED.young_share * blocks.ages, 2, half_life)),
            (self.products, self.sizes, self.priors, latest[:, :1].copy(), latest[:, 1:].copy()),
            (worth, float(softness), *map(float, tuned)),
        )
        self.weights = self.weights.extended(blocks.ends, weights)

    def combine(self, members: Floats, origins: Integers) -> tuple[Floats, Floats]:
        """The weighted (row, series) forecast, and the candidates' mean distance from it."""
        weights = widened(self.weights.values, 1 + members.shape[2])
        return _combine(members, weights, self.weights.serving(origins))

    def at(self, origins: Integers, n_series: int) -> Floats:
        """(candidate, origin, series): the weights in force at some periods."""
        weights = self.weights.at(origins, 1 + n_series).swapaxes(0, 1)
        return np.where(weights[..., 1:].any(axis=0), weights[..., 1:], weights[..., :1])

    def latest(self, n_series: int) -> Floats:
        """(candidate, series): the weights in force."""
        return self.at(self.weights.starts[-1:], n_series)[:, 0]

    def applied(self, served: Flags) -> Floats:
        """(candidate, row, series): those weights, shared among the candidates that `served`."""
        entry = widened(self.weights.values[-1], 1 + served.shape[2])
        members = np.where(served, 0.0, np.nan).swapaxes(0, 1)
        shares = np.empty(members.shape)
        for row, out in zip(members, shares, strict=True):
            _share(entry, row, out)
        return np.asarray(shares.swapaxes(0, 1) * served[0])


@kernel
def _combine(members: Floats, weights: Floats, entries: Integers) -> tuple[Floats, Floats]:
    count, n_rows, width = members.shape
    centres, distances = members[0].copy(), np.zeros((n_rows, width))
    shares = np.empty((count, width))
    for row in range(n_rows):
        _share(weights[entries[row]], members[:, row], shares)
        for i in range(1, count):
            for s in range(width):
                gap = members[i, row, s] - members[0, row, s]
                centres[row, s] += shares[i, s] * gap if shares[i, s] else 0.0
        for i in range(count):
            for s in range(width):
                distance = abs(members[i, row, s] - centres[row, s])
                distances[row, s] += shares[i, s] * distance if shares[i, s] else 0.0
    return centres, distances


@kernel
def _share(entry: Floats, members: Floats, shares: Floats) -> None:
    """Set the (candidate, series) `shares` of one row, in which NaN `members` abstain.

    A little free weight goes to the others in proportion. The more of it there is, the less the
    others' weights say, and the more of it goes to the first candidate.
    """
    count, width = members.shape
    own, free = np.zeros(width), np.ones(width)
    for i in range(count):
        for s in range(width):
            own[s] += entry[i, 1 + s]
    for i in range(count):
        for s in range(width):
            weight = entry[i, 1 + s] if own[s] else entry[i, 0]
            shares[i, s] = weight if members[i, s] == members[i, s] else 0.0
            free[s] -= shares[i, s]
    for i in range(count):
        for s in range(width):
            shares[i, s] = shares[i, s] * (1 + free[s]) + (0.0 if i else free[s] ** 2)


@kernel
def _learn(
    rows: tuple[Floats, Floats, Floats, Integers],
    decays: Floats,
    state: tuple[Floats, Floats, Floats, Floats, Floats],
    tuned: tuple[float, ...],
) -> Floats:
    """The weights after each block. Series are the last axis, so each step serves many at once."""
    members, actual, row_weights, offsets = rows
    products, sizes, priors, group, own = state
    worth, softness, wild, group_evidence, ridge, series_caution, group_caution = tuned
    count, width = len(members), len(sizes)
    history = np.empty((len(offsets) - 1, count, 1 + width))
    gaps, shares, present = np.empty((count, width)), np.empty(width), np.empty((count, width))
    losses, evidence = np.empty((count, count, width)), np.empty((count, width))
    cautions, centres, lent = np.empty((count, width)), np.empty((count, width)), np.empty(width)
    pooled, caution, prior = np.empty((count, count, 1)), np.empty((count, 1)), np.empty((count, 1))
    totals = np.empty(count)
    for block in range(len(history)):
        for s in range(width):
            sizes[s] *= decays[block]
        for i in range(count + 1):
            for j in range(count):
                for s in range(width):
                    products[i, j, s] *= decays[block]
        for row in range(offsets[block], offsets[block + 1]):
            shares.fill(0.0)
            for i in range(count):
                for s in range(width):
                    error = members[i, row, s] - actual[row, s]
                    present[i, s] = row_weights[row] if error == error else 0.0
                    gaps[i, s] = error - (gaps[0, s] if i else 0.0) if error == error else 0.0
                    shares[s] += priors[i] * abs(gaps[i, s] + (gaps[0, s] if i else 0.0))
                    products[count, i, s] += present[i, s]
            for s in range(width):
                earlier = products[count, 0, s] - present[0, s]
                most = wild * sizes[s] / earlier if earlier > 4 and sizes[s] > 0 else np.inf
                tamed = most / shares[s] if shares[s] > most and softness < 1 else 1.0
                sizes[s] += present[0, s] * shares[s] * tamed**0.5
                # Dividing by the size makes a squared loss an absolute one.
                size = (1 - softness) * shares[s] + softness * sizes[s] / products[count, 0, s]
                size = 1.0 if softness == 1 else size
                shares[s] = present[0, s] * tamed / size if size > 0 else 0.0
            for i in range(count):
                for j in range(i + 1):
                    for s in range(width):
                        products[i, j, s] += shares[s] * gaps[i, s] * gaps[j, s]
        _losses(products, priors, losses)
        seen = 0.0
        for i in range(count):
            totals[i] = 0.0
            for s in range(width):
                evidence[i, s] = worth * products[count, i, s] * (losses[0, 0, s] > 0)
                totals[i] += evidence[i, s]
            seen += priors[i] * (totals[i] > 0)
        if totals[0] > 0:
            for i in range(count):
                for j in range(count):
                    pooled[i, j, 0] = np.dot(losses[i, j], evidence[0]) / totals[0]
                caution[i, 0] = ridge + group_caution / (totals[i] + 1e-9)
                prior[i, 0] = priors[i] * (totals[i] > 0) / seen
            _descend(pooled, caution, prior, group)
            for s in range(width):
                lent[s], shares[s] = group_evidence / (group_evidence + evidence[0, s]), 0.0
            for i in range(count):
                for j in range(count):
                    for s in range(width):
                        losses[i, j, s] += lent[s] * (pooled[i, j, 0] - losses[i, j, s])
                for s in range(width):
                    shares[s] += own[i, s]
            for i in range(count):
                for s in range(width):
                    own[i, s] = own[i, s] if shares[s] else group[i, 0]
                    cautions[i, s] = ridge + series_caution / (evidence[i, s] + 1e-9)
                    centres[i, s] = group[i, 0]
            _descend(losses, cautions, centres, own)
        for i in range(count):
            history[block, i, 0] = group[i, 0]
            for s in range(width):
                own[i, s] *= evidence[0, s] > 0 or totals[0] == 0
                history[block, i, 1 + s] = own[i, s]
    return history


@kernel
def _losses(products: Floats, priors: Floats, losses: Floats) -> None:
    """Set each series' mean products of errors, scaled so that the priors' mean square is 1."""
    count, _, width = losses.shape
    rows, scale = 1 / (products[count] + 1e-300), np.zeros(width)
    for i in range(count):
        for j in range(i + 1):
            for s in range(width):
                value = products[0, 0, s] * rows[0, s]
                value += products[i, 0, s] * rows[i, s] if i else 0.0
                value += products[j, 0, s] * rows[j, s] if j else 0.0
                value += products[i, j, s] * max(rows[i, s], rows[j, s]) if j else 0.0
                losses[i, j, s] = losses[j, i, s] = value
        for s in range(width):
            scale[s] += priors[i] * abs(losses[i, i, s])
    for i in range(count):
        for j in range(count):
            for s in range(width):
                losses[i, j, s] = losses[i, j, s] / scale[s] if scale[s] > 1e-200 else 0.0


@kernel
def _descend(losses: Floats, caution: Floats, prior: Floats, weights: Floats) -> None:
    """Lower w'Lw + sum(ridge (w - prior)²) over the simplex, by moving weight between pairs.

    A candidate's ridge is its `caution` times the best candidate's loss.
    """
    count, width = weights.shape
    least, slopes, moves = np.full(width, np.inf), np.zeros((count, width)), np.empty(width)
    for i in range(count):
        for s in range(width):
            # A loss from few rows can come out below zero, which is no reason to drop all caution.
            least[s] = min(least[s], max(abs(losses[i, i, s]), 1e-6))
        for j in range(count):
            for s in range(width):
                slopes[i, s] += losses[i, j, s] * weights[j, s]
    ridges = np.empty((count, width))
    for i in range(count):
        for s in range(width):
            ridges[i, s] = caution[i, s] * least[s]
    for _ in range(2):
        for i in range(count):
            for j in range(i):
                for s in range(width):
                    slope = slopes[i, s] + ridges[i, s] * (weights[i, s] - prior[i, s])
                    slope -= slopes[j, s] + ridges[j, s] * (weights[j, s] - prior[j, s])
                    curve = max(losses[i, i, s] + losses[j, j, s] - 2 * losses[i, j, s], 0.0)
                    move = slope / (curve + ridges[i, s] + ridges[j, s])
                    moves[s] = min(max(move, -weights[j, s]), weights[i, s])
                    weights[i, s] -= moves[s]
                    weights[j, s] += moves[s]
                for k in range(count):
                    for s in range(width):
                        slopes[k, s] += moves[s] * (losses[k, j, s] - losses[k, i, s])
