"""ICP by testing every subset."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from robustcast._utils.arrays import Flags, Integers
from robustcast.core.icp.invariance.base import InvarianceTest
from robustcast.core.icp.result import ICPResult, Intervals, SetTable, Status
from robustcast.core.icp.terms import Terms

# Sets are tested in batches of about this many numbers, which bounds memory and suits the cache.
_BATCH_NUMBERS = 1 << 19


def try_all_subsets(test: InvarianceTest, terms: Terms, alpha: float, gof: float) -> ICPResult:
    """`test` holds the columns of `terms.order`. The model stands if some p-value exceeds `gof`."""
    codes = np.arange(1 << len(terms))
    # A set too large for the data gives NaN, and an unidentified coefficient infinity.
    with np.errstate(divide="ignore", invalid="ignore"):
        p_values = np.concatenate([test.p_values(sets) for sets in _batches(test, terms, codes)])
        untested = np.isnan(p_values)
        # What cannot be tested cannot be ruled out.
        p_values[untested] = 1.0
        table = SetTable(terms, p_values)
        if p_values.max() <= gof:
            ones = dict.fromkeys(terms.names, 1.0)
            return ICPResult("rejected", [], test.name, alpha, p_values=ones, table=table)
        intervals = _hull(test, terms, codes[p_values > alpha], alpha)
    without = {
        name: float(p_values.reshape(1 << position, 2, -1)[:, 0].max())
        for position, name in enumerate(terms.names)
    }
    causes = [name for name, p_value in without.items() if p_value <= alpha]
    status: Status = "identified" if causes else "nothing_identified"
    if untested.any() and not (causes and (p_values[~untested] > gof).any()):
        status, causes = "too_little_data", []
    if not causes:
        # A column that is in no accepted set has then only failed to show an effect.
        intervals = {k: ends if any(ends) else (-np.inf, np.inf) for k, ends in intervals.items()}
    return ICPResult(
        status, causes, test.name, alpha, p_values=without, intervals=intervals, table=table
    )


def _batches(test: InvarianceTest, terms: Terms, codes: Integers) -> Iterator[Flags]:
    size = max(_BATCH_NUMBERS // test.footprint, 16)
    for start in range(0, len(codes), size):
        yield terms.members(terms.holds(codes[start : start + size]))


def _hull(test: InvarianceTest, terms: Terms, accepted: Integers, alpha: float) -> Intervals:
    """Each set's intervals are simultaneous (Bonferroni over its columns), and {0} outside it."""
    columns = terms.order[:-1]
    lows, highs = np.full(len(columns), np.inf), np.full(len(columns), -np.inf)
    for members in _batches(test, terms, accepted):
        found = test.estimates(members)
        # Quantiles are slow, and few are distinct. A complex number sorts as a pair.
        pairs, which = np.unique(found.freedom + 1j * members.sum(axis=1), return_inverse=True)
        quantiles = -special.stdtrit(pairs.real, alpha / (2 * np.maximum(pairs.imag, 1)))
        reach = np.where(members, quantiles[which, None] * found.errors, 0.0)
        reach[np.isnan(reach)] = np.inf
        lows = np.minimum(lows, (found.coefficients - reach).min(axis=0))
        highs = np.maximum(highs, (found.coefficients + reach).max(axis=0))
    ends = zip(columns.tolist(), lows.tolist(), highs.tolist(), strict=True)
    return {terms.labels[column]: (low, high) for column, low, high in sorted(ends)}
