"""What changed, from the rolling moments: which slopes, by how much, and which sets still hold."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustcast.core.arrays import Flags, Floats, Integers
from robustcast.core.moments import GroupedMoments
from robustcast.monitoring import messages
from robustcast.monitoring.report import Change, Invariance
from robustcast.monitoring.rolling import WINDOW, Running, blank, block_mean, departures, grown

# The columns: the level, the inputs, and then these.
_PAST, _TARGET, _RESIDUAL = -3, -2, -1
_MOST_NAMED = 5
_MOST_SEARCHED = 6
_SETS_SHOWN = 5
_FEWEST_BLOCKS = 3
# The blocks by which an onset may have been dated late.
_LEEWAY = 2


@dataclass
class Adjustment:
    """Prepares the inputs and the target for the moments, without the help of any model."""

    profile: Running = field(default_factory=Running)
    previous: Running = field(default_factory=lambda: Running(1))
    last_inputs: Running = field(default_factory=lambda: Running(1))

    def moves(self, inputs: Floats) -> Flags:
        """(series, block, input): whether it varied in the block, or since the block before."""
        means = block_mean(inputs)
        # A mean with a memory of one block is the last value, but for rounding.
        before = self.last_inputs.before(means)[..., None]
        moved = np.abs(inputs - before) > 1e-9 * np.abs(before)
        return np.moveaxis(np.asarray(moved.any(axis=-1)), 0, -1)

    def columns(self, inputs: Floats, target: Floats, rows_per_block: int) -> Floats:
        """The inputs, the target's last block mean and the target, less their daily profiles."""
        values = np.vstack([inputs, target[None]])
        usual = self.profile.before(values[..., :rows_per_block].swapaxes(-1, -2)).swapaxes(-1, -2)
        if values.shape[-1] > rows_per_block:
            usual = usual[..., np.arange(values.shape[-1]).clip(max=rows_per_block - 1)]
        away = departures(values, usual)
        past = self.previous.before(block_mean(away[-1]))[..., None]
        return np.insert(away, -1, np.where(np.isnan(target), np.nan, past), axis=0)


@dataclass(frozen=True)
class RollingMoments:
    """Moments of the whitened rows, by (series, block). Single precision keeps the state small."""

    counts: NDArray[np.int32] = field(default_factory=blank(np.int32))
    means: NDArray[np.float32] = field(default_factory=blank(np.float32))
    scatters: NDArray[np.float32] = field(default_factory=blank(np.float32))
    """Empty where a block is one row, which has none."""
    scales: NDArray[np.float32] = field(default_factory=blank(np.float32))
    """The mean error in the user's units, and the user's units per unit of residual."""
    moves: Flags = field(default_factory=blank(np.bool_))
    """Whether each input changed."""

    def extended(
        self, whitened: Floats, usable: Flags, scales: Floats, moves: Flags, rows_per_block: int
    ) -> "RollingMoments":
        """The last `WINDOW` blocks, followed by those of these (column, series, block, row)."""
        counts = usable.sum(axis=-1)
        rows = np.moveaxis(whitened, 0, 2)
        if rows_per_block == 1:
            means, scatters = rows[..., 0], np.zeros((*counts.shape, 0, 0))
        else:
            means = rows.sum(axis=-1) / np.maximum(counts, 1)[..., None]
            centred = (rows - means[..., None]) * usable[:, :, None]
            scatters = centred @ centred.mT
        parts = zip(self._arrays(), (counts, means, scatters, scales, moves), strict=True)
        return RollingMoments(
            *(
                np.concatenate(
                    [grown(old, (len(new), WINDOW, *new.shape[2:])), new], axis=1, dtype=old.dtype
                )
                for old, new in parts
            )
        )

    def window(self, end: int, series: Integers | slice = slice(None)) -> "RollingMoments":
        """The `WINDOW` blocks that end with new block number `end`."""
        return RollingMoments(
            *(part[series, end + 1 : end + 1 + WINDOW] for part in self._arrays())
        )

    def _arrays(self) -> tuple[NDArray[Any], ...]:
        return self.counts, self.means, self.scatters, self.scales, self.moves

    def move_counts(self) -> Integers:
        """The number of blocks in which each input changed."""
        return np.asarray(self.moves.any(axis=0).sum(axis=0))

    def mean_scale(self, which: int, blocks: slice) -> float:
        counts = self.counts[:, blocks]
        total = np.where(counts, self.scales[:, blocks, which], 0) * counts
        return float(total.sum() / max(counts.sum(), 1))

    def gram(self, blocks: slice) -> Floats:
        """Sums of products over every series and these blocks."""
        means = self.means[:, blocks].reshape(-1, self.means.shape[-1]).astype(float)
        gram: Floats = (means.T * self.counts[:, blocks].ravel()) @ means
        if self.scatters.size:
            gram += self.scatters[:, blocks].sum(axis=(0, 1), dtype=float)
        # An input that stood still, less its profile, would pass for a trend.
        still = 1 + np.flatnonzero(self.move_counts() == 0)
        gram[still] = gram[:, still] = 0
        return gram


