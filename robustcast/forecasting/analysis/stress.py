"""The stable model's worst-case risk (Rothenhäusler, Meinshausen, Bühlmann and Peters, 2021).

    risk under shifts of strength s = the risk within anchors + s × the risk between them

A strength multiplies the variance of the shifts so far, so 4 stands for shifts of twice the size.
The errors are those of held-out thirds of the history, from the level of the year before each span.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
import polars as pl

from robustcast._utils.arrays import Floats, Integers
from robustcast._utils.errors import InputError
from robustcast.forecasting.data.calendar.days import sums_by
from robustcast.forecasting.data.filters import filled, lagged, trailing_mean
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.data.panel import RawPanel, cut_panel
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.model import Model
from robustcast.forecasting.stable.fit import Fit
from robustcast.forecasting.stable.gamma import named_anchors
from robustcast.forecasting.stable.terms import Design, Role
from robustcast.forecasting.training.cohort import Cohort
from robustcast.forecasting.tuning import GAMMA
from robustcast.tables.table import Table

SHIFTS = 1.0, 4.0, 9.0
_MOST_SHIFTS, _STRONGEST = 12, 1e4
_LEAST_SPANS, _LEVEL_SPANS, _SERIES_AT_ONCE = 4, 4, 100
_CLEAR = 0.25
"""Shifts are told from noise once they are this share of the risk between anchors."""
_WORTH = 0.01
"""Another gamma is named only if it lowers the risk by this share."""


@dataclass(frozen=True)
class Stress:
    frame: pl.DataFrame
    """A row for each strength, as docs/effects.md describes."""
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _Errors:
    """Some series' held-out errors under one gamma. Arrays are (period, series)."""

    raw: RawPanel
    weights: Floats
    """Zero where there is no error."""
    within: Floats
    between: Floats
    """The part that the anchors explain: each span's mean, and the user's anchors."""
    chance: Floats
    """(series,): the mean square that noise alone would give `between`."""

    @classmethod
    def split(cls, raw: RawPanel, errors: Floats, recency: Floats, anchors: Floats) -> "_Errors":
        """`anchors` is (period, series, column)."""
        spans, seen = _spans(raw), np.isfinite(errors)
        counts = sums_by(spans, spans[-1] + 1, 1.0 * seen)

        def departures(values: Floats) -> Floats:
            means = sums_by(spans, len(counts), values * seen) / np.maximum(counts, 1)
            return np.asarray((values - means[spans]) * seen)

        errors = filled(errors, 0)
        within, used = departures(errors), np.count_nonzero(counts, axis=0)
        if anchors.shape[2]:
            columns = np.stack([departures(each).T for each in np.moveaxis(anchors, 2, 0)], axis=2)
            within -= (columns @ (np.linalg.pinv(columns, 1e-9) @ within.T[..., None]))[..., 0].T
            used += np.linalg.matrix_rank(columns)
        weights, free = recency * seen, np.maximum(seen.sum(axis=0) - used, 1)
        noise = (weights * within**2).sum(axis=0) / (weights.sum(axis=0) + 1e-300)
        return cls(raw, weights, within, errors - within, noise * used / free)

    def sums(self) -> Floats:
        """The weight, and the weighted squares: of the errors, of `between`, and of the shifts."""
        weight, between = self.weights.sum(axis=0), (self.weights * self.between**2).sum(axis=0)
        total = (self.weights * self.within**2).sum() + between.sum()
        shifts = np.maximum(between - self.chance * weight, 0)
        return np.array([weight.sum(), total, between.sum(), shifts.sum()])

    def block_risks(self, shifts: Sequence[float]) -> Floats:
        """(1 + shift, block): the weight of each series' blocks, and their risks."""
        calendar, seen = self.raw.calendar, self.weights > 0
        size = (self.weights * self.between**2).sum(axis=0) / self.weights.sum(axis=0)
        share, counts = (
            filled(1 - self.chance / size, 0).clip(0),
            calendar.block_sums(seen.astype(float)),
        )
        errors = (self.within + np.sqrt(1 + (s - 1) * share) * self.between for s in shifts)
        sums = [self.weights, *(each**2 for each in errors)]
        return np.array([(calendar.block_sums(each) / counts)[counts > 0] for each in sums])

    def by_span(self) -> pl.DataFrame:
        """For each span: its first `period`, its `rows`, and the `squares` of its shifts."""
        spans, seen = _spans(self.raw), self.weights > 0
        cells = {
            "rows": seen.sum(axis=1),
            "squares": ((self.between**2 - self.chance) * seen).sum(1),
        }
        frame = pl.DataFrame({"span": spans, "period": self.raw.periods, **cells})
        return frame.group_by("span").agg(pl.min("period"), pl.sum("rows", "squares")).drop("span")


