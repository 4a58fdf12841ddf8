"""Anchor regression from moments.

With r the residual and P the projection on the centred anchors, the fit minimises

    (|r - Pr|² + gamma |Pr|²) / weight + sum(ridge * coef²).

`total` holds the moments of all rows and `between` those of their projections, which for a label
anchor are the level means, weighted by their levels. The target is the last column. The intercept
is free. Where columns are collinear, the smallest coefficients that fit are returned.
"""

from dataclasses import dataclass
from math import inf
from numbers import Real
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lapack

from robustcast._utils.arrays import Floats
from robustcast._utils.errors import InputError
from robustcast.core.moments import Moments

# Shares of a standardised column's variance. Under the first, a direction is rounding error; under
# the second, Cholesky's pivots cannot be trusted to tell.
ROUNDING = 1e-13
SAFE_PIVOT = 1e-8


@dataclass(frozen=True, slots=True, eq=False)
class LinearFit:
    coef: Floats
    intercept: float

    def predict(self, inputs: Floats) -> Floats:
        return inputs @ self.coef + self.intercept


@dataclass(frozen=True, slots=True, eq=False)
class AnchorPath:
    """One fit for each gamma: `coefs` is gammas by columns."""

    gammas: Floats
    coefs: Floats
    intercepts: Floats

    @classmethod
    def through(cls, mean: Floats, gammas: Floats, coefs: Floats) -> "AnchorPath":
        """Complete slopes with the intercepts that take each fit through the mean row."""
        return cls(gammas, coefs, mean[-1] - coefs @ mean[:-1])

    def __getitem__(self, position: int) -> LinearFit:
        return LinearFit(self.coefs[position], float(self.intercepts[position]))

    def predict(self, inputs: Floats) -> Floats:
        """Predictions as rows by gammas."""
        return inputs @ self.coefs.T + self.intercepts


def anchor_fit(
    total: Moments, between: Moments, gamma: float, ridge: float | Floats = 0.0
) -> LinearFit:
    """The fit at one gamma: one Cholesky factorisation, unless the system is singular."""
    if 0 <= gamma < inf and len(total.mean) > 1:
        system = between.scatter * (gamma - 1)
        system += total.scatter
        gram, penalty = system[:-1, :-1], ridge * total.weight
        size = np.maximum(gram.diagonal(), total.scatter.diagonal()[:-1]) + penalty
        # A constant column has only zeros, so any positive diagonal gives it a zero coefficient.
        np.einsum("ii->i", gram)[:] += penalty + (size == 0)
        factor, coef, failed = lapack.dposv(gram.T, system[-1, :-1], lower=True)
        if not failed and (factor.diagonal() ** 2 > SAFE_PIVOT * size).all():
            return LinearFit(coef, float(total.mean[-1] - coef @ total.mean[:-1]))
    return anchor_path(total, between, [gamma], ridge)[0]


def anchor_path(
    total: Moments, between: Moments, gammas: ArrayLike, ridge: float | Floats = 0.0
) -> AnchorPath:
    """The fits at any number of gammas, from one decomposition. 0 and infinity are limits."""
    grid = checked_gammas(gammas)
    gram = total.scatter[:-1, :-1].copy()
    np.einsum("ii->i", gram)[:] += ridge * total.weight
    basis, null_space = whiten(gram)
    # In this basis the problem separates; `shares` is how much of each direction the anchor moves.
    shares, rotation = np.linalg.eigh(basis.T @ between.scatter[:-1, :-1] @ basis)
    basis = basis @ rotation
    overall, anchored = total.scatter[-1, :-1] @ basis, between.scatter[-1, :-1] @ basis

    # A direction wholly within levels, or wholly between them, has one answer for every gamma.
    noise = ROUNDING * np.maximum(gram.diagonal() @ basis**2, 1)
    mixed = (shares > noise) & (shares < 1 - noise)
    on_within = 1 / (1 + grid[:, None])
    on_between = np.multiply(grid[:, None], on_within, np.ones_like(on_within), where=on_within > 0)
    coordinates = np.divide(
        on_within * (overall - anchored) + on_between * anchored,
        on_within * (1 - shares) + on_between * shares,
        out=np.tile(overall, (len(grid), 1)),
        where=mixed,
    )
    coefs = coordinates @ basis.T
    if null_space.size:
        coefs -= (null_space @ np.linalg.lstsq(null_space, coefs.T, rcond=SAFE_PIVOT)[0]).T
    return AnchorPath.through(total.mean, grid, coefs)


def whiten(gram: Floats, sizes: Floats | None = None) -> tuple[Floats, Floats]:
    """A basis V of the identified directions with V' gram V = I, and a basis of the collinear ones.

    Rank is judged against `sizes` (by default the diagonal), so units do not matter. Columns of
    size zero are in neither basis.
    """
    sizes = gram.diagonal() if sizes is None else sizes
    live = np.flatnonzero(sizes > 0)
    if not live.size:
        return np.zeros((len(gram), 0)), np.zeros((len(gram), 0))
    scale = sizes[live, None] ** -0.5
    standard = gram.take(live, axis=0).take(live, axis=1) * scale * scale.T
    factor, failed = lapack.dpotrf(standard)
    if not failed and factor.diagonal().min() ** 2 > SAFE_PIVOT:
        vectors, rank = lapack.dtrtri(factor)[0], len(live)
    else:
        values, vectors = np.linalg.eigh(standard)
        values, vectors = values[::-1], vectors[:, ::-1]
        rank = int((values > ROUNDING * max(values[0], 1)).sum())
        vectors[:, :rank] /= np.sqrt(values[:rank])
        # Rounding must not tie a column in small units to a collinearity that it has no part in.
        vectors[np.linalg.norm(vectors[:, rank:], axis=1) < SAFE_PIVOT, rank:] = 0
    both = np.zeros((len(gram), len(live)))
    both[live] = vectors * scale
    return both[:, :rank], both[:, rank:]


def mean_squared_error(rows: Moments, coefs: Floats, intercepts: float | Floats) -> Floats:
    """The risk on the summarised rows of one fit, or of each fit of a path."""
    bias = rows.mean[-1] - coefs @ rows.mean[:-1] - intercepts
    contrast = np.concatenate([-coefs, np.ones((*coefs.shape[:-1], 1))], axis=-1)
    spread = np.maximum(((contrast @ rows.scatter) * contrast).sum(axis=-1), 0)
    risk: Floats = spread / rows.weight + bias**2
    return risk


def gamma_for_quantile(quantile: float) -> float:
    """The gamma whose worst-case risk is this quantile of the risk given a Gaussian anchor.

    It is the quantile of chi-squared with one degree of freedom: 0.95 gives 3.84.
    """
    if not (isinstance(quantile, Real) and 0 <= quantile <= 1):
        raise InputError(f"A quantile lies between 0 and 1, such as 0.9; got {quantile}.")
    return inf if quantile == 1 else NormalDist().inv_cdf((1 - quantile) / 2) ** 2


def checked_gammas(gammas: ArrayLike) -> Floats:
    grid = np.asarray(gammas)
    if grid.dtype.kind not in "iuf" or grid.ndim != 1 or not grid.size or not (grid >= 0).all():
        raise InputError(f"Each gamma must be a number from 0 to infinity; got {grid}.")
    return grid.astype(np.float64)
