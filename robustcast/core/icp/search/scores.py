"""Branch and bound under the score test.

For A ⊆ S ⊆ B, the residual of S lies on the sphere whose diameter joins those of A and B, and it
differs from the centre only by the columns of B that are not in A. Once the columns that matter are
decided, that sphere is small. A statistic is then its value at the centre, plus a linear term and a
remainder that both have bounds.
"""

import numpy as np
from scipy import special

from robustcast._utils.arrays import Flags, Floats, Integers, summing_kernel
from robustcast.core.icp.invariance.blocks import ScoreTest
from robustcast.core.icp.invariance.fits import ALIASED, fit_sets
from robustcast.core.icp.invariance.scores import quadratic_forms, squared_score
from robustcast.core.icp.search import FOUND, NONE, SPENT
from robustcast.core.icp.terms import Terms

# The default budget in multiplications: a few seconds, whatever the size of the problem.
_DEFAULT_WORK = 40_000_000_000
_WORK_OF_ANY_NODE = 500_000
_NODES_AT_ONCE = 64
_LINEAR_BOUNDS = 3
# The bound is loosened by this factor, so that rounding error cannot prune an accepted set.
_SLACK = 1 + 1e-6


class ScoreSearch:
    def __init__(self, test: ScoreTest, terms: Terms, budget: int | None) -> None:
        self.terms, self.scatter = terms, test.pooled.scatter
        self.comparisons = comparisons = test.comparisons
        width = len(self.scatter)
        work = 3 * (comparisons.variances.size + comparisons.scatters.size) + 20 * width**3
        self.left = _DEFAULT_WORK // (work + _WORK_OF_ANY_NODE) if budget is None else budget

        # A step h away from the centre, with h'·scatter·h = 1, has h'Mh at most M's curvature.
        root = _inverse_root(self.scatter[:-1, :-1])

        def spectra(matrices: Floats) -> Floats:
            return np.asarray(np.linalg.eigvalsh(root.T @ matrices[:, :-1, :-1] @ root), np.float64)

        self.curvatures = np.maximum(spectra(comparisons.variances)[:, -1], 0)
        self.block_curvature = spectra(comparisons.scatters).max()
        # By comparison of risks and block: its weight in the difference, and in the variance.
        weights = comparisons.risk_weights
        inside = weights.environment[:, None] == np.repeat(np.arange(len(test.sizes)), test.sizes)
        rows = comparisons.rows[weights.environment, None]
        self.signs = np.where(inside, 1 / rows, -1 / (comparisons.rows.sum() - rows))
        self.weights = weights.every[:, None] + inside * weights.own[:, None]
        self.weights *= comparisons.stretch[:, 0] * comparisons.inflation
        self.risk_curvatures = np.abs(
            spectra(np.tensordot(self.signs, comparisons.scatters, 1))
        ).max(axis=1)
        # Taking out each environment's risk lengthens a vector of blocks by at most this.
        concentration = np.add.reduceat(comparisons.leverage[:, 0] ** 2, test.starts)
        self.centring = np.sqrt(concentration * test.sizes).max()

    def find(
        self, level: float, without: int | None, nodes: int, include_first: bool
    ) -> tuple[int, Flags]:
        """Nodes wait on a stack, as the variables of A and of B, the most promising on top."""
        stack = np.zeros((1, 2, len(self.terms)), dtype=np.bool_)
        stack[0, 1] = np.arange(len(self.terms)) != without
        at_once = 1
        while len(stack) and nodes > 0:
            count = min(at_once, nodes, len(stack))
            stack, batch = stack[:-count], stack[-count:]
            nodes, self.left, at_once = (
                nodes - count,
                self.left - count,
                min(2 * at_once, _NODES_AT_ONCE),
            )
            members = self.terms.members(batch.reshape(2 * count, -1))
            fits = fit_sets(self.scatter[None], members)
            contrasts = fits.contrasts[:, 0]
            p_values = self.comparisons.p_values(contrasts, members).reshape(count, 2)
            if len(accepted := np.argwhere(level < p_values.T)):
                return FOUND, batch[accepted[0, 1], accepted[0, 0]]
            excess, gains = self._bound(
                level,
                members.reshape(count, 2, -1),
                contrasts.reshape(count, 2, -1),
                fits.inverse[1::2, 0],
            )
            free = batch[:, 1] & ~batch[:, 0]
            kept = np.flatnonzero((excess < np.inf) & free.any(axis=1))
            kept = kept[np.argsort(-excess[kept], kind="stable")]
            gains = np.add.reduceat(gains, self.terms.starts[:-1], axis=1)
            variable = np.where(free, gains, -1)[kept].argmax(axis=1)
            children = np.repeat(batch[kept, None], 2, axis=1)
            children[np.arange(len(kept)), int(include_first), 0, variable] = True
            children[np.arange(len(kept)), int(not include_first), 1, variable] = False
            stack = np.concatenate([stack, children.reshape(-1, *stack.shape[1:])])
        return SPENT if len(stack) else NONE, np.zeros(len(self.terms), dtype=np.bool_)

    def _bound(
        self, level: float, members: Flags, contrasts: Floats, inverse: Floats
    ) -> tuple[Floats, Floats]:
        """How far each node's centre is past rejection, or infinity if all its sets are.

        Also gives what branching on each column would gain. `members` and `contrasts` are by node,
        A or B, and column. `inverse` is the diagonal of B's inverse scatter.
        """
        comparisons, nodes = self.comparisons, np.arange(len(members))[:, None]
        centre = contrasts.mean(axis=1)
        of_means, of_slopes = comparisons.multiples(members[:, 1])
        multiples = np.where(comparisons.row, of_slopes[:, None], of_means)
        critical = special.ndtri(level / (2 * multiples)) ** 2
        differences, variances = comparisons.linear(centre)
        ratios = squared_score(differences**2, variances, comparisons.freedom) / critical
        ratios *= comparisons.applies(members[:, 0])
        best = np.argsort(-ratios, axis=1)[:, :_LINEAR_BOUNDS]

        squares = quadratic_forms(centre, comparisons.scatters)
        gaps, spreads, deviations = comparisons.risks(squares)
        freedom = comparisons.risk_weights.freedom
        risk_critical = special.ndtri(level / (2 * of_means)) ** 2
        risk_ratios = squared_score(gaps**2, spreads, freedom) / risk_critical
        worst = risk_ratios.argmax(axis=1)[:, None]
        # The variance's derivative by each block's sum of squares, halved.
        pulls = self.weights[worst[:, 0]] * deviations
        shared = np.add.reduceat(pulls * comparisons.leverage[:, 0], comparisons.starts, axis=1)
        pulls -= np.repeat(shared, comparisons.sizes, axis=1)
        width = len(self.scatter)
        by_block = (centre @ comparisons.scatters.reshape(-1, width).T).reshape(
            len(nodes), -1, width
        )

        # Gradients by the contrast: of the target's residual, each difference and each variance.
        gradients = np.concatenate(
            [
                np.broadcast_to(self.scatter[-1], (len(nodes), 1, width)),
                comparisons.differences[best],
                2 * self.signs[worst] @ by_block,
                2 * (comparisons.variances[best] @ centre[:, None, :, None])[..., 0],
                4 * pulls[:, None] @ by_block,
            ],
            axis=1,
        )
        reach, if_in = self._project(members, gradients)
        radius = reach[:, :1] / 2 * _SLACK
        shift, stretch = np.split(reach[:, 1:] * radius, 2, axis=1)
        shift[:, -1:] += self.risk_curvatures[worst] * radius**2
        stretch[:, :-1] += self.curvatures[best] * radius**2
        moved = 2 * np.sqrt(
            np.maximum(squares.max(axis=1, keepdims=True), 0) * self.block_curvature
        )
        moved = self.centring * (moved * radius + radius**2)
        stretch[:, -1:] += 2 * np.maximum(pulls.max(axis=1, keepdims=True), 0) * radius**2
        stretch[:, -1:] += self.weights.max(axis=1)[worst] * moved**2

        def both(linear: Floats, risk: Floats) -> Floats:
            return np.hstack([linear[nodes, best], risk[nodes, worst]])

        least = np.maximum(np.abs(both(differences, gaps)) - shift, 0)
        bounds = squared_score(
            least**2,
            both(variances, spreads) + stretch,
            np.hstack([comparisons.freedom[best], freedom[worst]]),
        )
        bounds /= both(critical, np.full_like(gaps, risk_critical))
        bounds[:, :-1] *= ratios[nodes, best] > 0
        at_centre = both(ratios, risk_ratios)
        excess = np.where(bounds.max(axis=1) > _SLACK, np.inf, at_centre.max(axis=1))

        # Branch where the sphere shrinks most, or the leading difference is moved most.
        if_out = np.divide(
            contrasts[:, 1, :-1] ** 2, inverse, out=np.zeros_like(inverse), where=inverse > 0
        )
        whole = np.maximum(reach**2, np.finfo(float).tiny ** 0.5)
        leading = 1 + at_centre.argmax(axis=1)[:, None]
        of_leading = (if_in[nodes, leading] / whole[nodes, leading, None])[:, 0]
        return excess, (if_in[:, 0] + if_out) / whole[:, :1] + 0.5 * of_leading

    def _project(self, members: Flags, gradients: Floats) -> tuple[Floats, Floats]:
        """For each gradient g: the most that g'h can be, for a unit step h in the free columns.

        Also gives the square of that for each free column alone.
        """
        count, vectors, width = gradients.shape
        squares, if_in = np.zeros((count, vectors)), np.zeros((count, vectors, width - 1))
        inner, outer = members[:, 0], members[:, 1]
        order = np.argsort(2 - inner.astype(np.int64) - outer, axis=1, kind="stable")
        sizes = members.sum(axis=2)
        work = np.empty((width + vectors, width))
        _eliminate(self.scatter, order, sizes, gradients, work, np.empty(width), squares, if_in)
        return np.sqrt(squares), if_in


