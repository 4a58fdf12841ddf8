"""What each covariate does to the forecast, as tables."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl

from robustcast._utils.errors import InputError
from robustcast.forecasting.analysis.holding import AMOUNTS, Holding
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.model import Model
from robustcast.forecasting.output import worded
from robustcast.tables.table import Table


@dataclass(frozen=True)
class Effects:
    points: pl.DataFrame
    """A row for each series, covariate and `point`, a value at which the covariate is held.

    `change` is from the forecast at point 0, which is `before`. Rows that are `compared` make the
    table, and those that are `drawn` make the curves.
    """

    @classmethod
    def of(cls, model: Model, table: Table | Observations, origin: int | None = None) -> "Effects":
        """For the lowest series, in the forecast from `origin`."""
        if not model.columns.inputs:
            raise InputError("There are no covariates. Name some with --known or --past.")
        observations = Observations.of(table)
        origin = observations.require_end() if origin is None else origin
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            frames = [
                frame
                for cohort in model.fitted_cohorts()
                for frame in Holding(
                    cohort, observations, range(origin, origin + model.steps)
                ).frames()
            ]
        points = pl.concat(frames).filter(pl.col("before").is_not_null())
        return cls(points.sort("series", maintain_order=True))

    def summed(self, name: str, members: Collection[str] | None = None) -> "Effects":
        """Of some series' total, or of all, when the covariate changes in each of them.

        The ends of intervals are added too, since series that share their evidence err together.
        """
        rows = self.points
        if members is not None:
            rows = rows.filter(pl.col("series").is_in(list(members)))
        total = rows.group_by("covariate", "label", "point", maintain_order=True).agg(
            pl.mean("value", "from_value"),
            *(pl.when(pl.count(each) > 0).then(pl.sum(each)) for each in AMOUNTS),
            pl.median("delay").cast(pl.Int64),
            pl.col("compared", "drawn").any(),
            pl.min("invariant"),
            pl.col("icp").drop_nulls().mode().max(),
        )
        return Effects(total.with_columns(series=pl.lit(name)).select(rows.columns))

    def broken(self, covariates: Collection[str], series: Collection[str]) -> "Effects":
        """With those effects marked as not invariant. With no series, that is in all of them."""
        here = pl.col("series").is_in(list(series)) | (not series)
        changed = here & pl.col("covariate").is_in(list(covariates))
        return Effects(self.points.with_columns(invariant=pl.col("invariant") & ~changed))

    def with_totals(self, observations: Observations) -> "Effects":
        hierarchy = observations.hierarchy
        totals = [self.summed(name, hierarchy.members(name)).points for name in hierarchy.totals]
        return Effects(pl.concat([*totals, self.points]))

    def of_the_whole(self) -> "Effects":
        """Of the sum of all series, or of the only one."""
        return self.summed("all series") if self.points["series"].n_unique() > 1 else self

    @property
    def frame(self) -> pl.DataFrame:
        """The effect of one unit more, between two usual values; or that of a label."""
        low, high = pl.col("from_value"), pl.col("value")
        width, growth = (high - low).fill_null(1), pl.col("forecast") / pl.col("before")
        is_relative = (low > 0) & (pl.col("before") > 0) & (growth > 0)
        return self.points.filter("compared").select(
            "series",
            "covariate",
            "label",
            "from_value",
            high.alias("to_value"),
            (pl.col("change") / width).alias("effect"),
            pl.col("lo_95", "hi_95", "at_once") / width,
            pl.when(is_relative).then(growth.log() / (high / low).log()).alias("elasticity"),
            "delay",
            "invariant",
            "icp",
        )

    @property
    def curves(self) -> pl.DataFrame:
        """The forecast at each value. Its band is the doubt about a move from the usual one."""
        rows = self.points.filter("drawn")
        kept = "series", "covariate", "label", "value", "forecast"
        return rows.select(*kept, lo_95="curve_lo", hi_95="curve_hi")

    @property
    def notes(self) -> tuple[str, ...]:
        """On effects that one number would misstate."""
        height, each = pl.col("forecast"), ("series", "covariate")
        curves = self.curves.drop_nulls("value").group_by(each, maintain_order=True)
        turns = (pl.max("lo_95") > pl.max_horizontal(pl.first("hi_95"), pl.last("hi_95"))) | (
            pl.min("hi_95") < pl.min_horizontal(pl.first("lo_95"), pl.last("lo_95"))
        )
        far = (height.last() - height.first()).abs() < 0.8 * (height.max() - height.min())
        found = {
            "the effect of {!r} changes its direction. See its curve.": curves.agg(
                turns=turns & far
            ).filter("turns"),
            "no effect of {!r} was found, which does not show that it has none.": self.frame.filter(
                pl.col("lo_95").is_null() & pl.col("effect").is_not_null()
            ),
            "{!r} has not varied, so its effect is not known.": self.frame.filter(
                pl.col("effect").is_null()
            ),
        }
        return worded(
            [
                (text.format(covariate), series)
                for text, rows in found.items()
                for series, covariate in rows.select(each).unique(maintain_order=True).rows()
            ]
        )