def stress(
    model: Model,
    table: Table | Observations,
    shifts: Sequence[float] = SHIFTS,
    origin: int | None = None,
    series: Collection[str] | None = None,
) -> Stress:
    """Over the lowest series, or some of them. The plan is the table's rows from `origin` on."""
    shifts, observations = _checked(shifts), Observations.of(table)
    origin = observations.require_end() if origin is None else origin
    gammas = sorted({*map(float, GAMMA.options), *shifts})
    sums, blocks, spans = np.zeros((1 + len(gammas), 4)), [], []
    plans: list[tuple[float, str]] = []
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        for cohort in model.fitted_cohorts():
            if not (names := tuple(n for n in cohort.series if series is None or n in series)):
                continue
            plans += _plan_shifts(cohort, names, observations, range(origin, origin + model.steps))
            for option, errors in _held_out(cohort, {*names}, observations, origin, gammas):
                sums[option] += errors.sums()
                if not option:
                    blocks.append(errors.block_risks(shifts))
                    spans.append(errors.by_span())
    weight, total, between, shifted = sums.T
    if not weight[0]:
        length = _LEAST_SPANS * Rhythm(model.grid).blocks_per_span
        raise InputError(f"A stress test needs {length} blocks of history. Give a longer one.")
    risks = (total + np.outer(np.subtract(shifts, 1), shifted)) / weight
    best = (risks * np.append(1 - _WORTH, np.ones(len(gammas)))).argmin(axis=1)
    weights, *tails = np.hstack(blocks)
    past = pl.concat(spans).group_by("period").sum().filter(pl.col("rows") >= pl.max("rows") / 4)
    past = past.select("period", shift=pl.col("squares") / pl.col("rows") * weight[0] / shifted[0])
    when, largest = past.sort("shift", "period").row(-1)
    is_clear, (planned, covariate) = (
        shifted[0] > _CLEAR * between[0],
        max(plans, default=(None, "")),
    )
    frame = pl.DataFrame(
        {
            "shift": shifts,
            "rmse": np.sqrt(risks[:, 0]),
            "gamma": np.array([model.gamma, *gammas])[best],
            "rmse_at_gamma": np.sqrt(risks[np.arange(len(shifts)), best]),
            "tail_rmse": [
                _quantile(r, weights, model.settings.risk_quantile) ** 0.5 for r in tails
            ],
        }
    ).with_columns(
        past_shift=pl.lit(largest if is_clear else None, pl.Float64),
        plan_shift=pl.lit(planned, pl.Float64),
    )
    notes = [
        f"The strongest past shift was {largest:.1f}, in the span from "
        f"{model.grid.time(when).date()}."
        if is_clear
        else "Past shifts cannot be told from noise, so this says little about new ones."
    ]
    if planned is not None:
        notes.append(f"The plan shifts {covariate!r} most, with a strength of {planned:.1f}.")
    return Stress(frame, tuple(notes))


def _checked(shifts: Sequence[float]) -> list[float]:
    given = [shifts] if isinstance(shifts, Real | str) else list(shifts)
    if not 0 < len(given) <= _MOST_SHIFTS or not all(
        isinstance(each, Real) and 0 <= float(each) <= _STRONGEST for each in given
    ):
        raise InputError(
            f"The shifts are {shifts!r}. Give 1 to {_MOST_SHIFTS} numbers from 0 to {_STRONGEST:g}."
        )
    return sorted({*map(float, given)})


