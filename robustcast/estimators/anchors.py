"""Users' anchors as level codes and numbers.

A vector is labels. A matrix of numbers is numeric. In a data frame, or a dict of columns, each
float column is numeric and every other column is labels.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustcast.core.anchor_projection import Anchors, find_cells
from robustcast.core.arrays import Floats, Integers
from robustcast.core.errors import InputError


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
        return Anchors(
            _side_by_side(codes, n_rows, np.int64),
            _side_by_side([_finite(n, numbers[n]) for n in self.numeric], n_rows, np.float64),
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


def is_missing(label: Any) -> bool:
    # NaN and NaT differ from themselves, and pandas' NA answers with neither True nor False.
    same = label == label
    return label is None or not (same is True or same is np.True_)


def _split_columns(anchor: Any) -> tuple[dict[Hashable, NDArray[Any]], dict[Hashable, Floats]]:
    if anchor is None:
        return {}, {}
    if isinstance(anchor, str):
        raise InputError(f"Pass the anchor's values, such as frame[{anchor!r}], not its name.")
    if isinstance(anchor, Mapping) or hasattr(anchor, "columns"):
        columns = {name: anchor[name] for name in getattr(anchor, "columns", anchor)}
    else:
        # NumPy would turn a NaN or a number into text if the list also held text.
        array = np.asarray(anchor)
        if array.dtype.kind == "U" and isinstance(anchor, list | tuple):
            array = np.asarray(anchor, dtype=object)
        if array.ndim != 2:
            return {"anchor": array}, {}
        if array.dtype.kind in "biuf":
            return {}, dict(enumerate(array.T))
        columns = {position: column.tolist() for position, column in enumerate(array.T)}
    labels, numbers = {}, {}
    for name, column in columns.items():
        values = np.asarray(column)
        if values.dtype.kind == "U" and isinstance(column, list):
            values = np.asarray(column, dtype=object)
        if values.dtype.kind == "f" and str(getattr(column, "dtype", "")) != "category":
            numbers[name] = values
        else:
            labels[name] = values
    return labels, numbers


def _encode(name: Hashable, values: NDArray[Any], known: dict[Any, int]) -> Integers:
    if values.dtype.kind not in "biufmM":
        listed = values.tolist()
        labels = dict.fromkeys(listed)
        if any(map(is_missing, labels)):
            raise _missing(name, [is_missing(label) for label in listed].index(True))
        for label in labels:
            known.setdefault(label, len(known))
        return np.fromiter(map(known.__getitem__, listed), np.int64, len(listed))
    if values.dtype.kind in "fmM":
        _finite(name, values)
    if values.dtype.name.endswith("[ns]"):
        # Only down to microseconds do times become Python's own, which make natural keys.
        values = values.astype(values.dtype.name.replace("[ns]", "[us]"))
    distinct, position = _sorted_levels(values)
    codes = [known.setdefault(label, len(known)) for label in distinct.tolist()]
    return position if codes == list(range(len(codes))) else np.array(codes)[position]


def _sorted_levels(values: NDArray[Any]) -> tuple[NDArray[Any], Integers]:
    """The distinct values and each row's place among them; by counting, if they lie close."""
    if values.dtype.kind in "imM":
        whole = values.astype(np.int64)
        low = int(whole.min())
        if int(whole.max()) - low < len(values):
            whole -= low
            offsets, position = find_cells(whole[:, None])
            return (offsets[:, 0] + low).astype(values.dtype), position
    distinct = np.unique(values)
    return distinct, np.searchsorted(distinct, values)


def _finite(name: Hashable, values: Floats) -> Floats:
    finite = np.isfinite(values)
    if not finite.all():
        raise _missing(name, int(finite.argmin()))
    return values


def _missing(name: Hashable, row: int) -> InputError:
    which = "The anchor" if name == "anchor" else f"Anchor column {name!r}"
    return InputError(f"{which} is missing or infinite in row {row}. Drop or fill such rows.")


def _side_by_side(columns: list[NDArray[Any]], n_rows: int, dtype: type) -> NDArray[Any]:
    if len(columns) == 1:
        return columns[0].astype(dtype, copy=False)[:, None]
    return np.array(columns, dtype=dtype).reshape(len(columns), n_rows).T
