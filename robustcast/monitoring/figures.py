"""The tracked figures of each block: risk, its quantiles and coverage, of the issued forecasts."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.core.sequential.running import rolling_quantiles, rolling_sum
from robustcast.monitoring import tuning
from robustcast.monitoring.intake import screened
from robustcast.monitoring.looks import Timing, Window
from robustcast.monitoring.report import QUANTILES, RISK_COLUMNS, Scored

# What is summed over a block's rows. `informed` are the squares with the inputs as observed.
_ROWS, _SQUARES, _ERRORS, _INSIDE_80, _INSIDE_95, _INFORMED, _REPLAYED = range(7)


@dataclass
class Figures:
    """Totals by block, to which a late row adds."""

    totals: Window = field(default_factory=lambda: Window(values=np.zeros(0, np.float32)))
    """For the stream, and then for each series."""
    gammas: Window = field(default_factory=Window)

    def add(self, scored: Scored, timing: Timing, *, afresh: bool = False) -> pl.DataFrame:
        """Count some rows, and give `Report.risk` for their series from their first block on.

        If `afresh`, they take the place of all that their series had in those blocks.
        """
        log, rhythm = scored.log, timing.rhythm
        blocks, starts, _ = timing.blocks(np.arange(log.start, log.stop))
        touched = np.logical_or.reduceat(scored.rows, starts, axis=1)
        met = touched.any(axis=0)
        if not met.any():
            return no_risk(timing)
        own = np.add.reduceat(_row_totals(scored), starts, axis=-1)[..., met]
        blocks, touched = blocks[met], touched[:, met]
        places = self.totals.place(blocks, (len(own), 1 + len(log.series)), 0)
        old = self.totals.values[:, 1:, places]
        own = (own + (np.where(touched, 0, old) if afresh else old)).astype(np.float32)
        lowest = ~np.isin(log.series, log.totals)
        self.totals.values[:, 1:, places] = own
        self.totals.values[:, 0, places] = own.sum(axis=1, dtype=float, where=lowest[:, None])
        self.gammas.place(blocks, (1, 1))
        if log.gamma is not None and not afresh:
            block = np.searchsorted(log.edges, rhythm.edges(blocks), "right").clip(1) - 1
            self.gammas.values[..., places] = log.gamma[block]
        redone = np.zeros(self.totals.values.shape[1:], bool)
        redone[1:, places], redone[0, places] = touched, True
        lines = np.flatnonzero(redone.any(axis=1))
        return self._frame(timing, log.series, lines, int(places[0]), redone[lines] & afresh)

    def quantile(self, blocks: Integers, level: float, least: int) -> Floats:
        """(series, block): a rolling quantile of risk as of each of `blocks`, or NaN."""
        places = (np.searchsorted(self.totals.keys, blocks, "right") - 1).clip(0)
        if not self.totals.keys.size:
            return np.full(len(blocks), np.nan)
        totals = self._since(slice(1, None), places[0])
        return np.asarray(_quantiles(totals, [level], least)[0][0][:, places - places[0]])

    def keep(self, before: int | None = None) -> None:
        """Drop the blocks that no figure needs any more, and any from `before` on."""
        for window in (self.totals, self.gammas):
            end = None if before is None else int(np.searchsorted(window.keys, before))
            # The oldest block that can be corrected needs a whole span behind it.
            window.keep(slice(-2 * tuning.MEMORY.figures, end))

    def _since(self, lines: Integers | slice, first: int) -> Floats:
        """Some lines' totals from one span before the place `first` on, with zeros before all."""
        start = first - tuning.MEMORY.figures
        totals = self.totals.values[:, lines, max(start, 0) :]
        return np.pad(totals, ((0, 0), (0, 0), (max(-start, 0), 0)))

    def _frame(
        self, timing: Timing, series: tuple[str, ...], lines: Integers, first: int, redone: Flags
    ) -> pl.DataFrame:
        """Some lines' figures from the place `first` on, where not empty or else `redone`."""
        span, least, totals = tuning.MEMORY.figures, tuning.MEMORY.least, self._since(lines, first)
        own, rows = totals[..., span:], totals[_ROWS]
        quantiles, replayed_blocks = _quantiles(totals, list(QUANTILES.values()), least)
        figures = {
            "rows": own[_ROWS],
            "risk": own[_SQUARES] / own[_ROWS],
            **dict(zip(QUANTILES, quantiles, strict=True)),
            "gamma": np.broadcast_to(self.gammas.values[0, :, first:], own.shape[1:]),
            "informed_risk": own[_INFORMED] / own[_ROWS],
            "replayed_rows": own[_REPLAYED],
            "replayed_blocks": replayed_blocks,
        }
        for level, inside in ((80, totals[_INSIDE_80]), (95, totals[_INSIDE_95])):
            both = np.stack([inside, np.where(np.isnan(inside), np.nan, rows)])
            issued = rolling_sum(np.where(totals[_REPLAYED], 0, both), span, span)
            sums = np.where(issued[1] >= least, issued, rolling_sum(both, span, span))
            figures[f"inside_{level}"] = inside[:, span:] / own[_ROWS]
            figures[f"coverage_{level}"] = sums[0] / sums[1]
        # Anchor regression guards against squared block means up to gamma times the usual.
        offsets = np.stack([(totals[_ERRORS] / rows) ** 2, rows > 0])
        recent, usual = (np.divide(*rolling_sum(offsets, width, span)) for width in (7, span))
        figures["shift"] = recent / usual
        block, line = np.nonzero(((own[_ROWS] > 0) | redone[:, first:]).T)
        return pl.DataFrame(
            {
                "series": pl.Series([None, *series], dtype=pl.String).gather(lines[line]),
                "time": timing.block_times(self.totals.keys[first:]).gather(block),
                **{
                    name: pl.Series(figures[name][line, block], nan_to_null=True).cast(kind)
                    for name, kind in RISK_COLUMNS.items()
                },
            }
        )


