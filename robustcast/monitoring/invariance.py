"""ICP on the rolling moments: which sets of inputs give one relation in every environment."""

import math

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.core.moments import GroupedMoments
from robustcast.monitoring import messages
from robustcast.monitoring.moments import PAST, TARGET, RollingMoments
from robustcast.monitoring.report import Invariance

_MOST_SEARCHED = 6
_SETS_SHOWN = 5
_FEWEST_BLOCKS = 3


def find_invariance(
    moments: RollingMoments,
    environments: dict[str, tuple[Integers | slice, slice]],
    variables: tuple[str, ...],
    suspects: tuple[str, ...] = (),
) -> Invariance | None:
    """ICP with the block test. An environment is some series over some blocks.

    Every set is adjusted for the target's own past. None means that there is too little to compare.
    """
    from robustcast.core.icp.from_moments import icp_from_moments
    from robustcast.core.icp.terms import Terms

    searched = _screen(moments, variables, suspects)
    picker = np.zeros((moments.means.shape[-1], len(searched) + 2))
    picker[np.array(searched, int) + 1, np.arange(len(searched))] = 1
    picker[[PAST, TARGET], [-2, -1]] = 1
    parts = {name: _pool_series(moments, *where, picker) for name, where in environments.items()}
    parts = {name: part for name, part in parts.items() if len(part) >= _FEWEST_BLOCKS}
    if len(parts) < 2:
        return None
    blocks = GroupedMoments(
        np.concatenate([part.counts for part in parts.values()]),
        np.concatenate([part.means for part in parts.values()]),
        np.concatenate([part.scatters for part in parts.values()]),
    )
    names = tuple(variables[column] for column in searched)
    labels = np.repeat(np.arange(len(parts)), [len(part) for part in parts.values()])
    terms = Terms.each((*names, None), always=[len(names)])
    found = icp_from_moments(blocks, labels, terms=terms)
    moves = dict(zip(variables, moments.move_counts().tolist(), strict=True))
    untold = [name for name in variables if moves[name] < _FEWEST_BLOCKS]
    intervals = {
        str(name): (None, None) if name in untold else (_finite(low), _finite(high))
        for name, (low, high) in (found.intervals or {}).items()
        if name is not None
    }
    untold += [name for name in intervals if None in intervals[name] and name not in untold]
    varied = sum(map(bool, moves.values()))
    return Invariance(
        environments=tuple(parts),
        variables=names,
        rejected=found.rejected,
        causes=tuple(map(str, found.causes)),
        accepted_sets=tuple(
            tuple(map(str, accepted)) for accepted in (found.minimal_sets or [])[:_SETS_SHOWN]
        )
        if found.status != "too_little_data"
        else (),
        p_values={str(name): float(p) for name, p in (found.p_values or {}).items()},
        intervals=intervals,
        summary=messages.icp(found.verdict, len(names), varied, untold),
    )


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _screen(
    moments: RollingMoments, variables: tuple[str, ...], suspects: tuple[str, ...]
) -> list[int]:
    """The suspects, and then the variables that go most closely with the target."""
    gram = moments.gram(slice(None))
    gram = (gram - np.outer(gram[PAST], gram[PAST]) / (gram[PAST, PAST] or 1))[1:]
    power = gram[:, 1:].diagonal()[:PAST]
    closeness = gram[:PAST, TARGET] ** 2 / power
    closeness[[variables.index(name) for name in suspects]] = np.inf
    ranked = [int(column) for column in np.argsort(-closeness, kind="stable") if power[column] > 0]
    return sorted(ranked[:_MOST_SEARCHED])


def _pool_series(
    moments: RollingMoments, series: Integers | slice, blocks: slice, picker: Floats
) -> GroupedMoments:
    """One group for each block with data, in the columns that `picker` makes."""
    counts = moments.counts[series, blocks].astype(np.int64)
    means = moments.means[series, blocks] @ picker
    totals = counts.sum(axis=0)
    centres = np.einsum("sb,sbi->bi", counts, means) / np.maximum(totals, 1)[:, None]
    gaps = ((means - centres) * np.sqrt(counts)[..., None]).transpose(1, 0, 2)
    scatters = gaps.mT @ gaps
    if moments.scatters.size:
        scatters += picker.T @ moments.scatters[series, blocks].sum(axis=0, dtype=float) @ picker
    filled: Flags = totals > 0
    return GroupedMoments(totals, centres, scatters)[filled]
