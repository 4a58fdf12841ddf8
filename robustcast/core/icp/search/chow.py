"""Branch and bound under Chow's test.

Chow accepts S when RSS_all(S) ≤ t·RSS_others(S) for every environment, where t grows with the size
of S. RSS only falls as columns are added, so all sets between A and B are rejected once
RSS_all(B) > t(|B|)·RSS_others(A) for one environment.
"""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy import special

from robustcast._utils.arrays import Flags, Floats, Integers, kernel
from robustcast.core.icp.invariance.fits import ALIASED, fit_sets
from robustcast.core.icp.invariance.gaussian import ChowTest
from robustcast.core.icp.search import FOUND, NONE, SPENT
from robustcast.core.icp.terms import Terms

# The default budget in matrix entries updated: a few seconds, whatever the size of the problem.
_DEFAULT_WORK = 25_000_000_000
_MOST_ENTRIES = 20_000_000
# The bound is loosened by this factor, so that rounding error cannot prune an accepted set.
_SLACK = 1 + 1e-6
_FREE, _IN, _OUT = range(3)


def is_searchable(terms: Terms, counts: Integers) -> bool:
    """Whether every set can be tested, and the search's matrices fit in memory."""
    size = len(terms.order)
    entries = len(terms) * (len(counts) + 2) * size**2
    return bool(size < counts.sum() - counts.max()) and entries <= _MOST_ENTRIES


def _ratio_limits(test: ChowTest, level: float) -> Floats:
    """The largest accepted RSS ratio, by environment, the others' rank, and the rank they lack."""
    width = test.scatters.shape[1] - 1
    ranks = fit_sets(test.scatters, np.ones((1, width), dtype=np.bool_), coefficients=False).rank
    above = test.environments.counts[:, None, None] - np.arange(width - ranks.min() + 1)
    below = test.others.counts[:, None, None] - np.arange(width + 1)[:, None] - 1
    tail = special.betaincinv(below / 2, above / 2, level / len(test.environments))
    return np.where((above > 0) & (below > 0), 1 / tail, np.inf)


class _Stack(NamedTuple):
    """Swept scatters, one level for each decision.

    `lower[i]` has the first i included variables swept, in the pooled scatter and in each of the
    others'. `upper[o]` is the pooled scatter with all swept but the first o excluded variables.
    """

    lower: Floats
    ranks: Integers
    upper: Floats
    swept: Flags
    widths: Integers
    floors: Floats
    row: Floats


class ChowSearch:
    def __init__(self, test: ChowTest, terms: Terms, budget: int | None) -> None:
        self.starts, self.exact = terms.starts, test.exact
        self.limits = cache(partial(_ratio_limits, test))
        depth, (matrices, size, _) = len(terms) + 1, test.scatters.shape
        self.left = _DEFAULT_WORK // test.scatters.size if budget is None else budget
        stack = self.stack = _Stack(
            np.empty((depth, matrices, size, size)),
            np.zeros((depth, matrices), dtype=np.int64),
            np.empty((depth, size, size)),
            np.zeros((depth, size), dtype=np.bool_),
            np.full(depth, size - 1),
            ALIASED * np.einsum("mii->mi", test.scatters),
            np.empty(size),
        )
        stack.lower[0], stack.upper[0] = test.scatters, test.scatters[0]
        for column in range(size - 1):
            if stack.upper[0, column, column] > stack.floors[0, column]:
                _sweep(stack.upper[0], stack.upper[0], column, 1.0, stack.row)
                stack.swept[0, column] = True
        _include(stack, 0, 0, 0, self.starts[0])

    def find(
        self, level: float, without: int | None, nodes: int, include_first: bool
    ) -> tuple[int, Flags]:
        limits = self.limits(level)
        choices, path = np.zeros((2, len(self.starts) - 1), dtype=np.int64)
        if without is not None:
            choices[without] = _OUT
            _exclude(self.stack, 0, self.starts, choices, without)
        outcome, visited = _descend(
            self.stack, self.starts, limits, self.exact, choices, path, nodes, include_first
        )
        self.left -= visited
        return outcome, choices == _IN


@kernel
def _sweep(source: Floats, result: Floats, pivot: int, sign: float, row: Floats) -> None:
    """Enter a column into the regression (sign 1) or take it out (−1). It may work in place."""
    size = len(row)
    scale = 1 / source[pivot, pivot]
    for i in range(size):
        row[i] = source[pivot, i]
    for k in range(size):
        slope = row[k] * scale
        for i in range(size):
            result[k, i] = source[k, i] - slope * row[i]
    for k in range(size):
        result[k, pivot] = result[pivot, k] = sign * row[k] * scale
    result[pivot, pivot] = -scale