def no_risk(timing: Timing) -> pl.DataFrame:
    """An empty `Report.risk`."""
    return pl.DataFrame(schema={"series": pl.String(), "time": timing.grid.dtype} | RISK_COLUMNS)


def _row_totals(scored: Scored) -> Floats:
    """(total, series, period) of the rows with a sound target and a forecast. NaN is unknown."""
    log = scored.log
    errors = np.where(scored.rows, screened(log)[2], np.nan)
    totals = np.full((_REPLAYED + 1, *errors.shape), np.nan)
    totals[_ROWS], totals[_SQUARES], totals[_ERRORS] = 1, errors**2, errors
    totals[_REPLAYED] = scored.replayed
    if log.bounds is not None:
        low, high = log.bounds[::2], log.bounds[1::2]
        inside = (low <= log.actual) & (log.actual <= high)
        totals[[_INSIDE_80, _INSIDE_95]] = np.where(np.isnan(low), np.nan, inside)
    if scored.informed is not None:
        totals[_INFORMED] = (log.actual - scored.informed) ** 2
    return np.where(np.isnan(errors), 0, totals)


def _quantiles(totals: Floats, levels: list[float], least: int) -> tuple[Floats, Floats]:
    """(level, line, block) rolling quantiles of risk, for the blocks after the first span.

    Also how many replayed blocks each rests on: those count until `least` issued ones are there.
    """
    span, rows, replayed = tuning.MEMORY.figures, totals[_ROWS], totals[_REPLAYED] > 0
    # A day that has only begun is not yet a day.
    begun = rows < 0.5 * np.roll(rows, 1, axis=-1)
    risks = np.where(begun, np.nan, totals[_SQUARES] / rows).astype(np.float32)
    issued, replays = rolling_sum(np.stack([~replayed, replayed]) * np.isfinite(risks), span, span)
    stand_in = (issued < least) & (replays > 0)
    quantiles = np.full((len(levels), *stand_in.shape), np.nan)
    for wanted, values in ((stand_in, risks), (~stand_in, np.where(replayed, np.nan, risks))):
        if wanted.any():
            found = rolling_quantiles(values, span, np.array(levels), least)
            quantiles = np.where(wanted, found, quantiles)
    return quantiles, replays * stand_in
