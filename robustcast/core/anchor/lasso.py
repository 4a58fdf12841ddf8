"""Anchor regression with an l1 penalty, by an active-set method.

Coordinate descent crawls when a large gamma makes the problem ill-conditioned. Solving exactly on
the active columns does not, and never needs the Gram matrix of the inactive ones.
"""

from math import inf, sqrt

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from robustcast._utils.arrays import Floats
from robustcast._utils.errors import RobustcastError
from robustcast.core.anchor import ROUNDING

_MAX_ROUNDS = 1000
_CONSTRAINT_WEIGHT, _MAX_CONSTRAINT_WEIGHT = 100.0, 1e8


def lasso_path(within: Floats, between: Floats, gammas: Floats, l1: float, l2: float) -> Floats:
    """For each gamma, minimise (|within c|² + gamma |between c|² + l2 |b|²) / 2 + l1 |b|_1.

    Here c = (-b, 1): the last column of both matrices is the target. Returns gammas by columns.
    """
    coefs = np.zeros((len(gammas), within.shape[1] - 1))
    coef = coefs[0].copy()
    for position in np.argsort(gammas):
        if gammas[position] == inf:
            coef = _constrained(within, between, l1, l2, coef)
        else:
            coef = _elastic_net(np.vstack([within, sqrt(gammas[position]) * between]), l1, l2, coef)
        coefs[position] = coef
    return coefs


def square_root(scatter: Floats, sizes: Floats) -> Floats:
    """Rows R with R'R = scatter, less whatever is rounding error in columns of these sizes."""
    scale = np.sqrt(np.where(sizes > 0, sizes, 1))
    values, vectors = np.linalg.eigh(scatter / scale / scale[:, None])
    kept = values > ROUNDING * max(values[-1], 1)
    root: Floats = (vectors[:, kept] * np.sqrt(values[kept])).T * np.sqrt(sizes)
    return root


def _elastic_net(rows: Floats, l1: float, l2: float, start: Floats) -> Floats:
    design, target = rows[:, :-1], rows[:, -1]
    norms = np.linalg.norm(design, axis=0)
    slack = 100 * ROUNDING * norms * np.linalg.norm(target)
    coef, signs = start.copy(), np.sign(start)
    for _ in range(_MAX_ROUNDS):
        active = np.flatnonzero(signs)
        chosen = design[:, active]
        gram = chosen.T @ chosen
        # The trace of ridge turns a collinear set into a long step, which a zero crossing ends.
        np.einsum("ii->i", gram)[:] += l2 + ROUNDING * gram.diagonal()
        gram[np.diag(norms[active] == 0)] = 1
        coef[active] = _descend(
            gram, target @ chosen - l1 * signs[active], coef[active], signs[active]
        )
        pull = (target - chosen @ coef[active]) @ design
        excess = np.where(coef == 0, np.abs(pull) - l1 - slack, 0)
        entering = np.flatnonzero(excess > 0)
        if not entering.size:
            return coef
        strongest = entering[np.argsort(-excess[entering] / norms[entering])]
        entering = strongest[: 1 + np.count_nonzero(coef) // 4]
        signs = np.sign(coef)
        signs[entering] = np.sign(pull[entering])
    raise RobustcastError("The lasso did not converge. Raise alpha, or standardise the columns.")


def _descend(gram: Floats, linear: Floats, start: Floats, signs: Floats) -> Floats:
    """Head for the minimum with these signs, dropping each coefficient that reaches zero."""
    coef, free = start.copy(), np.arange(len(start))
    while free.size:
        factor = cho_factor(gram[np.ix_(free, free)], check_finite=False)
        goal = cho_solve(factor, linear[free], check_finite=False)
        crossing = free[goal * signs[free] < 0]
        step = goal - coef[free]
        if not crossing.size:
            coef[free] = goal
            break
        reach = -coef[crossing] / step[np.searchsorted(free, crossing)]
        coef[free] += reach.min() * step
        dropped = crossing[reach == reach.min()]
        coef[dropped] = 0
        free = np.setdiff1d(free, dropped, assume_unique=True)
    return coef


def _constrained(within: Floats, between: Floats, l1: float, l2: float, start: Floats) -> Floats:
    """At infinite gamma the anchors' term is a constraint, met by the method of multipliers."""
    scale = np.hypot(np.linalg.norm(within, axis=0), np.linalg.norm(between, axis=0))[:-1]
    left, values, _ = np.linalg.svd(between[:, :-1] / np.where(scale > 0, scale, 1), False)
    kept = values**2 > ROUNDING
    # Orthonormal constraints converge at one rate, however weakly the anchor moves a direction.
    constraints = (left[:, kept] / values[kept]).T @ between
    size = np.hypot(np.linalg.norm(within[:, -1]), np.linalg.norm(constraints[:, -1]))
    coef, multipliers, weight = start, np.zeros(len(constraints)), _CONSTRAINT_WEIGHT
    last_gap = inf
    for _ in range(_MAX_ROUNDS):
        shifted = weight * constraints
        shifted[:, -1] += multipliers / weight
        coef = _elastic_net(np.vstack([within, shifted]), l1, l2, coef)
        gap = constraints[:, -1] - constraints[:, :-1] @ coef
        if np.linalg.norm(gap) <= 1e-10 * size:
            return coef
        multipliers += weight**2 * gap
        # While the penalty holds a needed coefficient at zero, the gap does not close by itself.
        if np.linalg.norm(gap) > last_gap / 2:
            weight = min(2 * weight, _MAX_CONSTRAINT_WEIGHT)
        last_gap = float(np.linalg.norm(gap))
    raise RobustcastError("The lasso did not converge at infinite gamma. Use a finite one.")
