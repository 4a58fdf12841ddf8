"""The strongest evidence against each variable in each block, and where it is."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from robustcast.monitoring import tuning
from robustcast.monitoring.looks import Looks, Timing, Window


@dataclass
class Strongest:
    best: Window = field(default_factory=Window)
    """For each variable, the highest evidence and the position of its series (-1 for the pool)."""

    def add(
        self, looks: Looks, evidence: dict[str | None, NDArray[Any]], series: tuple[str, ...]
    ) -> pl.DataFrame:
        """Take in `Findings.evidence`, and give `Report.evidence` for these looks' blocks."""
        blocks, starts, _ = looks.timing.blocks(looks.keys)
        strength = np.fmax.reduceat(np.stack([*evidence.values()]), starts, axis=-1)
        strength = np.nan_to_num(strength, nan=-1)
        leaders = strength.argmax(axis=1)
        new = np.stack([strength.max(axis=1), np.where(leaders == len(series), -1, leaders)])
        places = self.best.place(blocks, new.shape[:2], -2)
        old = self.best.values[..., places]
        self.best.values[..., places] = best = np.where(new[0] > old[0], new, old)
        self.best.keep(slice(-tuning.MEMORY.figures, None))
        values, leaders = best.transpose(0, 2, 1).reshape(2, -1)
        return pl.DataFrame(
            {
                "time": looks.timing.block_times(blocks.repeat(len(evidence))),
                "variable": pl.Series([*evidence] * len(blocks), dtype=pl.String),
                "evidence": pl.Series(
                    np.where(values < 0, np.nan, values), dtype=pl.Float64, nan_to_null=True
                ),
                "series": pl.Series([*series, None], dtype=pl.String).gather(
                    np.where(values > 0, leaders, -1).astype(int)
                ),
            }
        )


def no_evidence(timing: Timing) -> pl.DataFrame:
    """An empty `Report.evidence`."""
    time, text = timing.grid.dtype, pl.String()
    return pl.DataFrame(
        schema={"time": time, "variable": text, "evidence": pl.Float64(), "series": text}
    )