@summing_kernel
def _eliminate(
    scatter: Floats,
    order: Integers,
    sizes: Integers,
    gradients: Floats,
    work: Floats,
    row: Floats,
    squares: Floats,
    if_in: Floats,
) -> None:
    """Cholesky's steps on A's columns and then the free ones. Gradients are further rows."""
    vectors = gradients.shape[1]
    for node in range(len(order)):
        columns, inner, size = order[node], sizes[node, 0], sizes[node, 1]
        for j in range(size):
            for i in range(j, size):
                work[i, j] = scatter[columns[i], columns[j]]
            for v in range(vectors):
                work[size + v, j] = gradients[node, v, columns[j]]
        for k in range(size):
            for j in range(k, size if k == inner else k):
                if work[j, j] > ALIASED * scatter[columns[j], columns[j]]:
                    for v in range(vectors):
                        if_in[node, v, columns[j]] = work[size + v, j] ** 2 / work[j, j]
            pivot = work[k, k]
            if not pivot > ALIASED * scatter[columns[k], columns[k]]:
                continue
            for j in range(k + 1, size):
                row[j] = work[j, k] / pivot
            for i in range(k + 1, size + vectors):
                along = work[i, k]
                for j in range(np.uint64(k + 1), np.uint64(min(i + 1, size))):
                    work[i, j] -= along * row[j]
                if i >= size and k >= inner:
                    squares[node, i - size] += along * along / pivot


def _inverse_root(scatter: Floats) -> Floats:
    """W with W'·scatter·W the identity on the directions that vary, and zero on the others."""
    diagonal = scatter.diagonal()
    scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, np.inf))
    values, vectors = np.linalg.eigh(scatter * scale[:, None] * scale)
    return np.asarray(
        scale[:, None] * vectors / np.sqrt(np.where(values > ALIASED, values, np.inf))
    )
