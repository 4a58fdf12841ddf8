"""The tracked figures of each block, and the check of the user's limit on them."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.core.sequential.channel import NEW_PATTERN, PATTERN
from robustcast.core.sequential.running import rolling_mean, rolling_quantiles
from robustcast.forecasting.log import ForecastLog
from robustcast.monitoring import tuning
from robustcast.monitoring.checks.base import Family, Findings
from robustcast.monitoring.corrections import Correction, blocks_of
from robustcast.monitoring.intake import row_totals
from robustcast.monitoring.looks import Looks, Timing, Window
from robustcast.monitoring.settings import MonitorSettings

_QUANTILES = {"q50": 0.5, "q90": 0.9, "q95": 0.95, "q99": 0.99}
_FIGURES = ("risk", *_QUANTILES, "coverage_80", "coverage_95", "shift", "gamma")


@dataclass
class Figures:
    """Totals by block, to which a late row adds. As a check, it alarms above `risk_limit`."""

    totals: Window = field(default_factory=Window)
    """`Looks.totals` for the stream, and then for each series."""
    gammas: Window = field(default_factory=Window)
    strongest: Window = field(default_factory=Window)
    """For each channel, the highest evidence and the position of its series (-1 for the pool)."""

    def update(self, looks: Looks, settings: MonitorSettings) -> Findings:
        blocks, starts, which = _blocks(looks)
        own = np.add.reduceat(looks.totals, starts, axis=-1)
        totals = np.concatenate(
            [own.sum(axis=1, keepdims=True, where=~looks.is_sum[:, None]), own], axis=1
        )
        places = self.totals.place(blocks, totals.shape[:2], 0)
        self.totals.values[..., places] += totals
        over = np.zeros(own.shape[1:], bool)
        if settings.risk_limit is not None:
            rows, squares = self.totals.values[:2, 1:]
            # A quantile that rests on a few blocks is only the worst of them.
            least, level = 2 * tuning.MEMORY.least, [settings.risk_quantile]
            (quantiles,) = _quantiles(squares / rows, 0, level, least)
            # A day counts once it is over.
            over = (
                quantiles[:, (places - (looks.timing.per_block > 1)).clip(0)] > settings.risk_limit
            )
        return Findings(Family.LIMIT, (over[:, which] & (looks.totals[0] > 0))[None])

    def risk(self, looks: Looks, log: ForecastLog) -> pl.DataFrame:
        """`Report.risk`: for these looks' series, from the first of their blocks on."""
        blocks, rhythm = _blocks(looks)[0], looks.timing.rhythm
        places = self.gammas.place(blocks, (1, 1))
        if log.gamma is not None:
            own = np.searchsorted(log.edges, rhythm.edges(blocks), "right").clip(1) - 1
            self.gammas.values[..., places] = log.gamma[own]
        changed = np.flatnonzero(np.r_[True, looks.totals[0].any(axis=1)])
        return self._frame(looks.timing, log.series, changed, int(places[0]))

    def correct(self, correction: Correction, timing: Timing) -> pl.DataFrame:
        """Total the corrected blocks afresh. Gives `Report.risk` from the first of them on."""
        log, values = correction.log, self.totals.values
        blocks, starts, _ = blocks_of(log, timing.rhythm)
        series, block = np.nonzero(np.logical_or.reduceat(correction.rows, starts, axis=1))
        own = np.add.reduceat(row_totals(log, correction.rows), starts, axis=-1)
        places = np.searchsorted(self.totals.keys, blocks[block])
        values[:, 1 + series, places] = own[:, series, block]
        lowest = ~np.isin(log.series[: values.shape[1] - 1], log.totals)
        touched = np.unique(places)
        values[:, 0, touched] = values[:, 1:, touched].sum(axis=1, where=lowest[:, None])
        redone = np.zeros(values.shape[1:], bool)
        redone[1 + series, places] = redone[0, places] = True
        changed = np.flatnonzero(redone.any(axis=1))
        return self._frame(timing, log.series, changed, int(touched[0]), redone[changed])

    def _frame(
        self,
        timing: Timing,
        series: tuple[str, ...],
        changed: Integers,
        first: int,
        redone: Flags | bool = False,
    ) -> pl.DataFrame:
        """Some lines of `totals` from the place `first` on, where not empty or else `redone`."""
        rows, *totals = self.totals.values[:, changed].astype(float)
        risks, offsets = totals[0] / rows, (totals[3] / rows) ** 2
        levels, least, span = list(_QUANTILES.values()), tuning.MEMORY.least, tuning.MEMORY.figures
        figures = [risks[:, first:], *_quantiles(risks, first, levels, least)]
        figures += [rolling_mean(inside / rows, span, first) for inside in totals[1:3]]
        # Anchor regression guards against squared block means up to gamma times the usual.
        figures.append(rolling_mean(offsets, 7, first) / rolling_mean(offsets, span, first))
        figures.append(np.broadcast_to(self.gammas.values[0, :, first:], figures[0].shape))
        block, row = np.nonzero(((rows > 0) | redone)[:, first:].T)
        cells = row * figures[0].shape[1] + block
        named = {name: figure.take(cells) for name, figure in zip(_FIGURES, figures, strict=True)}
        return pl.DataFrame(
            {
                "series": pl.Series([None, *series], dtype=pl.String).gather(changed[row]),
                "time": _times(timing, self.totals.keys[first:]).gather(block),
                "rows": rows[row, first + block].astype(np.int64),
                **{
                    name: pl.Series(values, dtype=pl.Float64, nan_to_null=True)
                    for name, values in named.items()
                },
            }
        )

    def evidence(
        self, looks: Looks, found: Findings, series: tuple[str, ...], names: list[str | None]
    ) -> pl.DataFrame:
        """`Report.evidence` for these looks' blocks. `names` are those of the channels."""
        blocks, starts, _ = _blocks(looks)
        strength = np.fmax.reduceat(np.asarray(found.evidence), starts, axis=-1)
        strength[PATTERN] = np.fmax(strength[PATTERN], strength[NEW_PATTERN])
        strength = np.nan_to_num(np.delete(strength, NEW_PATTERN, axis=0), nan=-1)
        leaders = strength.argmax(axis=1)
        new = np.stack([strength.max(axis=1), np.where(leaders == len(series), -1, leaders)])
        places = self.strongest.place(blocks, new.shape[:2], -2)
        old = self.strongest.values[..., places]
        self.strongest.values[..., places] = best = np.where(new[0] > old[0], new, old)
        shown = [channel for channel, name in enumerate(names) if name or not channel]
        values, leaders = best[:, shown].transpose(0, 2, 1).reshape(2, -1)
        return pl.DataFrame(
            {
                "time": _times(looks.timing, blocks.repeat(len(shown))),
                "variable": pl.Series(
                    [names[channel] for channel in shown] * len(blocks), dtype=pl.String
                ),
                "evidence": pl.Series(
                    np.where(values < 0, np.nan, values), dtype=pl.Float64, nan_to_null=True
                ),
                "series": pl.Series([*series, None], dtype=pl.String).gather(
                    np.where(values > 0, leaders, -1).astype(int)
                ),
            }
        )

    def keep(self, before: int | None = None) -> None:
        """Drop the blocks that no figure needs any more, and any from `before` on."""
        for window in (self.totals, self.gammas, self.strongest):
            end = None if before is None else int(np.searchsorted(window.keys, before))
            # The oldest block that can be corrected needs a whole span behind it.
            window.keep(slice(-2 * tuning.MEMORY.figures, end))


