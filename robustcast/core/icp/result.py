"""The answer of an ICP run."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any, Literal

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.core.icp.terms import Terms

Status = Literal["identified", "nothing_identified", "rejected", "too_little_data", "undecided"]
Variables = tuple[Hashable, ...]
Intervals = dict[Hashable, tuple[float, float]]

_VERDICTS = {
    "nothing_identified": "Nothing identified: some sets are invariant, but share no variable.",
    "rejected": (
        "Every set was rejected: the environments act on the target itself, a cause is missing, "
        "or the relation is not linear."
    ),
    "too_little_data": "Too little data: some sets have too few rows or blocks to be tested.",
    "undecided": "Undecided: the search ran out of budget before it proved any cause.",
}
_ONLY_EMPTY = (
    "Nothing identified: only the empty set is invariant. Either the environments moved no cause, "
    "so that the data cannot tell, or the assumptions fail."
)


@dataclass(frozen=True, eq=False)
class SetTable:
    """The p-value of every subset of `terms`, indexed by its code. An untestable set has 1."""

    terms: Terms
    p_values: Floats

    def named(self, codes: Integers) -> list[Variables]:
        """The smallest sets first."""
        holds = self.terms.holds(codes[::-1])
        holds = holds[np.argsort(holds.sum(axis=1), kind="stable")]
        return [tuple(compress(self.terms.names, row)) for row in holds.tolist()]


@dataclass(frozen=True, eq=False)
class ICPResult:
    """With probability 1 − alpha, everything in `causes` is a direct cause of the target.

    `p_values[v]` is the largest p-value of a set without v. `intervals` is the hull of the accepted
    sets' confidence intervals, by column, and covers all effects with probability 1 − 2 alpha.
    If no cause is found, a column that is in no accepted set is unbounded.
    Both are None after a search that did not list the sets, and `intervals` also on rejection.
    If `screened` is not None, only those variables were tried, and every guarantee is conditional
    on their including all the causes.
    """

    status: Status
    causes: list[Hashable]
    test: str
    alpha: float
    undecided: list[Hashable] = field(default_factory=list)
    p_values: dict[Hashable, float] | None = None
    intervals: Intervals | None = None
    screened: list[Hashable] | None = None
    block_length: int | None = None
    notes: tuple[str, ...] = ()
    table: SetTable | None = field(default=None, repr=False)

    @property
    def rejected(self) -> bool:
        return self.status == "rejected"

    @property
    def coverage(self) -> float:
        """The least chance that the intervals hold every effect."""
        return max(1 - 2 * self.alpha, 0.0)

    @property
    def best_p_value(self) -> float | None:
        """The goodness of fit: the p-value of the most invariant set."""
        return None if self.table is None else float(self.table.p_values.max())

    @property
    def n_accepted(self) -> int | None:
        return None if self.table is None else int(self._accepted(self.table).sum())

    @cached_property
    def accepted_sets(self) -> list[Variables] | None:
        if self.table is None:
            return None
        return self.table.named(np.flatnonzero(self._accepted(self.table)))

    @cached_property
    def minimal_sets(self) -> list[Variables] | None:
        """The accepted sets that have no accepted subset."""
        if self.table is None:
            return None
        accepted = self._accepted(self.table)
        has_subset = np.zeros_like(accepted)
        for bit in range(len(self.table.terms)):
            above, own = (flags.reshape(-1, 2, 1 << bit) for flags in (has_subset, accepted))
            above[:, 1] |= above[:, 0] | own[:, 0]
        return self.table.named(np.flatnonzero(accepted & ~has_subset))

    @cached_property
    def set_p_values(self) -> dict[Variables, float] | None:
        if self.table is None:
            return None
        terms, p_values = self.table.terms, self.table.p_values
        holds = terms.holds(np.arange(len(p_values))).tolist()
        sets = (tuple(compress(terms.names, row)) for row in holds)
        return dict(zip(sets, p_values.tolist(), strict=True))

    @property
    def maximin(self) -> dict[Hashable, float] | None:
        return None if self.intervals is None else nearest_to_zero(self.intervals)

    @property
    def verdict(self) -> str:
        if self.status == "nothing_identified" and self.n_accepted == 1:
            return _ONLY_EMPTY
        if self.status != "identified":
            return _VERDICTS[self.status]
        return f"Causes at alpha {self.alpha:g}: {', '.join(map(str, self.causes))}."

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON. An unbounded end of an interval is None."""
        bounds = {
            name: [end if math.isfinite(end) else None for end in ends]
            for name, ends in (self.intervals or {}).items()
        }
        return {
            "status": self.status,
            "causes": self.causes,
            "undecided": self.undecided,
            "rejected": self.rejected,
            "n_accepted": self.n_accepted,
            "p_values": self.p_values,
            "intervals": None if self.intervals is None else bounds,
            "maximin": self.maximin,
            "minimal_sets": self.minimal_sets and [list(names) for names in self.minimal_sets],
            "best_p_value": self.best_p_value,
            "test": self.test,
            "alpha": self.alpha,
            "screened": self.screened,
            "block_length": self.block_length,
            "notes": list(self.notes),
        }

    def _accepted(self, table: SetTable) -> Flags:
        return (table.p_values > self.alpha) & (not self.rejected)


def nearest_to_zero(intervals: Intervals) -> dict[Hashable, float]:
    """Maximin effects: the weakest effect that each interval allows."""
    return {name: min(max(low, 0.0), high) for name, (low, high) in intervals.items()}
