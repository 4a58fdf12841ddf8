"""Bounds on the keys of some rows. Rows whose boxes do not meet cannot repeat each other."""

from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from robustcast.tables.table import KNOWN_AT, PERIOD, SERIES

_NO_VINTAGE = 0


class Box(NamedTuple):
    first_period: int
    last_period: int
    first_series: str
    last_series: str
    first_vintage: int
    last_vintage: int

    @classmethod
    def of_each(cls, rows: pl.DataFrame, group: str) -> dict[int, "Box"]:
        """The rows are sorted by series."""
        periods, series = pl.col(PERIOD), pl.col(SERIES)
        bounds = [periods.min(), periods.max(), series.first(), series.last()]
        bounds += [_vintage(rows).min(), _vintage(rows).max()]
        boxes = rows.group_by(group).agg(**dict(zip(cls._fields, bounds, strict=True)))
        return {number: cls(*box) for number, *box in boxes.iter_rows()}

    def meets(self, other: "Box") -> bool:
        return (
            other.first_period <= self.last_period
            and self.first_period <= other.last_period
            and other.first_series <= self.last_series
            and self.first_series <= other.last_series
            and other.first_vintage <= self.last_vintage
            and self.first_vintage <= other.last_vintage
        )

    def joined(self, other: "Box | None") -> "Box":
        """The smallest box around both."""
        if other is None:
            return self
        return Box(
            min(self.first_period, other.first_period),
            max(self.last_period, other.last_period),
            min(self.first_series, other.first_series),
            max(self.last_series, other.last_series),
            min(self.first_vintage, other.first_vintage),
            max(self.last_vintage, other.last_vintage),
        )


def inside(rows: pl.DataFrame, boxes: Iterable[Box]) -> pl.DataFrame:
    """The rows that lie in any of the boxes."""
    return rows.filter(
        pl.any_horizontal(
            pl.col(PERIOD).is_between(box.first_period, box.last_period)
            & pl.col(SERIES).is_between(pl.lit(box.first_series), pl.lit(box.last_series))
            & _vintage(rows).is_between(box.first_vintage, box.last_vintage)
            for box in boxes
        )
    )


def _vintage(rows: pl.DataFrame) -> pl.Expr:
    if KNOWN_AT in rows.columns:
        return pl.col(KNOWN_AT).to_physical().fill_null(_NO_VINTAGE)
    return pl.lit(_NO_VINTAGE)
