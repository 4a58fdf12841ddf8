"""Exact selection by branch and bound, without listing the subsets.

A variable is a cause when some set is accepted and no accepted set omits it, so each variable needs
one search for an accepted set. A node of the search stands for all sets between two sets A and B.
"""

from typing import Protocol

import numpy as np

from robustcast._utils.arrays import Flags
from robustcast.core.icp.result import ICPResult, Status
from robustcast.core.icp.terms import Terms

FOUND, NONE, SPENT = range(3)


class Search(Protocol):
    left: int
    """How many more nodes may be visited."""

    def find(
        self, level: float, without: int | None, nodes: int, include_first: bool
    ) -> tuple[int, Flags]:
        """Look for one set accepted at `level` that omits the variable at position `without`.

        Gives FOUND and the set's variables, NONE if there is none, or SPENT after `nodes` nodes.
        `include_first` makes the descent favour larger sets.
        """


def search_causes(search: Search, test: str, terms: Terms, alpha: float, gof: float) -> ICPResult:
    """A variable that is still open when the nodes run out is listed, and is never a cause."""

    def result(status: Status, causes: list[int], undecided: list[int]) -> ICPResult:
        named = ([terms.names[position] for position in found] for found in (causes, undecided))
        return ICPResult(status, next(named), test, alpha, next(named))

    for include_first, share in ((True, 50), (False, 2), (True, 1)):
        outcome, shared = search.find(gof, None, search.left // share, include_first)
        if outcome != SPENT:
            break
    if outcome == NONE:
        return result("rejected", [], [])
    if outcome == SPENT:
        return result("undecided", [], list(range(len(terms))))

    causes: list[int] = []
    # Short tries come first: a set found for one variable may clear a hard one for nothing. The
    # two orders of descent get lost in different places.
    for include_first, share in ((False, 100), (True, 10), (False, 1)):
        waiting = sorted(set(np.flatnonzero(shared).tolist()) - set(causes))
        for turn, position in enumerate(waiting):
            if not shared[position]:
                continue
            nodes = search.left // (share * int(shared[waiting[turn:]].sum()))
            outcome, found = search.find(alpha, position, nodes, include_first)
            if outcome == FOUND:
                shared &= found
            elif outcome == NONE:
                causes.append(position)
    undecided = sorted(set(np.flatnonzero(shared).tolist()) - set(causes))
    status: Status = "identified" if causes else "undecided" if undecided else "nothing_identified"
    return result(status, sorted(causes), undecided)
