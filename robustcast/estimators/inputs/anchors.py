"""Users' anchors as level codes and numbers.

A vector is labels. A matrix of numbers is numeric. In a data frame, or a dict of columns, each
float column is numeric and every other column is labels.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Floats, Integers
from robustcast._utils.errors import InputError
from robustcast.core.anchor.projection import Anchors
from robustcast.estimators.inputs.columns import (
    as_labels,
    find_levels,
    is_categorical,
    named_columns,
    require_finite,
)


@dataclass
class AnchorCoder:
    """Gives each label the same code in every batch.

    In one batch, numbers and times are coded in sorted order and anything else as it first appears.
    """

    levels: dict[Hashable, dict[Any, int]] = field(default_factory=dict)
    numeric: list[Hashable] | None = None

    def encode(self, anchor: Any, n_rows: int) -> Anchors:
        labels, numbers = _split_columns(anchor)
        for column in (*labels.values(), *numbers.values()):
            if column.shape != (n_rows,):
                raise InputError(
                    f"The anchor has shape {column.shape} but there are {n_rows} rows. "
                    "Give one anchor value for each row."
                )
        if self.numeric is None:
            self.levels, self.numeric = {name: {} for name in labels}, list(numbers)
        if (set(labels), set(numbers)) != (set(self.levels), set(self.numeric)):
            raise InputError(
                f"Earlier batches had label anchors {list(self.levels)} and numeric ones "
                f"{self.numeric}; this has {list(labels)} and {list(numbers)}. Pass the same ones."
            )
        codes = [_encode(name, labels[name], known) for name, known in self.levels.items()]
        finite = [require_finite(_called(name), numbers[name]) for name in self.numeric]
        return Anchors(
            _side_by_side(codes, n_rows, np.int64), _side_by_side(finite, n_rows, np.float64)
        )

    def adopt(self, other: "AnchorCoder", cells: Integers) -> Integers:
        """Cells that another coder numbered, in this one's codes."""
        if (list(other.levels), other.numeric) != (list(self.levels), self.numeric):
            raise InputError("The anchor's columns differ in type between partitions. Cast them.")
        recoded = np.empty_like(cells)
        for position, (name, known) in enumerate(self.levels.items()):
            codes = [known.setdefault(label, len(known)) for label in other.levels[name]]
            recoded[:, position] = np.array(codes)[cells[:, position]]
        return recoded

    def labels(self, cells: Integers) -> list[Any]:
        """Each cell's label, or tuple of labels if there are several label anchors."""
        names = [list(known) for known in self.levels.values()]
        rows = [tuple(name[code] for name, code in zip(names, cell, strict=True)) for cell in cells]
        return [row[0] for row in rows] if len(names) == 1 else rows


def _split_columns(anchor: Any) -> tuple[dict[Hashable, NDArray[Any]], dict[Hashable, Floats]]:
    if anchor is None:
        return {}, {}
    if isinstance(anchor, str):
        raise InputError(f"Pass the anchor's values, such as frame[{anchor!r}], not its name.")
    columns = named_columns(anchor)
    if columns is None:
        array = as_labels(anchor)
        if array.ndim != 2:
            return {"anchor": array}, {}
        if array.dtype.kind in "biuf":
            return {}, dict(enumerate(array.T))
        columns = {position: column.tolist() for position, column in enumerate(array.T)}
    labels, numbers = {}, {}
    for name, column in columns.items():
        values = as_labels(column)
        if values.dtype.kind == "f" and not is_categorical(column):
            numbers[name] = values
        else:
            labels[name] = values
    return labels, numbers


def _encode(name: Hashable, values: NDArray[Any], known: dict[Any, int]) -> Integers:
    levels, position = find_levels(_called(name), values)
    codes = [known.setdefault(label, len(known)) for label in levels]
    return position if codes == list(range(len(codes))) else np.array(codes)[position]


def _called(name: Hashable) -> str:
    return "The anchor" if name == "anchor" else f"Anchor column {name!r}"


def _side_by_side(columns: list[NDArray[Any]], n_rows: int, dtype: type) -> NDArray[Any]:
    if len(columns) == 1:
        return columns[0].astype(dtype, copy=False)[:, None]
    return np.array(columns, dtype=dtype).reshape(len(columns), n_rows).T
