"""Tests on the recent looks: which sets of inputs give one relation, and whether errors lean."""

import math

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.core.moments import GroupedMoments
from robustcast.core.sequential.running import mean
from robustcast.core.sequential.whitening import whitened
from robustcast.monitoring import messages
from robustcast.monitoring.diagnosis.frozen import Frozen
from robustcast.monitoring.looks import ERROR, INPUTS, SPREAD, Timing
from robustcast.monitoring.report import Invariance

_MOST_SEARCHED, _SETS_SHOWN, _FEWEST_BLOCKS = 6, 5, 3


def find_invariance(
    timing: Timing,
    keys: Integers,
    values: NDArray[np.float32],
    environments: dict[str, Flags],
    variables: tuple[str, ...],
    suspects: tuple[str, ...] = (),
) -> Invariance | None:
    """ICP with the block test, on whitened looks less their profiles. None with too little data.

    An environment marks (series, look) cells. Every set is adjusted for the target a block before.
    """
    from robustcast.core.icp.from_moments import icp_from_moments
    from robustcast.core.icp.terms import Terms

    rows, blocks = timing.relation(keys, values), timing.rhythm.blocks(keys)
    frozen = Frozen.fit(rows, len(keys), timing.per_block)
    target, inputs = frozen.deviations[..., :1], frozen.deviations[..., 1:]
    inputs = inputs if inputs.size else frozen.signatures[..., 2:]
    past = np.nan_to_num(np.roll(target, timing.per_block, axis=1))
    correlations = np.full(len(target), np.median(frozen.correlations))
    white = whitened(np.dstack([target, past, inputs]), rows.times, correlations)
    usable = ~np.isnan(target[..., 0]) & np.isfinite(white).all(axis=2)
    # The first profiles are still being learnt.
    usable[:, : len(keys) // 6] = False
    changed = np.abs(np.diff(values[INPUTS:] + 0 * values[SPREAD], axis=-1)) > 0
    moves = [len(np.unique(blocks[1:][moved])) for moved in changed.any(axis=1)]
    searched = _screen(white[usable], moves, [variables.index(name) for name in suspects])
    columns, parts = [*(2 + variable for variable in searched), 1, 0], {}
    for name, cells in environments.items():
        codes = np.unique(blocks[np.nonzero(cells & usable)[1]], return_inverse=True)[1]
        if codes.max(initial=0) + 1 >= _FEWEST_BLOCKS:
            parts[name] = GroupedMoments.from_rows(white[cells & usable][:, columns], codes)
    if len(parts) < 2:
        return None
    names = tuple(variables[variable] for variable in searched)
    found = icp_from_moments(
        [block for part in parts.values() for block in part],
        np.repeat(np.arange(len(parts)), [len(part) for part in parts.values()]),
        terms=Terms.each((*names, None), always=[len(names)]),
    )
    untold = [name for name, count in zip(variables, moves, strict=True) if count < _FEWEST_BLOCKS]
    intervals = {
        str(name): (None, None) if name in untold else (_finite(low), _finite(high))
        for name, (low, high) in (found.intervals or {}).items()
        if name is not None
    }
    untold += [name for name in intervals if None in intervals[name] and name not in untold]
    accepted = found.minimal_sets if found.status != "too_little_data" else None
    return Invariance(
        environments=tuple(parts),
        variables=names,
        rejected=found.rejected,
        causes=tuple(map(str, found.causes)),
        accepted_sets=tuple(tuple(map(str, each)) for each in (accepted or [])[:_SETS_SHOWN]),
        p_values={str(name): float(p) for name, p in (found.p_values or {}).items()},
        intervals=intervals,
        summary=messages.icp(found.verdict, len(names), sum(map(bool, moves)), untold),
        window=messages.window(timing, keys[len(keys) // 6], keys[-1]),
    )


def errors_lean(values: NDArray[np.float32]) -> bool:
    """Whether a forecast has been biased, or has leant on an input, in each part of these looks."""
    errors, inputs = values[ERROR] / values[SPREAD], values[INPUTS:]
    signatures = np.vstack([np.ones_like(errors)[None], inputs - mean(inputs, axis=-1)[..., None]])
    # Errors depend on each other, so the unit of evidence is the correlation in a long stretch.
    stretches = np.array_split(
        np.stack(np.broadcast_arrays(errors, signatures + 0 * errors)), 8, -1
    )
    leans = np.array(
        [mean(e * x, -1) / np.sqrt(mean(e * e, -1) * mean(x * x, -1)) for e, x in stretches]
    )
    chance = 0.3 + np.sqrt(np.log(leans[0].size) / values.shape[-1])
    return bool(
        ((np.abs(np.sign(leans).sum(axis=0)) == 8) & (np.abs(leans.mean(axis=0)) > chance)).any()
    )


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _screen(rows: Floats, moves: list[int], suspects: list[int]) -> list[int]:
    """The suspects, and then the inputs that go most closely with the target, given its past."""
    rows = rows - np.outer(rows[:, 1], rows[:, 1] @ rows / (rows[:, 1] @ rows[:, 1] or 1))
    closeness = (rows[:, 0] @ rows[:, 2:]) ** 2 / (rows[:, 2:] ** 2).sum(axis=0)
    closeness[suspects] = np.inf
    ranked = [
        int(variable) for variable in np.argsort(-closeness, kind="stable") if moves[variable]
    ]
    return sorted(ranked[:_MOST_SEARCHED])
