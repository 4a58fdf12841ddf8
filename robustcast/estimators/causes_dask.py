"""ICP on Dask frames: by rows if they are few, and otherwise from the moments of blocks."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from robustcast._utils.arrays import Integers
from robustcast._utils.errors import InputError
from robustcast._utils.partitions import fold_partitions
from robustcast.core.anchor.projection import find_cells
from robustcast.core.icp.from_moments import icp_from_moments
from robustcast.core.icp.invariance.noise import ample_block_length
from robustcast.core.icp.result import ICPResult
from robustcast.core.icp.settings import MOMENT_TESTS, ICPSettings
from robustcast.core.icp.terms import Terms
from robustcast.core.moments import GroupedMoments, Moments
from robustcast.estimators.inputs.anchors import AnchorCoder
from robustcast.estimators.inputs.causes import arrange_terms
from robustcast.estimators.summaries import numbers

MOST_CELLS_GATHERED = 20_000_000
_MOST_BLOCKS = 100_000
_TOO_LARGE = "These Dask frames are too large to gather, so ICP works from moments"
Blocks = dict[tuple[Any, int], Moments]


def gathered(X: Any, y: Any, env: Any) -> tuple[Any, Any, Any] | None:
    """The same rows in pandas, if they are few: then every test and option applies."""
    if X.ndim != 2:
        raise InputError("X is a Dask series. Give a frame, as in frame[['x']].")
    if y is None or env is None:
        raise InputError("Give `y` and `env` as columns of the Dask frame, such as frame['site'].")
    if len(X) * (len(X.columns) + 2) > MOST_CELLS_GATHERED:
        return None
    # Unlike that of pandas, it keeps a category whose levels differ between partitions.
    from dask.dataframe.dispatch import concat

    parts = fold_partitions(lambda number, *frames: [frames], add, X, y, env)
    inputs, target, labels = (concat(list(column)) for column in zip(*parts, strict=True))
    return inputs, target, labels


def icp_from_partitions(
    X: Any,
    y: Any,
    env: Any,
    settings: ICPSettings,
    always: Iterable[Hashable],
    groups: Mapping[Hashable, Iterable[Hashable]],
) -> ICPResult:
    """Two passes: one counts, so that the other cuts the same blocks whatever the partitions."""
    test = settings.test
    if test not in ("auto", *MOMENT_TESTS) or settings.screen or settings.search:
        raise InputError(f"{_TOO_LARGE}: use test {', '.join(MOMENT_TESTS)}, with no other search.")
    terms = arrange_terms(Terms.each(X.columns), always, groups)
    census = fold_partitions(_count, add, y, env)
    if settings.test == "auto" and len(set().union(*(part.targets for part in census))) < 3:
        raise InputError(f"{_TOO_LARGE}, which do not serve a target of two values. Take a sample.")
    earlier, totals = {}, Counter[Any]()
    for part in census:
        earlier[part.number] = {label: totals[label] for label in part.counts}
        totals.update(part.counts)
    ample = ample_block_length(np.array(list(totals.values())))
    length = (settings.block_length or ample) if test in ("auto", "block", "score") else None
    pieces = {label: max(round(n / length), 1) if length else 1 for label, n in totals.items()}
    if sum(pieces.values()) > _MOST_BLOCKS:
        raise InputError(
            f"{_TOO_LARGE}, of at most {_MOST_BLOCKS:,} blocks. Merge environments, or give a "
            "longer block_length."
        )
    blocks = fold_partitions(partial(_cut, earlier, totals, pieces), _merged, X, y, env)
    codes = {label: code for code, label in enumerate(totals)}
    found = icp_from_moments(
        blocks.values(),
        [codes[label] for label, _ in blocks],
        terms=terms,
        test=test,
        alpha=settings.alpha,
        gof=settings.gof,
        budget=settings.budget,
    )
    return replace(found, block_length=length)


@dataclass(frozen=True)
class _Census:
    number: int
    counts: dict[Any, int]
    targets: set[Any]
    """A few of the partition's distinct targets."""


def _count(number: int, y: Any, env: Any) -> list[_Census]:
    labels, codes = _environments(env)
    counts = dict(zip(labels, np.bincount(codes).tolist(), strict=True))
    return [_Census(number, counts, set(np.unique(np.asarray(y))[:3].tolist()))]


def _cut(
    earlier: dict[int, dict[Any, int]],
    totals: dict[Any, int],
    pieces: dict[Any, int],
    number: int,
    X: Any,
    y: Any,
    env: Any,
) -> Blocks:
    target = y.to_frame() if y.ndim == 1 else y
    rows = np.hstack([numbers(X, list(X.columns)), numbers(target, list(target.columns))])
    labels, codes = _environments(env)
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    blocks: Blocks = {}
    for label, own in zip(labels, members, strict=True):
        edges = np.arange(1, pieces[label]) * totals[label] // pieces[label]
        block = np.searchsorted(edges, earlier[number][label] + np.arange(len(own)), side="right")
        parts = GroupedMoments.from_rows(rows[own], block - block[0])
        blocks |= {(label, at): part for at, part in enumerate(parts, int(block[0]))}
    return blocks


def _environments(env: Any) -> tuple[list[Any], Integers]:
    coder = AnchorCoder()
    codes = coder.encode(env, len(env)).codes
    if coder.numeric:
        raise InputError(f"Column {coder.numeric[0]!r} of env holds fractions. Give labels.")
    cells, cell = find_cells(codes)
    return coder.labels(cells), cell


def _merged(first: Blocks, second: Blocks) -> Blocks:
    return first | {
        key: first[key] + part if key in first else part for key, part in second.items()
    }
