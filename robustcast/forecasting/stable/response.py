"""The target as the stable model's least squares reads it. Arrays are (period, series)."""

import numpy as np

from robustcast._utils.arrays import Floats, Integers
from robustcast.forecasting.data.filters import centred_mean, filled, mean_size, spread
from robustcast.forecasting.data.kinds import Kind
from robustcast.forecasting.stable.links import LOG, POWERS, Links
from robustcast.forecasting.tuning import STABLE


def sizes_of(values: Floats, kind: Kind) -> Floats:
    """(series,): the mean of a series that is not negative, and otherwise its spread."""
    sizes = spread(values) if kind is Kind.SIGNED else mean_size(values)
    sizes = np.where(sizes > 0, sizes, mean_size(values))
    return np.where(sizes > 0, sizes, 1.0)


def on_every_link(values: Floats, sizes: Floats) -> Floats:
    """(period, series, link), in the order of `POWERS`."""
    linked = []
    for power in POWERS:
        least = sizes * 1e-3 * (power == LOG)
        linked.append(Links(np.full(len(sizes), power), sizes).forward(np.maximum(values, least)))
    return np.stack(linked, axis=2)


def likeliest_links(products: Floats, shares: Floats, weights: Floats) -> Integers:
    """(series,): positions in `POWERS`, by the likelihood of the errors one period ahead.

    `products` is (series, column, column), with the target on each link as the last columns.
    `shares` are the values over their sizes.
    """
    width, counts = products.shape[1] - len(POWERS), np.maximum(weights.sum(axis=0) - 1, 0)
    gram, right = products[:, :width, :width].copy(), products[:, :width, width:]
    diagonals = np.einsum("sii->si", gram)
    diagonals += diagonals * 1e-6 + 0.05 * (1 + width / (counts[:, None] + 1))
    explained = (right * np.linalg.solve(gram, right)).sum(axis=1)
    left = np.maximum(np.einsum("sii->si", products[:, width:, width:]) - explained, 1e-12)
    logs = np.log(filled(shares, 1).clip(STABLE.least_factor))
    jacobian = (logs * weights).sum(axis=0) / (weights.sum(axis=0) + 1e-300)
    scores = -np.log(left) / 2 + (np.array(POWERS) - 1) * jacobian[:, None]
    scores[(shares == 0).any(axis=0), POWERS.index(LOG)] = -np.inf
    # Series of one stream tend to share a link, and factors are the commonest case.
    scores = (scores - scores.max(axis=1, keepdims=True)) * counts[:, None]
    votes = np.exp(scores).sum(axis=0) + STABLE.link_votes
    return np.asarray((scores + np.log(votes - np.exp(scores) * 0.999)).argmax(axis=1))


def expected_counts(shares: Floats, fitted: Floats, per_block: int) -> Floats:
    """The means of sparse `shares`: the `fitted` logarithms, on the level around each period."""
    factors = np.where(np.isfinite(shares), np.exp(fitted.clip(-4, 4)), 0)
    overall = np.nansum(shares, axis=0) / (factors.sum(axis=0) + 1e-300)
    near = centred_mean(shares / factors, factors, STABLE.level_half_lives[1] * per_block)
    return np.asarray(factors * (0.9 * filled(near, overall) + 0.1 * overall))


def working_response(
    shares: Floats, fitted: Floats, per_block: int
) -> tuple[Floats, Floats, Floats]:
    """One step of Poisson regression: a target on the log scale, and its precisions.

    Also gives each series' dispersion, which is the variance of a row whose precision is 1.
    """
    means = expected_counts(shares, fitted, per_block)
    ratios = shares / means
    # Newton's step, of ratio - 1, would overshoot a rare sale by far. The logarithm never does, and
    # a precision that keeps the likelihood's slope leads to the same solution.
    steps = np.where(ratios > 1, np.log(ratios), ratios - 1)
    precisions = np.where(steps > 1e-9, (shares - means) / steps, means)
    seen = np.isfinite(shares).sum(axis=0)
    pearson = np.nansum((shares - means) ** 2, axis=0) / means.sum(axis=0)
    # However well a few sales are fitted, each of them might not have come.
    least = np.where(shares > 0, shares, np.inf).min(axis=0) * (shares == 0).sum(axis=0) / seen
    return np.log(means) + steps, precisions, filled(np.fmax(pearson, least), 0)
