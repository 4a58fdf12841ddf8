"""The tracked figures as tidy frames, in order of time."""

import numpy as np
import polars as pl

from robustcast._utils.arrays import Floats
from robustcast.monitoring.cusum import Alarms
from robustcast.monitoring.risk import FIGURES
from robustcast.tables.grid import Grid


def no_rows(grid: Grid) -> tuple[list[pl.DataFrame], list[pl.DataFrame]]:
    """An empty risk frame and an empty evidence frame, for the others to be added to."""
    keys = {"series": pl.String(), "time": grid.dtype, "rows": pl.Int64()}
    figures = dict.fromkeys((*FIGURES, "gamma"), pl.Float64())
    strongest = {"variable": pl.String(), "evidence": pl.Float64(), "series": pl.String()}
    return (
        [pl.DataFrame(schema=keys | figures)],
        [pl.DataFrame(schema={"time": grid.dtype} | strongest)],
    )


def risk(
    series: tuple[str, ...], times: pl.Series, figures: dict[str, Floats], gamma: Floats
) -> pl.DataFrame:
    """`figures` are (1 + series, block), the stream first."""
    blocks, rows = np.nonzero(figures["rows"].T)
    cells = rows * len(times) + blocks
    return pl.DataFrame(
        [
            pl.Series("series", [None, *series], pl.String).gather(rows),
            times.gather(blocks),
            *(
                pl.Series(name, figures[name].take(cells), nan_to_null=True)
                for name in ("rows", *FIGURES)
            ),
            pl.Series("gamma", gamma[blocks], pl.Float64, nan_to_null=True),
        ]
    )


def evidence(
    series: tuple[str, ...], variables: tuple[str, ...], times: pl.Series, alarms: Alarms
) -> pl.DataFrame:
    strength = np.abs(alarms.evidence)
    blocks, channels = np.divmod(np.arange(len(times) * len(strength)), len(strength))
    strongest = strength.argmax(axis=1)[channels, blocks]
    judged = alarms.run.max(axis=1)[channels, blocks] >= 0
    values = np.where(judged, strength[channels, strongest, blocks], np.nan)
    return pl.DataFrame(
        [
            times.gather(blocks),
            pl.Series("variable", [None, *variables], pl.String).gather(channels),
            pl.Series("evidence", values, pl.Float64, nan_to_null=True),
            pl.Series("series", [*series, None], pl.String).gather(strongest),
        ]
    )