def no_rows(timing: Timing) -> tuple[pl.DataFrame, pl.DataFrame]:
    """An empty `Report.risk` and an empty `Report.evidence`."""
    time, text, number = timing.grid.dtype, pl.String(), pl.Float64()
    risk = {"series": text, "time": time, "rows": pl.Int64()} | dict.fromkeys(_FIGURES, number)
    evidence = {"time": time, "variable": text, "evidence": number, "series": text}
    return pl.DataFrame(schema=risk), pl.DataFrame(schema=evidence)


def _blocks(looks: Looks) -> tuple[Integers, Integers, Integers]:
    """The looks' blocks, the position of each block's first look, and each look's block."""
    return np.unique(looks.timing.rhythm.blocks(looks.keys), return_index=True, return_inverse=True)


def _times(timing: Timing, blocks: Integers) -> pl.Series:
    return timing.grid.times(timing.rhythm.edges(blocks))


def _quantiles(values: Floats, first: int, levels: list[float], least: int) -> Floats:
    """(level, row, block) rolling quantiles of (row, block) values, from block `first` on."""
    span = tuning.MEMORY.figures
    padded = np.pad(values.astype(np.float32), ((0, 0), (span, 0)), constant_values=np.nan)
    return rolling_quantiles(padded[:, first:], span, np.array(levels), least)
