"""Weights for some candidates, from their forward errors.

The weights are positive, add up to 1, and minimise a loss between the absolute and the squared
error of the weighted forecast. In each situation, the weights of all series together are shrunk
toward the candidates' priors and toward those of the nearer situation. Each series' own are shrunk
toward those. A candidate that abstains is scored as the mean of the others under their priors, so
it leaves the evidence on them as it is.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Floats, Integers, kernel
from robustcast.forecasting.data.queries import Blocks
from robustcast.forecasting.training.timeline import Timeline, widened
from robustcast.forecasting.tuning import COMBINING as TUNED

_LEAST_PRIOR = 1e-6


@dataclass(frozen=True)
class Scored:
    """The training rows of some blocks."""

    actual: Floats
    """(training row, series)"""
    situations: Floats
    """(situation, row, series): each cell's share in each."""
    blocks: Blocks
    half_lives: Floats
    """(situation,), in blocks."""
    worth: Floats
    """(situation,): the evidence in one row."""
    softness: float
    """Between absolute loss, at 0, and squared loss, at 1."""


class Combined(NamedTuple):
    centre: Floats
    distance: Floats
    """The candidates' weighted mean distance from `centre`."""
    heaviest: NDArray[np.int8]
    shares: Floats


@dataclass
class Weights:
    priors: Floats
    """(situation, candidate)"""
    fresh: float
    """The share of a situation's prior that owes nothing to the nearer situation's weights."""
    learnt: Timeline
    """(entry, situation, candidate, 1 + series): all series' first, for which zeros stand."""
    sums: Floats
    """(situation, sum, series): faded sums, as `_learn` lays them out."""

    @classmethod
    def begin(cls, priors: Floats, fresh: float) -> "Weights":
        priors, count = priors / priors.sum(axis=1, keepdims=True), priors.shape[1]
        sums = np.zeros((len(priors), (count + 1) * (count + 2) // 2 + count + 2, 0))
        return cls(priors, fresh, Timeline.of(priors[..., None]), sums)

    def frozen(self) -> Self:
        return replace(self, sums=self.sums[..., :0])

    def forget(self, situations: slice) -> None:
        """Begin some situations again, once their errors say nothing of today's candidates."""
        self.sums, values = self.sums.copy(), self.learnt.values.copy()
        self.sums[situations] = values[-1, situations] = 0
        values[-1, situations, :, 0] = self.priors[situations]
        self.learnt = replace(self.learnt, values=values)

    def learn(self, members: Floats, scored: Scored) -> None:
        """`members` is (candidate, row, series)."""
        blocks, width = scored.blocks, members.shape[2]
        if not len(blocks):
            return
        self.sums, latest = widened(self.sums, width), widened(self.learnt.values[-1], 1 + width)
        learnt = np.empty((len(self.priors), len(blocks), *latest.shape[1:]))
        tuned = (
            TUNED.wild,
            TUNED.group_evidence,
            TUNED.ridge,
            TUNED.series_caution,
            TUNED.group_caution,
        )
        for place, prior in enumerate(self.priors):
            centres = np.tile(prior, (len(blocks), 1))
            if place:
                nearer = self.priors[place - 1]
                ratios = (learnt[place - 1, :, :, 0] + _LEAST_PRIOR) / (nearer + _LEAST_PRIOR)
                centres = (prior + _LEAST_PRIOR * (nearer == 0)) * (
                    self.fresh + (1 - self.fresh) * ratios
                )
                centres /= centres.sum(axis=1, keepdims=True)
            weights = scored.situations[place, blocks.rows] * blocks.weights[:, None]
            # A young stream's models err differently from its later ones.
            lives = np.clip(TUNED.young_share * blocks.ages, 2, scored.half_lives[place])
            _learn(
                (members, scored.actual, weights, blocks.offsets, blocks.numbers),
                (0.5 ** (1 / lives), prior + _LEAST_PRIOR, centres),
                (self.sums[place], latest[place, :, :1].copy(), latest[place, :, 1:].copy()),
                (float(scored.worth[place]), scored.softness, *map(float, tuned)),
                learnt[place],
            )
        self.learnt = self.learnt.extended(blocks.ends, learnt.swapaxes(0, 1))

    def combine(
        self, members: Floats, situations: Floats, origins: Integers, last: int
    ) -> Combined:
        """Each row as at its origin. The shares are given for so many of the `last` rows."""
        learnt = np.ascontiguousarray(widened(self.learnt.values, 1 + members.shape[2]))
        return Combined(
            *_combine(
                members,
                situations,
                learnt,
                self.learnt.serving(origins),
                self.priors + _LEAST_PRIOR,
                last,
            )
        )

    def intended(self, situations: Floats, origins: Integers) -> Floats:
        """(candidate, row, series): the weights, were no candidate to abstain."""
        members = np.zeros((self.priors.shape[1], *situations.shape[1:]))
        return self.combine(members, situations, origins, len(origins)).shares


@kernel
def _combine(
    members: Floats,
    situations: Floats,
    learnt: Floats,
    entries: Integers,
    priors: Floats,
    last: int,
) -> tuple[Floats, Floats, NDArray[np.int8], Floats]:
    """A little free weight goes to the others in proportion, and much of it by their priors."""
    count, n_rows, width = members.shape
    centres, distances = np.zeros((n_rows, width)), np.zeros((n_rows, width))
    heaviest, kept = np.zeros((n_rows, width), np.int8), np.zeros((count, last, width))
    shares, plain, sums = np.empty((count, width)), np.empty((count, width)), np.empty((3, width))
    for row in range(n_rows):
        shares.fill(0.0)
        plain.fill(0.0)
        for place in range(len(situations)):
            entry, part, used = learnt[entries[row], place], situations[place, row], 0.0
            for s in range(width):
                sums[0, s], used = 0.0, used + part[s]
            for i in range(count if used else 0):
                for s in range(width):
                    sums[0, s] += entry[i, 1 + s]
            for i in range(count if used else 0):
                for s in range(width):
                    serves = part[s] if members[i, row, s] == members[i, row, s] else 0.0
                    shares[i, s] += serves * (entry[i, 1 + s] if sums[0, s] else entry[i, 0])
                    plain[i, s] += serves * priors[place, i]
        sums.fill(0.0)
        for i in range(count):
            for s in range(width):
                sums[0, s], sums[1, s] = sums[0, s] + shares[i, s], sums[1, s] + plain[i, s]
        for i in range(count):
            for s in range(width):
                free = 1 - sums[0, s]
                shares[i, s] = share = (
                    shares[i, s] * (1 + free) + free**2 * plain[i, s] / sums[1, s]
                )
                centres[row, s] += share * members[i, row, s] if share else 0.0
                heaviest[row, s] = i if share > sums[2, s] else heaviest[row, s]
                sums[2, s] = max(share, sums[2, s])
        for i in range(count):
            for s in range(width):
                distance = abs(members[i, row, s] - centres[row, s])
                distances[row, s] += shares[i, s] * distance if shares[i, s] else 0.0
            for s in range(width if row >= n_rows - last else 0):
                kept[i, row - n_rows + last, s] = shares[i, s]
    return centres, distances, heaviest, kept


@kernel
def _learn(
    rows: tuple[Floats, Floats, Floats, Integers, Integers],
    by_block: tuple[Floats, Floats, Floats],
    state: tuple[Floats, Floats, Floats],
    tuned: tuple[float, ...],
    history: Floats,
) -> None:
    """Set the weights after each block. Series are the last axis, so each step serves many.

    The sums are the products of the candidates' gaps from their mean and of that mean's error, as
    a lower triangle; then the weight of each candidate's rows and of all rows; and then the size.
    """
    members, actual, row_weights, offsets, numbers = rows
    decays, priors, centres = by_block
    sums, group, own = state
    worth, softness, wild, group_evidence, ridge, series_caution, group_caution = tuned
    count, width = len(members), sums.shape[1]
    counts, sizes = sums[-count - 2 : -1], sums[-1]
    gaps, work = np.empty((count + 1, width)), np.empty((3, width))
    losses, cautions = np.empty((count + 1, count + 1, width)), np.empty((count, width))
    pooled, caution, prior = (
        np.empty((count + 1, count + 1, 1)),
        np.empty((count, 1)),
        np.empty((count, 1)),
    )
    for block in range(len(history)):
        is_news = False
        for line in range(len(sums)):
            for s in range(width):
                sums[line, s] *= decays[block]
        for row in range(offsets[block], offsets[block + 1]):
            used = 0.0
            for s in range(width):
                work[0, s] = work[1, s] = work[2, s] = 0.0
                used += row_weights[row, s] if actual[row, s] == actual[row, s] else 0.0
            if not used:
                continue
            is_news = True
            for i in range(count):
                for s in range(width):
                    error = members[i, row, s] - actual[row, s]
                    share = priors[i] if error == error else 0.0
                    gaps[i, s] = error
                    work[0, s] += share
                    work[1, s] += share * error if share else 0.0
                    work[2, s] += share * abs(error) if share else 0.0
                    counts[i, s] += row_weights[row, s] if share else 0.0
            for s in range(width):
                weight = row_weights[row, s] if work[0, s] else 0.0
                gaps[count, s], size = (
                    work[1, s] / (work[0, s] + 1e-300),
                    work[2, s] / (work[0, s] + 1e-300),
                )
                most = (
                    wild * sizes[s] / counts[count, s]
                    if counts[count, s] > 2 and sizes[s] > 0
                    else np.inf
                )
                tamed = most / size if size > most and softness < 1 else 1.0
                counts[count, s] += weight
                sizes[s] += weight * size * tamed**0.5
                # Dividing by the size makes a squared loss an absolute one.
                size = (1 - softness) * size + softness * sizes[s] / (counts[count, s] + 1e-300)
                size = 1.0 if softness == 1 else size
                work[0, s] = weight * tamed / size if size > 0 else 0.0
            for i in range(count):
                for s in range(width):
                    gaps[i, s] = gaps[i, s] - gaps[count, s] if gaps[i, s] == gaps[i, s] else 0.0
            for i in range(count + 1):
                for j in range(i + 1):
                    line = sums[i * (i + 1) // 2 + j]
                    for s in range(width):
                        line[s] += work[0, s] * gaps[i, s] * gaps[j, s]
        # Losses are scaled so that the mean's is 1, and series count by their evidence.
        total, last = 0.0, sums[(count + 1) * (count + 2) // 2 - 1]
        for s in range(width):
            work[0, s] = 1 / last[s] if last[s] > 1e-200 else 0.0
            work[1, s] = worth * counts[count, s] * (last[s] > 1e-200)
            work[2, s] = group_evidence / (group_evidence + work[1, s])
            total += work[1, s]
        if is_news and total > 0:
            for i in range(count + 1):
                for j in range(i + 1):
                    line, mean = sums[i * (i + 1) // 2 + j], 0.0
                    for s in range(width):
                        mean += line[s] * work[0, s] * work[1, s]
                    pooled[i, j, 0] = pooled[j, i, 0] = mean = mean / total
                    for s in range(width):
                        value = line[s] * work[0, s]
                        losses[i, j, s] = losses[j, i, s] = value + work[2, s] * (mean - value)
            for i in range(count):
                seen = 1e-9
                for s in range(width):
                    seen += worth * counts[i, s]
                    cautions[i, s] = ridge + series_caution / (worth * counts[i, s] + 1e-9)
                caution[i, 0], prior[i, 0] = ridge + group_caution / seen, centres[block, i]
            _descend(pooled, caution, prior, group, 0, 2 * count)
            for s in range(width):
                work[0, s] = 0.0
            for i in range(count):
                for s in range(width):
                    work[0, s] += own[i, s]
            for i in range(count):
                for s in range(width):
                    gaps[i, s] = group[i, 0]
                    own[i, s] = own[i, s] if work[0, s] else group[i, 0]
            _descend(losses, cautions, gaps, own, 2 * numbers[block], count)
        for i in range(count):
            group[i, 0] = group[i, 0] if total > 0 else centres[block, i]
            history[block, i, 0] = group[i, 0]
            for s in range(width):
                own[i, s] *= work[1, s] > 0
                history[block, i, 1 + s] = own[i, s]


@kernel
def _descend(
    losses: Floats, caution: Floats, prior: Floats, weights: Floats, turn: int, turns: int
) -> None:
    """Lower the loss plus sum(ridge (w - prior)²) over the simplex, moving weight between pairs.

    A candidate's ridge is its `caution` times the best candidate's loss. Each turn pairs every
    candidate with another one.
    """
    count, width = weights.shape
    least, slopes, moves = np.ones(width), np.empty((count, width)), np.empty(width)
    for i in range(count):
        for s in range(width):
            alone = losses[count, count, s] + 2 * losses[count, i, s] + losses[i, i, s]
            least[s], slopes[i, s] = min(least[s], max(alone, 1e-4)), losses[count, i, s]
        for j in range(count):
            for s in range(width):
                slopes[i, s] += losses[i, j, s] * weights[j, s]
    for s in range(width):
        # On a few rows, a candidate may seem perfect by chance.
        doubt = 1.0
        for i in range(count):
            doubt = min(doubt, caution[i, s])
        least[s] = max(least[s], doubt**3)
    for shift in range(turn, turn + turns * (count > 1)):
        for i in range(count):
            j = (i + 1 + shift % (count - 1)) % count
            for s in range(width):
                one, other = caution[i, s] * least[s], caution[j, s] * least[s]
                slope = slopes[i, s] + one * (weights[i, s] - prior[i, s])
                slope -= slopes[j, s] + other * (weights[j, s] - prior[j, s])
                curve = max(losses[i, i, s] + losses[j, j, s] - 2 * losses[i, j, s], 0.0)
                moves[s] = min(max(slope / (curve + one + other), -weights[j, s]), weights[i, s])
                weights[i, s] -= moves[s]
                weights[j, s] += moves[s]
            for k in range(count):
                for s in range(width):
                    slopes[k, s] += moves[s] * (losses[k, j, s] - losses[k, i, s])
