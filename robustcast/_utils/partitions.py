"""Dask frames as one task for each partition, with results that merge on the workers."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeVar

from robustcast._utils.errors import InputError

Part = TypeVar("Part")

_MERGED_AT_ONCE = 8
_MISALIGNED = (
    "The Dask frames do not have the same rows in each partition. Take X, y and the other "
    "arguments as columns of one Dask frame."
)


def is_dask_frame(data: Any) -> bool:
    """Told without importing Dask, which need not be installed."""
    return hasattr(data, "map_partitions") and hasattr(data, "index")


def fold_partitions(
    work: Callable[..., Part | None], merge: Callable[[Part, Part], Part], *frames: Any
) -> Part:
    """Merge `work(number, *partitions)` over the partitions that have rows, in their order.

    The frames after the first may be None. The tasks run wherever Dask is set to run them.
    """
    from dask import delayed

    given = [frame for frame in frames if frame is not None]
    if not all(is_dask_frame(f) and f.npartitions == given[0].npartitions for f in given):
        raise InputError(_MISALIGNED)
    task = partial(_boxed, work, [frame is not None for frame in frames])
    boxes = given[0].map_partitions(task, *given[1:], meta=(None, object), enforce_metadata=False)
    parts, join = [delayed(_unboxed)(box) for box in boxes.to_delayed()], partial(_merged, merge)
    while len(parts) > 1:
        starts = range(0, len(parts), _MERGED_AT_ONCE)
        parts = [delayed(join)(*parts[start : start + _MERGED_AT_ONCE]) for start in starts]
    whole: Part | None = parts[0].compute()
    if whole is None:
        raise InputError("The Dask frame has no rows. Check its source and its filters.")
    return whole


def _boxed(
    work: Callable[..., Any], present: list[bool], *partitions: Any, partition_info: Any = None
) -> Any:
    import pandas as pd

    first, number, remaining = partitions[0], partition_info["number"], iter(partitions)
    if not all(partition.index.equals(first.index) for partition in partitions):
        raise InputError(_MISALIGNED)
    box = pd.Series([None], dtype=object)
    if len(first):
        try:
            box.array[0] = work(number, *(next(remaining) if there else None for there in present))
        except InputError as error:
            raise InputError(f"In partition {number}: {error}") from None
    return box


def _unboxed(box: Any) -> Any:
    return box.iloc[0]


def _merged(merge: Callable[[Part, Part], Part], *parts: Part | None) -> Part | None:
    filled = [part for part in parts if part is not None]
    return reduce(merge, filled) if filled else None
