"""Users' arrays and frames as rows, terms and environments for ICP."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Floats, Integers
from robustcast._utils.errors import InputError
from robustcast.core.icp.terms import Terms
from robustcast.estimators.inputs.columns import (
    as_array,
    find_levels,
    is_categorical,
    missing,
    named_columns,
    require_finite,
)

MOST_LEVELS = 100
Cuts = Literal["median"] | Sequence[float]


@dataclass(frozen=True)
class Design:
    """`values` has the target last. A factor's variable has a column for each level but one."""

    values: Floats
    terms: Terms
    notes: tuple[str, ...]


def read_design(X: Any, y: Any) -> Design:
    target, notes = _read_target(y)
    if (columns := named_columns(X)) is not None:
        parts = [_read_column(name, column) for name, column in columns.items()]
        labels = tuple(label for part_labels, _ in parts for label in part_labels)
        if len(set(labels)) < len(labels):
            raise InputError("A column is named like a factor's level (name=level). Rename it.")
        edges = np.cumsum([0, *(len(part_labels) for part_labels, _ in parts)]).tolist()
        terms = Terms(
            tuple(columns), tuple(tuple(range(*span)) for span in pairwise(edges)), labels
        )
        blocks = [block for _, block in parts]
    else:
        try:
            matrix = np.ma.filled(np.ma.asarray(X, dtype=np.float64), np.nan)
        except (TypeError, ValueError):
            raise InputError(
                "X must be a matrix of numbers. Put factors in a data frame."
            ) from None
        if matrix.ndim not in (1, 2):
            raise InputError(f"X has shape {matrix.shape}. Give a matrix of rows by columns.")
        blocks = [matrix[:, None] if matrix.ndim == 1 else matrix]
        terms = Terms.each(range(blocks[0].shape[1]))
    if not len(terms):
        raise InputError("X has no columns. Give at least one candidate cause.")
    for block in blocks:
        _check_length("X", len(block), len(target))
    values = np.column_stack([*blocks, target])
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0].tolist()
        last = column == len(terms.labels)
        raise missing("The target" if last else f"Column {terms.labels[column]!r}", row)
    return Design(values, terms, notes)


def arrange_terms(
    terms: Terms, always: Iterable[Hashable], groups: Mapping[Hashable, Iterable[Hashable]]
) -> Terms:
    """Take variables out of the search, and join others under a group's name."""
    if not isinstance(groups, Mapping):
        raise InputError("Give `groups` as a dict of names, such as {'age': ['age1', 'age2']}.")
    free = dict(zip(terms.names, terms.columns, strict=True))

    def take(names: Iterable[Hashable]) -> tuple[int, ...]:
        taken: list[int] = []
        for name in [names] if isinstance(names, str | Integral) else names:
            if name not in free:
                problem = "is named twice" if name in terms.names else "is not a column of X"
                raise InputError(f"{name!r} {problem}. Check `always` and `groups`.")
            taken += free.pop(name)
        return tuple(taken)

    fixed = take(always)
    joined = {name: take(names) for name, names in groups.items()}
    for name, columns in joined.items():
        if name in free or not columns:
            raise InputError(f"Group {name!r} needs columns, and a name that no other column has.")
    ordered = sorted((free | joined).items(), key=lambda item: min(item[1]))
    names, spans = tuple(name for name, _ in ordered), tuple(columns for _, columns in ordered)
    return Terms(names, spans, terms.labels, fixed + terms.always)


def read_environments(env: Any, n_rows: int, cuts: Cuts | None) -> tuple[Integers, tuple[str, ...]]:
    """Each row's code, and notes. With several columns, each combination is an environment."""
    if env is None or isinstance(env, str):
        raise InputError("Give `env` as one label for each row, such as frame['site'].")
    if (named := named_columns(env)) is not None:
        columns = [_vector(column) for column in named.values()]
    else:
        labels = _vector(env)
        columns = list(labels.T) if labels.ndim == 2 else [np.atleast_1d(labels)]
    _check_length("env", len(columns[0]) if columns else 0, n_rows)
    notes: tuple[str, ...] = ()
    if cuts is not None:
        if len(columns) > 1 or columns[0].dtype.kind not in "iuf":
            raise InputError("Cuts need an environment that is one column of numbers.")
        columns[0], notes = _split(columns[0], cuts)
    levels, codes = _levels("The environment", columns[0])
    for column in columns[1:]:
        combined = _levels("The environment", column)[1] * len(levels) + codes
        levels, codes = _levels("The environment", combined)
    if len(levels) < 2:
        raise InputError("All rows are in one environment. ICP compares at least two.")
    if 2 * len(levels) > n_rows + 2:
        raise InputError(
            f"There are {len(levels):,} environments in {n_rows:,} rows. Merge them, or split a "
            "numeric one with cuts='median'."
        )
    return codes, notes