@kernel
def _copy(source: Floats, result: Floats) -> None:
    for k in range(len(source)):
        for i in range(len(source)):
            result[k, i] = source[k, i]


@kernel
def _include(stack: _Stack, old: int, new: int, first: int, last: int) -> None:
    for matrix in range(stack.lower.shape[1]):
        source, result = stack.lower[old, matrix], stack.lower[new, matrix]
        gained = 0
        for column in range(first, last):
            if source[column, column] > stack.floors[matrix, column]:
                _sweep(source, result, column, 1.0, stack.row)
                source, gained = result, gained + 1
        if not gained:
            _copy(source, result)
        stack.ranks[new, matrix] = stack.ranks[old, matrix] + gained


@kernel
def _exclude(stack: _Stack, old: int, starts: Integers, choices: Integers, variable: int) -> None:
    source, result, swept = stack.upper[old], stack.upper[old + 1], stack.swept[old + 1]
    for column in range(len(swept)):
        swept[column] = stack.swept[old, column]
    changed = False
    for column in range(starts[variable], starts[variable + 1]):
        if swept[column]:
            _sweep(source, result, column, -1.0, stack.row)
            source, swept[column], changed = result, False, True
    if not changed:
        _copy(source, result)
    stack.widths[old + 1] = stack.widths[old] - (starts[variable + 1] - starts[variable])
    # A column that merely repeated those taken out now adds something.
    for other in range(len(choices)):
        if choices[other] != _OUT:
            for column in range(starts[other], starts[other + 1]):
                if not swept[column] and result[column, column] > stack.floors[0, column]:
                    _sweep(result, result, column, 1.0, stack.row)
                    swept[column] = True


@kernel
def _descend(
    stack: _Stack,
    starts: Integers,
    limits: Floats,
    exact: float,
    choices: Integers,
    path: Integers,
    nodes: int,
    include_first: bool,
) -> tuple[int, int]:
    """Depth first. `path` holds the variables branched on: v at first, ~v on the second branch."""
    target, depth, taken, dropped = len(stack.row) - 1, 0, 0, 0
    for choice in choices:
        dropped += choice == _OUT
    for node in range(nodes):
        lower, upper, ranks = stack.lower[taken], stack.upper[dropped], stack.ranks[taken]
        most, least = max(lower[0, target, target], exact), max(upper[target, target], exact)
        accepted, tightest, binding = True, 0.0, 0
        for matrix in range(1, len(lower)):
            others = max(lower[matrix, target, target], exact)
            lacking = min(max(ranks[0] - ranks[matrix], 0), limits.shape[2] - 1)
            accepted &= not most > limits[matrix - 1, ranks[matrix], lacking] * others
            ratio = least / (limits[matrix - 1, stack.widths[dropped], 0] * others)
            if ratio > tightest:
                tightest, binding = ratio, matrix
        if accepted:
            return FOUND, node + 1

        # Branch on the variable that brings both children's bounds nearest to rejection.
        best, best_gain, choice = -1, -1.0, _IN
        for variable in range(len(choices) if tightest <= _SLACK else 0):
            if choices[variable] != _FREE:
                continue
            if_in = if_out = 0.0
            for column in range(starts[variable], starts[variable + 1]):
                pivot = lower[binding, column, column]
                if pivot > stack.floors[binding, column]:
                    if_in += lower[binding, target, column] ** 2 / pivot
                if stack.swept[dropped, column]:
                    if_out -= upper[target, column] ** 2 / upper[column, column]
            if_in, if_out = if_in / max(lower[binding, target, target], exact), if_out / least
            if if_in + if_out > best_gain:
                best, best_gain = variable, if_in + if_out
                choice = _IN if include_first or if_out >= if_in else _OUT
        if best >= 0:
            path[depth] = best
            depth += 1
        while best < 0:
            if depth == 0:
                return NONE, node + 1
            step = path[depth - 1]
            variable = step if step >= 0 else ~step
            if choices[variable] == _IN:
                taken, choice = taken - 1, _OUT
            else:
                dropped, choice = dropped - 1, _IN
            choices[variable] = _FREE
            if step >= 0:
                best, path[depth - 1] = variable, ~variable
            else:
                depth -= 1

        choices[best] = choice
        if choice == _IN:
            _include(stack, taken, taken + 1, starts[best], starts[best + 1])
            taken += 1
        else:
            _exclude(stack, dropped, starts, choices, best)
            dropped += 1
    return SPENT, nodes