def find_changes(
    moments: RollingMoments,
    length: int,
    evidence: Floats,
    variables: tuple[str, ...],
    season: Floats,
) -> tuple[Change, ...]:
    """The slopes that explain the errors of the last `length` blocks, the strongest first.

    An input that merely moves with the culprit also gathers `evidence`, so the errors are
    regressed on the inputs one at a time, each adjusted for those already chosen.
    """
    evidence = evidence * np.append(True, moments.move_counts() > 0)
    earlier, since = slice(WINDOW - length), slice(WINDOW - length, None)
    gram, rows = moments.gram(since), int(moments.counts[:, since].sum())
    history, columns = moments.gram(earlier), list(range(len(evidence) + 1))
    contrast = np.eye(len(gram))
    contrast[_RESIDUAL, _RESIDUAL] = moments.mean_scale(1, since)
    grams = [contrast.T @ gram @ contrast]
    wide = moments.counts[:, earlier].sum() < 4 * len(evidence)
    if not wide:
        # The forecaster chases a large break, which blurs its errors. A fit frozen before the
        # onset does not, so its errors serve whenever they leave less unexplained.
        contrast[:, _RESIDUAL] = contrast[:, _TARGET]
        contrast[columns, _RESIDUAL] = -_fit(history, columns, _TARGET)
        grams.append(contrast.T @ gram @ contrast)
        if plain := _plain_change(moments, length, season):
            column, slope, earlier_slope = plain
            return (Change(variables[column - 1], slope, earlier_slope),)
    selections = [(errors, _select(errors, rows, evidence)) for errors in grams]
    _, chosen = min(selections, key=lambda selection: _unexplained(*selection))
    # What the forecaster has already learnt is part of the change, but not of its errors.
    gram, others = selections[-1]
    slopes = _fit(gram, list(dict.fromkeys(chosen + others)), _RESIDUAL)[: len(chosen)].tolist()
    if wide:
        columns = sorted({0, *chosen, len(evidence)})
    before = dict(zip(columns, _fit(history, columns, _TARGET).tolist(), strict=True))
    return tuple(
        Change(variables[column - 1], slope, before[column])
        for column, slope in zip(chosen, slopes, strict=True)
        if column
    )


def _plain_change(
    moments: RollingMoments, length: int, season: Floats
) -> tuple[int, float, float] | None:
    """The column, change and earlier value of one slope that brings single rows back into line.

    A slope also moves the level, unless its input is near zero. A fit with lags chases that jump,
    which drowns the slope for weeks. One without them does not, and its scatter before the onset
    lets a few rows be judged.
    """
    if moments.scatters.size:
        return None
    design = np.dstack([moments.means[..., :_PAST], np.tile(season.T, (len(moments.means), 1, 1))])
    target, age = moments.means[..., _TARGET].astype(float), np.arange(WINDOW) - (WINDOW - length)
    earlier = (moments.counts > 0) & (age < -_LEEWAY)
    if earlier.sum() < 2 * design.shape[-1]:
        return None
    scale = np.abs(design[earlier]).max(axis=0)
    scale[scale == 0] = np.inf
    fit = np.linalg.lstsq(design[earlier] / scale, target[earlier], 1e-6)[0] / scale
    errors = target - design @ fit
    noise = (errors[earlier] ** 2).sum() / (earlier.sum() - len(fit))
    # The onset is where the large errors begin. Its own row, once whitened, fits neither side.
    excess = np.where(~earlier & (moments.counts > 0), errors**2 - 4 * noise, 0).sum(axis=0)
    since = (moments.counts > 0) & (np.arange(WINDOW) >= WINDOW - excess[::-1].cumsum().argmax())
    spare = int(since.sum()) - 2
    rows = np.column_stack([moments.means[since, :_PAST], errors[since]])
    gram = rows.T @ rows
    channels = np.flatnonzero(np.append(False, moments.move_counts() > 0)).tolist()
    lefts = {column: _unexplained(gram, [0, column]) for column in channels}
    if spare < 1 or not lefts:
        return None
    best = min(lefts, key=lambda column: lefts[column])
    bar = _penalty(len(gram) - 1) * max(1.5 * lefts[best] / spare, 3 * noise)
    if _unexplained(gram, [0]) - lefts[best] < bar or lefts[best] > 4 * noise * spare:
        return None
    return best, float(_fit(gram, [0, best], _RESIDUAL)[1]), float(fit[best])


