"""More rows than fit in memory, as the moments of each group of them."""

import os
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from robustcast._utils.arrays import Floats
from robustcast._utils.cluster import as_executor
from robustcast._utils.errors import InputError
from robustcast._utils.partitions import fold_partitions, is_dask_frame
from robustcast.core.anchor.projection import find_cells
from robustcast.core.icp.from_moments import icp_from_moments
from robustcast.core.icp.result import ICPResult
from robustcast.core.icp.terms import Terms
from robustcast.core.moments import GroupedMoments, Moments
from robustcast.estimators.inputs.anchors import AnchorCoder
from robustcast.estimators.inputs.columns import as_labels, is_categorical, require_finite
from robustcast.estimators.inputs.parquet_pieces import Piece, cut, find_files

Label = tuple[Any, ...]
Names = str | Sequence[str]

MAX_SUMMARY_BYTES = 2**29
_GROUP_OVERHEAD = 500
_CELLS_PER_PIECE = 8_000_000
_PIECES_IN_FLIGHT = 256


@dataclass(frozen=True, eq=False)
class Summary:
    """Moments of (inputs, target) for each combination of labels in the columns `by`."""

    inputs: tuple[Hashable, ...]
    target: Hashable
    by: tuple[Hashable, ...]
    groups: dict[Label, Moments]

    def __repr__(self) -> str:
        rows = sum(group.count for group in self.groups.values())
        return f"<Summary of {rows:,} rows in {len(self.groups):,} groups>"

    def __add__(self, other: "Summary") -> "Summary":
        if (self.inputs, self.target, self.by) != (other.inputs, other.target, other.by):
            raise InputError("These summaries have different columns. Summarise the same in both.")
        merged = replace(self, groups=dict(self.groups))
        merged._absorb(other.groups.items())
        return merged

    def pooled(self) -> Moments:
        """The moments of all rows together."""
        return Moments.merge(self.groups.values())

    def grouped(self, by: Names) -> "Summary":
        """The same rows, grouped by only some of the label columns."""
        coarser = replace(self, by=_names(by), groups={})
        coarser._absorb(zip(self._labels(coarser.by), self.groups.values(), strict=True))
        return coarser

    def icp(
        self, env: Names, alpha: float = 0.05, test: str = "auto", *, gof: float | None = None
    ) -> ICPResult:
        """ICP across the labels in `env`. The other label columns, if any, cut them into blocks.

        `auto` is the block test if there are blocks, and otherwise Chow's.
        """
        codes: dict[Label, int] = {}
        owners = [codes.setdefault(label, len(codes)) for label in self._labels(_names(env))]
        blocked = owners if len(codes) < len(owners) else None
        terms = Terms.each(self.inputs)
        return icp_from_moments(
            self.groups.values(), blocked, terms=terms, test=test, alpha=alpha, gof=gof
        )

    def _labels(self, names: tuple[Hashable, ...]) -> list[Label]:
        for name in names:
            if name not in self.by:
                raise InputError(f"The rows were not grouped by {name!r}. Use: {list(self.by)}.")
        positions = [self.by.index(name) for name in names]
        return [tuple(label[position] for position in positions) for label in self.groups]

    def _absorb(self, groups: Iterable[tuple[Label, Moments]]) -> None:
        for label, moments in groups:
            if label in self.groups:
                self.groups[label] += moments
            else:
                _check_kinds(self.by, next(iter(self.groups), label), label)
                self.groups[label] = moments
        _check_size(self, len(self.groups))


def summarise(
    data: Any, *, target: str, inputs: Names, by: Names = (), executor: Any = None
) -> Summary:
    """Read data once, in pieces, keeping only the moments of each group.

    `data` is Parquet (files, folders or patterns), a frame, an iterable of polars or pandas frames,
    or a Dask frame. `executor`, such as a Dask client, reads the pieces of Parquet files; its
    workers must find them under the same paths.
    """
    whole = Summary(_names(inputs), target, _names(by), {})
    used = [*whole.inputs, target]
    if len(set(used)) < len(used):
        raise InputError("A column is named twice among the inputs and the target. Name each once.")
    if is_dask_frame(data):
        _check_columns(whole, data.columns)
        return fold_partitions(partial(_of_partition, whole), Summary.__add__, data[_used(whole)])
    several = isinstance(data, Iterable) and not (isinstance(data, str) or hasattr(data, "columns"))
    for part in _parts(data if several else [data], replace(whole, groups={}), executor):
        whole._absorb(part.groups.items())
    if not whole.groups:
        raise InputError("There are no rows to summarise. Check the source.")
    return whole


