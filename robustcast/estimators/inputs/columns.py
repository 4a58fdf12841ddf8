"""Users' vectors and frames as arrays, and labels as codes."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Integers
from robustcast._utils.errors import InputError
from robustcast._utils.partitions import is_dask_frame
from robustcast.core.anchor.projection import find_cells


def refuse_lazy(data: Any) -> None:
    if hasattr(type(data), "collect"):
        raise InputError("A lazy frame holds no rows yet. Call .collect() on it first.")
    if is_dask_frame(data):
        # Computed one by one, columns of a shuffled frame need not keep the same order of rows.
        raise InputError(
            "This needs its rows in memory. Call .compute() on the whole Dask frame, and take the "
            "columns from the result."
        )


def named_columns(table: Any) -> dict[Hashable, Any] | None:
    """The columns of a data frame or a dict. None for anything else."""
    refuse_lazy(table)
    if isinstance(table, Mapping):
        return dict(table)
    if not hasattr(table, "columns"):
        return None
    names = list(table.columns)
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f"Two columns are called {repeated!r}. Rename one.")
    return {name: table[name] for name in names}


def as_array(values: Any) -> NDArray[Any]:
    """Like `np.asarray`, but a masked value, or a NaN among text, stays missing."""
    refuse_lazy(values)
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError("The rows differ in length. Give a vector, matrix or frame.") from None
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        return np.asarray(values, dtype=object)
    return array


def as_labels(column: Any) -> NDArray[Any]:
    """Like `as_array`, but a time with a zone is the same label from polars as from pandas."""
    kind = getattr(column, "dtype", None)
    if not (zone := getattr(kind, "time_zone", None) or getattr(kind, "tz", None)):
        return as_array(column)
    instants, position = np.unique(np.asarray(column, dtype="datetime64[us]"), return_inverse=True)
    zone = ZoneInfo(zone) if isinstance(zone, str) else zone
    return np.array([time and _with_offset(time, zone) for time in instants.tolist()])[position]


def is_categorical(column: Any) -> bool:
    """pandas' categories are labels even where they are numbers."""
    return str(getattr(column, "dtype", "")) == "category"


def find_levels(what: str, values: NDArray[Any]) -> tuple[list[Any], Integers]:
    """The distinct labels, and each row's position among them.

    Numbers and times are sorted, whatever holds them. Text comes as it first appears.
    """
    if values.dtype.kind in "biufmM":
        distinct, position = _sorted_levels(require_finite(what, values))
        if distinct.dtype.name.endswith("[ns]"):
            # Only down to microseconds do times become Python's own, which make natural keys.
            distinct = distinct.astype(distinct.dtype.name.replace("[ns]", "[us]"))
        return distinct.tolist(), position
    listed = values.tolist()
    levels = list(dict.fromkeys(listed))
    if any(map(is_missing, levels)):
        raise missing(what, next(row for row, label in enumerate(listed) if is_missing(label)))
    if not any(isinstance(label, str | bytes) for label in levels):
        # Labels of several kinds may have no order.
        with suppress(TypeError):
            levels = sorted(levels)
    codes = {label: code for code, label in enumerate(levels)}
    return levels, np.fromiter(map(codes.__getitem__, listed), np.int64, len(listed))


def is_missing(label: Any) -> bool:
    # NaN and NaT differ from themselves, and pandas' NA answers with neither True nor False.
    same = label == label
    return label is None or not (same is True or same is np.True_)


def require_finite(what: str, values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind in "fmM" and not (finite := np.isfinite(values)).all():
        raise missing(what, int(finite.argmin()))
    return values


def missing(what: str, row: int) -> InputError:
    return InputError(f"{what} is missing or infinite in row {row}. Drop or fill such rows.")


def _with_offset(instant: datetime, zone: tzinfo) -> datetime:
    """Within one zone, Python takes both passes of a repeated hour to be equal."""
    local = instant.replace(tzinfo=UTC).astimezone(zone)
    return local.astimezone(timezone(local.utcoffset() or timedelta()))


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
