"""The average of candidates: weights that would have forecast the recent blocks best."""

from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Floats, Integers, kernel

TREES, REPEATS, SIMPLE = "trees", ("last season", "last season, with growth"), "simple"
# The weights before there is evidence: of each memory, and of the other candidates.
_PRIOR = (0.38, 0.38, 0.19)
_OTHER_PRIORS = {TREES: 0.5, SIMPLE: 0.05} | dict.fromkeys(REPEATS, 0.0)
_HALF_LIFE = 45
_CAUTION = 3.0


@dataclass
class Blend:
    powers: tuple[float, ...]
    others: tuple[str, ...]
    """The candidates that follow the regressions."""
    products: Floats
    """Decayed cross-products of the candidates' errors."""
    evidence: Floats
    """How many blocks' worth they hold, as one number."""
    prior: Floats
    weights: Floats

    @classmethod
    def begin(cls, powers: tuple[float, ...], others: tuple[str, ...]) -> "Blend":
        linear = np.tile(_PRIOR, len(powers)) / len(powers)
        prior = np.array([*linear, *(_OTHER_PRIORS[name] for name in others)])
        prior /= prior.sum()
        products = np.zeros((len(prior), len(prior)))
        return cls(powers, others, products, np.zeros(1), prior, prior.copy())

    @property
    def _linear(self) -> Integers:
        """The positions of the regressions, by (view, memory)."""
        return np.arange(len(self.powers) * len(_PRIOR)).reshape(len(self.powers), -1)

    def ranked(self, least_share: float) -> tuple[float, ...]:
        """The power with most weight, then any others with at least this share."""
        shares = self.weights[self._linear].sum(axis=1)
        best, *rest = np.argsort(-shares.round(6), kind="stable")
        kept = [best, *(view for view in rest if shares[view] >= least_share * shares.sum())]
        return tuple(self.powers[view] for view in kept)

    def among(self, powers: tuple[float, ...], others: tuple[str, ...]) -> "Blend":
        """For other candidates, keeping the evidence if all of them have some."""
        blend = Blend.begin(powers, others)
        if set(powers) <= set(self.powers) and set(others) <= set(self.others):
            kept = np.append(
                self._linear[[self.powers.index(power) for power in powers]],
                [self._linear.size + self.others.index(name) for name in others],
            )
            blend.products, blend.evidence = self.products[np.ix_(kept, kept)], self.evidence
            blend.weights = (self.weights[kept] + 1e-9) / (self.weights[kept] + 1e-9).sum()
        return blend

    def learn(self, errors: Floats, row_weights: Floats, offsets: Integers) -> Floats:
        """Take (candidate, row, series) errors; return the weights after each block."""
        state = self.products, self.evidence, self.prior, self.weights
        return _learn(errors, row_weights, offsets, 0.5 ** (1 / _HALF_LIFE), _CAUTION, *state)


@kernel
def _learn(
    errors: Floats,
    row_weights: Floats,
    offsets: Integers,
    decay: float,
    caution: float,
    products: Floats,
    evidence: Floats,
    prior: Floats,
    weights: Floats,
) -> Floats:
    count = len(prior)
    history = np.empty((len(offsets) - 1, count))
    for block in range(len(history)):
        added, rows = np.zeros((count, count)), 0.0
        for row in range(offsets[block], offsets[block + 1]):
            for series in range(errors.shape[2]):
                size = 0.0
                for i in range(count):
                    size += abs(errors[i, row, series])
                if row_weights[row, series] > 0 and size > 0:
                    # Dividing by the size makes this an absolute loss, which outliers do not rule.
                    share = row_weights[row, series] / size
                    rows += row_weights[row, series]
                    for i in range(count):
                        for j in range(count):
                            added[i, j] += share * errors[i, row, series] * errors[j, row, series]
        if rows:
            # Rows of one block are far from independent.
            evidence[0] = decay * evidence[0] + rows**0.5
            least = np.inf
            for i in range(count):
                for j in range(count):
                    products[i, j] = decay * products[i, j] + added[i, j]
                least = min(least, products[i, i])
            _descend(products, caution * least / evidence[0], prior, weights)
        for i in range(count):
            history[block, i] = weights[i]
    return history


@kernel
def _descend(products: Floats, ridge: float, prior: Floats, weights: Floats) -> None:
    """Minimise w'Pw + ridge |w - prior|² over the simplex, moving weight between pairs."""
    for _ in range(8):
        for i in range(len(weights)):
            for j in range(i):
                slope = ridge * (weights[i] - prior[i] - weights[j] + prior[j])
                for k in range(len(weights)):
                    slope += (products[i, k] - products[j, k]) * weights[k]
                curve = products[i, i] + products[j, j] - 2 * products[i, j] + 2 * ridge
                if curve > 1e-9 * (products[i, i] + products[j, j]):
                    move = min(max(slope / curve, -weights[j]), weights[i])
                    weights[i] -= move
                    weights[j] += move