def _held_out(
    cohort: Cohort, wanted: set[str], observations: Observations, origin: int, gammas: list[float]
) -> Iterator[tuple[int, _Errors]]:
    """For a few series at a time: the errors under the cohort's own gamma, and then the others."""
    raw, rhythm = cohort.window(observations, origin), cohort.epochs.rhythm
    times = np.flatnonzero(np.isfinite(raw.target).any(axis=1))
    if len(times) < _LEAST_SPANS * rhythm.blocks_per_span * rhythm.per_block:
        return
    fit = Fit(raw, cohort.kind, cohort.epochs.settings, rich=cohort.is_small)
    problem, anchors, spans = fit.problem(), named_anchors(raw), _spans(raw)
    # Steps and lasting departures are shifts, and stay in. A lone outlier is none.
    apart = np.isfinite(fit.outliers)
    lasting = apart & (lagged(apart, 1, False) | lagged(apart[::-1], 1, False)[::-1])
    target = np.where(np.isfinite(fit.values) | lasting, fit.target, np.nan)
    cuts = np.append(times[len(times) * np.arange(1, GAMMA.parts) // GAMMA.parts], len(target))
    before, count = np.maximum(np.searchsorted(spans, spans) - 1, 0), len(raw.series)
    own = cohort.stable.gamma.value if cohort.stable.gamma else 0
    for some in np.array_split(np.arange(count), -(-count // _SERIES_AT_ONCE)):
        if not (counted := np.array([raw.series[k] in wanted for k in some])).any():
            continue
        scatters, design = problem.scatters(some, cuts), problem.rows.design.of(some)
        links, values = fit.links[some], np.where(counted, target[:, some], np.nan)
        for option, gamma in enumerate([own, *gammas]):
            products, errors = scatters.at(gamma), np.empty(values.shape)
            for part, (start, stop) in enumerate(zip([0, *cuts], cuts, strict=False)):
                coefs = problem.solve(some, products.sum(axis=1) - products[:, part]).coefs
                coefs = _with_trend(coefs, design, scatters.total.sum(1) - scatters.total[:, part])
                fitted = design.fitted(coefs, np.ones(len(design), bool)) + fit.occasions[:, some]
                fitted -= fitted[times].mean(axis=0)
                level = trailing_mean(links.moved(values, -fitted), _level_periods(rhythm))[before]
                errors[start:stop] = (values - links.moved(level, fitted))[start:stop]
            yield option, _Errors.split(raw, errors, fit.recency, anchors[:, some])


def _with_trend(coefs: Floats, design: Design, products: Floats) -> Floats:
    """With the drift that least squares gives beside the rest: changes alone say little of it."""
    drift = int(np.argmax(design.roles == Role.DRIFT))
    left = products[:, drift, -1] - (products[:, drift, :-1] * coefs).sum(axis=1)
    return np.asarray(
        coefs + np.outer(left / (products[:, drift, drift] + 1e-9), design.roles == Role.DRIFT)
    )


def _plan_shifts(
    cohort: Cohort, series: tuple[str, ...], observations: Observations, ahead: range
) -> Iterator[tuple[float, str]]:
    """For each planned number: its furthest span from its level, beside the past spans'."""
    epochs, rhythm, origin = cohort.epochs, cohort.epochs.rhythm, ahead.start
    periods = range(origin - epochs.window * rhythm.per_block, ahead.stop)
    raw = cut_panel(observations, series, periods, epochs.settings, origin)
    length, first = min(rhythm.blocks_per_span * rhythm.per_block, len(ahead)), origin - raw.start
    before = np.clip(np.arange(len(raw.periods)) - length, 0, first - 1)
    for covariate in raw.covariates:
        if not covariate.known or covariate.labels is not None:
            continue
        values = covariate.values
        level = trailing_mean(values, _level_periods(rhythm))[before]
        squares = np.where(np.isnan(values), np.nan, (trailing_mean(values, length) - level) ** 2)
        usual = np.nansum(squares[:first], axis=0) / np.isfinite(squares[:first]).sum(axis=0)
        # Running sums leave rounding errors in a covariate that has not varied.
        planned = squares[first + length - 1 :] / np.where(
            usual > 1e-18 * level[-1] ** 2, usual, np.nan
        )
        if (counts := np.isfinite(planned).sum(axis=1)).any():
            yield float((np.nansum(planned, axis=1) / np.maximum(counts, 1)).max()), covariate.name


def _spans(raw: RawPanel) -> Integers:
    """(period,): the number of each one's span, from 0."""
    spans = raw.calendar.numbers[raw.calendar.block] // raw.rhythm.blocks_per_span
    return np.asarray(spans - spans[0])


def _level_periods(rhythm: Rhythm) -> int:
    return max(rhythm.per_year, _LEVEL_SPANS * rhythm.blocks_per_span * rhythm.per_block)


def _quantile(values: Floats, weights: Floats, level: float) -> float:
    order = np.argsort(values)
    return float(values[order][np.searchsorted(np.cumsum(weights[order]), level * weights.sum())])
