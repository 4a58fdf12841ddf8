"""Keep a few promising variables out of very many. A cause that is dropped voids the guarantee."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, special

from robustcast._utils.arrays import Floats
from robustcast.core.anchor.lasso import lasso_path
from robustcast.core.icp.rows import standardised
from robustcast.core.icp.terms import Terms

_HOLP_RIDGE = 10.0


def screen_terms(values: Floats, terms: Terms, method: str, keep: int) -> Terms:
    """`values` has the columns of `terms.order`. At most `keep` variables are left."""
    scaled = standardised(values)
    fixed, free = np.hsplit(scaled, [len(terms.always)])
    if terms.always:
        free = free - fixed @ np.linalg.lstsq(fixed, free)[0]
        free = standardised(free * (free.std(axis=0) > 1e-6))

    def strengths(coefficients: Floats) -> Floats:
        return np.maximum.reduceat(np.abs(coefficients), terms.starts[:-1] - len(terms.always))

    if method == "holp":
        scores = strengths(holp(free[:, :-1], free[:, -1]))
    elif method == "sqrt-lasso":
        scores = strengths(square_root_lasso(free))
    else:
        scores = _lasso_order(free, strengths, keep)
    best = np.argsort(-scores, kind="stable")[:keep]
    return terms.keep(best[scores[best] > 0].tolist())


def holp(columns: Floats, targets: Floats) -> Floats:
    """X'(XX' + 10 I)⁻¹y for standardised X (Wang and Leng, 2016), solved on the smaller side."""
    wide = columns.shape[1] > len(columns)
    gram = columns @ columns.T if wide else columns.T @ columns
    gram[np.diag_indices_from(gram)] += _HOLP_RIDGE
    solved = linalg.cho_solve(linalg.cho_factor(gram), targets if wide else columns.T @ targets)
    return np.asarray(columns.T @ solved if wide else solved)


def square_root_lasso(rows: Floats) -> Floats:
    """Belloni, Chernozhukov and Wang (2011): the lasso whose penalty follows its own residuals."""
    level = -1.1 * special.ndtri(0.025 / (rows.shape[1] - 1))
    size = start = np.linalg.norm(rows[:, -1])
    while True:
        coefficients = _lasso(rows, level * size)
        previous, size = size, np.linalg.norm(rows[:, -1] - rows[:, :-1] @ coefficients)
        if size >= (1 - 1e-4) * previous or size <= 1e-6 * start:
            return coefficients


def _lasso_order(rows: Floats, strengths: Callable[[Floats], Floats], keep: int) -> Floats:
    """Higher for variables that enter the path earlier; zero for those that never do."""
    largest = np.abs(rows[:, -1] @ rows[:, :-1]).max()
    scores = strengths(np.zeros(rows.shape[1] - 1))
    for step, share in enumerate(0.6 ** np.arange(1, 25)):
        found = strengths(_lasso(rows, share * largest))
        entering = (scores == 0) & (found > 0)
        scores[entering] = 100 - step + found[entering] / (1 + found.max())
        if np.count_nonzero(scores) >= keep:
            break
    return scores


def _lasso(rows: Floats, penalty: float) -> Floats:
    return np.asarray(lasso_path(rows, rows[:0], np.ones(1), penalty, 0.0)[0])
