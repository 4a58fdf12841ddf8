"""A sum of decision trees as plain arrays, so that it can be stored without a pickle."""

from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Floats, Integers, kernel

_ROWS_TOGETHER = 16


@dataclass(frozen=True)
class Trees:
    """The nodes of all trees. A row goes to the first child if its column is at most the value."""

    offset: float
    roots: Integers
    columns: Integers
    """Negative at a leaf."""
    values: Floats
    """A split's cut, or a leaf's output."""
    children: Integers
    """(node, 2)"""

    @classmethod
    def join(cls, offset: float, trees: list[tuple[Integers, Floats, Integers]]) -> "Trees":
        """From each tree's columns, values and children, its root first."""
        roots = np.cumsum([0, *(len(values) for _, values, _ in trees)])[:-1]
        return cls(
            offset,
            roots,
            np.concatenate([np.zeros(0, np.int64), *(tree[0] for tree in trees)]),
            np.concatenate([np.zeros(0), *(tree[1] for tree in trees)]),
            np.vstack(
                [np.zeros((0, 2), np.int64)]
                + [tree[2] + root for tree, root in zip(trees, roots, strict=True)]
            ),
        )

    def predict(self, inputs: Floats) -> Floats:
        """`inputs` is (row, column)."""
        nodes = self.roots, self.columns, self.values, self.children
        return self.offset + _walk(np.ascontiguousarray(inputs), *nodes)


@kernel
def _walk(
    inputs: Floats, roots: Integers, columns: Integers, values: Floats, children: Integers
) -> Floats:
    totals = np.zeros(len(inputs))
    nodes = np.empty(_ROWS_TOGETHER, np.uint64)
    for first in range(0, len(inputs), _ROWS_TOGETHER):
        rows = inputs[first : first + _ROWS_TOGETHER]
        for root in roots:
            nodes.fill(root)
            moved = True
            # Rows step down together and without branches, so that none waits for the last.
            while moved:
                moved = False
                for row in range(len(rows)):
                    node = nodes[row]
                    column = columns[node]
                    right = rows[row, np.uint64(max(column, 0))] > values[node]
                    child = np.uint64(children[node, np.uint64(right)])
                    nodes[row] = child if column >= 0 else node
                    moved |= column >= 0
            for row in range(len(rows)):
                totals[first + row] += values[nodes[row]]
    return totals