def explains_errors(moments: RollingMoments, length: int, season: Floats) -> bool:
    """Whether the level and an input or two make up most of the last `length` blocks' errors."""
    if _plain_change(moments, length, season):
        return True
    since = slice(WINDOW - length, None)
    gram, rows = moments.gram(since), int(moments.counts[:, since].sum())
    channels = len(gram) + _PAST
    chosen = _select(gram, rows, np.ones(channels))
    left = _unexplained(gram, chosen) / gram[_RESIDUAL, _RESIDUAL]
    # A few rows fit something by chance.
    chance = math.exp(-_penalty(channels) * len(chosen) / max(rows - len(chosen), 1))
    return bool(rows > len(chosen) + 1 and left < min(chance, 0.5))


def _penalty(channels: int) -> float:
    """What the best of so many useless columns rarely adds to twice the log likelihood."""
    return 6 + 2 * math.log(channels)


def _select(gram: Floats, rows: int, evidence: Floats) -> list[int]:
    """Stepwise regression of the residual: forwards, and then dropping what became redundant.

    If that finds nothing, the column with the most evidence stands.
    """
    # With few rows for many inputs, one of them would fit by chance.
    allowed = (evidence >= min(0.5, evidence.max())) | (rows >= 3 * len(evidence))

    def bar(rss: float, size: int) -> float:
        # With many rows a trifle is significant, so it must also explain a fair share.
        return rss * max(_penalty(len(evidence)) / max(rows - size, 1), 0.02)

    chosen: list[int] = []
    rest = gram.copy()
    while len(chosen) < min(_MOST_NAMED, max(rows // 4, 1)):
        power = rest.diagonal()[:_PAST]
        free = allowed & (power > 1e-5 * gram.diagonal()[:_PAST])
        gains = np.where(free, rest[:_PAST, _RESIDUAL] ** 2 / power, 0)
        best = int(gains.argmax())
        left = rest[_RESIDUAL, _RESIDUAL] - gains[best]
        if not gains[best] > max(bar(left, len(chosen) + 1), 0):
            break
        chosen.append(best)
        rest -= np.outer(rest[best], rest[best]) / rest[best, best]
    while len(chosen) > 1:
        whole = _unexplained(gram, chosen)
        losses = {
            one: _unexplained(gram, [c for c in chosen if c != one]) - whole for one in chosen
        }
        chosen.sort(key=lambda column: -losses[column])
        if losses[chosen[-1]] > bar(whole, len(chosen)):
            break
        chosen.pop()
    return chosen or [int(evidence.argmax())]


def _fit(gram: Floats, columns: list[int], response: int) -> Floats:
    """Least squares, on a common scale so that the rank does not depend on units."""
    own = gram[np.ix_(columns, columns)]
    scale = np.sqrt(own.diagonal()) + (own.diagonal() == 0)
    fit = np.linalg.lstsq(own / np.outer(scale, scale), gram[columns, response] / scale, 1e-6)[0]
    return np.asarray(fit / scale)


def _unexplained(gram: Floats, columns: list[int]) -> float:
    fitted = gram[columns, _RESIDUAL] @ _fit(gram, columns, _RESIDUAL)
    return float(gram[_RESIDUAL, _RESIDUAL] - fitted)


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
    picker[[_PAST, _TARGET], [-2, -1]] = 1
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
    gram = (gram - np.outer(gram[_PAST], gram[_PAST]) / (gram[_PAST, _PAST] or 1))[1:]
    power = gram[:, 1:].diagonal()[:_PAST]
    closeness = gram[:_PAST, _TARGET] ** 2 / power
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