def _split(numbers: NDArray[Any], cuts: Cuts) -> tuple[Integers, tuple[str, ...]]:
    """A value equal to a cut goes above it."""
    require_finite("The environment", numbers)
    if isinstance(cuts, str) and cuts == "median":
        # If half the rows share the lowest value, nothing is below the median.
        above = numbers[numbers > numbers.min()]
        cuts = [max(np.median(numbers), above.min() if len(above) else -np.inf)]
    edges = np.unique(as_array(cuts))
    if edges.dtype.kind not in "iuf":
        raise InputError(f"Cuts are numbers or 'median', not {cuts!r}.")
    codes = np.searchsorted(edges, numbers, side="right")
    counts = np.bincount(codes, minlength=len(edges) + 1)
    where = ", ".join(f"{edge:g}" for edge in edges)
    if not counts.all():
        raise InputError(
            f"Splitting at {where} leaves an environment empty. The values run from "
            f"{numbers.min():g} to {numbers.max():g}."
        )
    sizes = " + ".join(f"{count:,}" for count in counts)
    return codes, (f"The environment was split at {where} into {sizes} rows; a tie goes above.",)


def _read_target(y: Any) -> tuple[Floats, tuple[str, ...]]:
    values = _vector(y)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1 or not len(values):
        raise InputError(f"The target has shape {values.shape}. Give one value for each row.")
    if values.dtype.kind in "biuf":
        require_finite("The target", values)
        levels = sorted({values.min().item(), values.max().item()})
        if ((values != levels[0]) & (values != levels[-1])).any():
            return values.astype(np.float64, copy=False), ()
        codes = values == levels[-1]
    else:
        levels, codes = _levels("The target", values)
    if len(levels) == 1:
        raise InputError("The target is constant, so there is nothing to explain.")
    if len(levels) > 2:
        raise InputError(
            f"The target has {len(levels):,} values that are not numbers, such as {levels[-1]!r}. "
            "It must be numeric, or have exactly two values."
        )
    note = f"The target was coded {levels[0]!r} = 0 and {levels[1]!r} = 1."
    return codes.astype(np.float64), () if levels == [0, 1] else (note,)


def _read_column(name: Hashable, column: Any) -> tuple[list[Hashable], NDArray[Any]]:
    values = _vector(column)
    if values.dtype.kind in "biuf" and not is_categorical(column):
        return [name], values.astype(np.float64, copy=False)
    if values.dtype.kind in "mM":
        raise InputError(f"Column {name!r} holds times. Leave it out, or turn it into numbers.")
    levels, codes = _levels(f"Column {name!r}", values)
    if len(levels) > MOST_LEVELS:
        raise InputError(
            f"Column {name!r} has {len(levels):,} labels, such as {levels[-1]!r}, and a factor may "
            f"have {MOST_LEVELS}. Leave it out, or turn it into numbers."
        )
    shown = range(min(len(levels) - 1, 1), len(levels))
    return [f"{name}={levels[code]}" for code in shown], codes[:, None] == np.array(shown)


def _vector(values: Any) -> NDArray[Any]:
    """Objects that are all numbers become floats."""
    array = as_array(values)
    if array.dtype.kind == "O" and not any(isinstance(item, str) for item in array.flat):
        try:
            return array.astype(np.float64)
        except (TypeError, ValueError):
            return array
    return array


def _levels(what: str, values: NDArray[Any]) -> tuple[list[Any], Integers]:
    """Text is sorted too, so that the order of the rows does not choose a factor's base level."""
    levels, codes = find_levels(what, values)
    if not any(isinstance(level, str) for level in levels):
        return levels, codes
    order = sorted(range(len(levels)), key=lambda code: str(levels[code]))
    return [levels[code] for code in order], np.argsort(order)[codes]


def _check_length(what: str, length: int, n_rows: int) -> None:
    if length != n_rows:
        raise InputError(f"{what} has {length:,} rows but the target has {n_rows:,}. Align them.")