def numbers(frame: Any, names: Sequence[Hashable]) -> Floats:
    """These columns of a polars or pandas frame as a matrix, all finite."""
    matrix = np.empty((len(frame), len(names)), order="F")
    for name, values in zip(names, matrix.T, strict=True):
        column = frame[name]
        if isinstance(column, pl.Series):
            numeric = column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null)
        else:
            numeric = column.dtype.kind in "biuf" or all(
                isinstance(value, Decimal) for value in column.dropna()
            )
        if not numeric:
            raise InputError(f"Column {name!r} does not hold numbers. Encode it, or leave it out.")
        if isinstance(column, pl.Series):
            values[:] = column.cast(pl.Float64).to_numpy()
        else:
            values[:] = column.to_numpy(dtype=np.float64, na_value=np.nan)
        require_finite(f"Column {name!r}", values)
    return matrix


def _parts(sources: Iterable[Any], blank: Summary, executor: Any) -> Iterator[Summary]:
    pool, files = as_executor(executor), dict[Path, None]()
    for number, source in enumerate(sources):
        if isinstance(source, str | os.PathLike):
            files |= dict.fromkeys(find_files(source))
        elif not isinstance(source, pl.DataFrame) and not hasattr(source, "iloc"):
            raise InputError(
                f"Batch {number} is a {type(source).__name__}. Give polars or pandas data frames, "
                "or the paths of Parquet files."
            )
        elif len(source):
            yield _of_frame(blank, source, f"In batch {number}: ")
    yield from _of_files(files, blank, pool)


def _of_files(files: Collection[Path], blank: Summary, pool: Executor | None) -> Iterator[Summary]:
    pieces = cut(files, max(1, _CELLS_PER_PIECE // len(_used(blank))), blank.by)
    while some := list(islice(pieces, _PIECES_IN_FLIGHT)):
        yield from (map if pool is None else pool.map)(partial(_of_piece, blank), some)


def _of_piece(blank: Summary, piece: Piece) -> Summary:
    place = f", counting from row {piece.start:,}" if piece.start else ""
    return _of_frame(blank, piece.read(_used(blank)), f"{piece.file}{place}: ")


def _of_partition(blank: Summary, number: int, frame: Any) -> Summary:
    return _of_frame(blank, frame, "")


def _of_frame(blank: Summary, frame: Any, place: str) -> Summary:
    _check_columns(blank, frame.columns, place)
    coder = AnchorCoder()
    try:
        rows = numbers(frame, [*blank.inputs, blank.target])
        codes = coder.encode(
            {name: _label_column(frame[name]) for name in blank.by}, len(rows)
        ).codes
    except InputError as error:
        raise InputError(f"{place}{error}") from None
    if coder.numeric:
        raise InputError(
            f"{place}Column {coder.numeric[0]!r} holds fractions, so it cannot label groups. "
            "Round it to whole numbers, or make it text."
        )
    cells, cell = find_cells(codes)
    _check_size(blank, len(cells))
    labels = coder.labels(cells)
    groups = GroupedMoments.from_rows(rows, cell)
    keys = [(label,) for label in labels] if len(blank.by) == 1 else labels
    # Copied, as one view would keep all of this piece's groups in memory.
    parts = (replace(part, mean=part.mean.copy(), scatter=part.scatter.copy()) for part in groups)
    return replace(blank, groups=dict(zip(keys, parts, strict=True)))


def _label_column(column: Any) -> Any:
    """Whole numbers label groups in any type: one gap is enough for pandas to make them floats."""
    if is_categorical(column):
        return column
    values = as_labels(column)
    if values.dtype.kind == "f" and ((values == np.rint(values)) & (abs(values) <= 2**53)).all():
        return values.astype(np.int64)
    return values


def _used(blank: Summary) -> list[Hashable]:
    return list(dict.fromkeys([*blank.inputs, blank.target, *blank.by]))


def _check_columns(blank: Summary, present: Iterable[Hashable], place: str = "") -> None:
    found = list(present)
    for name in _used(blank):
        if name not in found:
            raise InputError(f"{place}There is no column {name!r}. Use some of: {found[:30]}.")


def _check_kinds(by: tuple[Hashable, ...], earlier: Label, later: Label) -> None:
    """Labels of two kinds are never equal, so each group would be split in two."""
    for name, first, second in zip(by, earlier, later, strict=True):
        if _kind(first) != _kind(second):
            raise InputError(
                f"Column {name!r} holds {_kind(first)} in some rows ({first}) and {_kind(second)} "
                f"in others ({second}). Give it one type throughout."
            )


def _kind(label: Any) -> str:
    if isinstance(label, datetime):
        return "times with a zone" if label.tzinfo else "times"
    return "dates" if isinstance(label, date) else "text" if isinstance(label, str) else "numbers"


def _check_size(summary: Summary, n_groups: int) -> None:
    most = MAX_SUMMARY_BYTES // (8 * (len(summary.inputs) + 2) ** 2 + _GROUP_OVERHEAD)
    if n_groups > most:
        raise InputError(
            f"The labels in {list(summary.by)} make more than {most:,} groups, the limit for "
            f"{len(summary.inputs):,} inputs. Use coarser labels."
        )


def _names(names: Names) -> tuple[Hashable, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
