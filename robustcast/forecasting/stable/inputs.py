"""The stable model's columns that come from covariates: curves, delays and campaigns."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.forecasting.data.calendar.days import Calendar
from robustcast.forecasting.data.filters import carried, decayed_mean, filled, lagged, last_set
from robustcast.forecasting.data.panel import Covariate, RawPanel
from robustcast.forecasting.stable.terms import Role, Term
from robustcast.forecasting.tuning import INPUTS


class Lines(NamedTuple):
    """A covariate as it is read. Arrays are (period, series)."""

    values: list[Floats]
    """A number in standard units, or an indicator for each label; completed where missing."""
    unknown: Floats
    """The share of its variance that is still open: 0 where it has a value."""
    beyond: Floats
    """How far it lies outside its range in the fit, in standard units."""

    def of(self, series: Integers) -> "Lines":
        values = [line[:, series] for line in self.values]
        return Lines(values, self.unknown[:, series], self.beyond[:, series])


@dataclass(frozen=True)
class Encoding:
    """How one covariate is read, frozen with a fit. Bounds and knots are in standard units."""

    centre: float = np.nan
    """NaN if it has had no value."""
    spread: float = 0.0
    """Zero if it has not varied."""
    logarithmic: bool = False
    """Each series has a level of its own, as with prices, so only relative changes compare."""
    low: float = 0.0
    high: float = 0.0
    knots: tuple[float, ...] = ()
    labels: tuple[str, ...] | None = None
    """A category's commonest labels. Any other reads as unknown, never as one of them."""
    is_flag: bool = False
    marks_days: bool = False
    """It has only ever singled out whole days, or the first period of each."""
    marks_starts: bool = False
    """It has marked only the first period of those days."""
    usual: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    """(season's column, line): what the calendar says of each line."""
    memory: float = 0.0
    """The share of a departure from that which is left one period later."""
    lags: tuple[int, ...] = ()
    """The delays, in periods, at which it was found to act."""
    strong: bool = False
    """It explains so much that its curve may differ by the time of day."""

    @classmethod
    def freeze(cls, covariate: Covariate, raw: RawPanel, seasons: Floats) -> "Encoding":
        """`seasons` is (period, column): the stable model's seasons."""
        values, calendar = covariate.values, raw.calendar
        if not np.isfinite(values).any():
            return cls(labels=None if covariate.labels is None else ())
        if covariate.labels is None:
            encoding = _of_numbers(values)
        else:
            if np.isfinite(values).sum() < raw.has_row.sum() / 2:
                values = np.where(raw.has_row, filled(values, -1), np.nan)
            encoding = _of_labels(values, covariate.labels)
        if calendar.rhythm.intraday and (encoding.is_flag or covariate.labels is not None):
            encoding = replace(encoding, **_day_marks(values, calendar))
        lines = encoding._standard(covariate, calendar)
        return replace(encoding, **_usual(lines, seasons)) if lines else encoding

    def read(self, covariate: Covariate, calendar: Calendar, seasons: Floats) -> Lines:
        """A missing value is forecast from the calendar and from the last values."""
        lines, nothing = self._standard(covariate, calendar), np.zeros(covariate.values.shape)
        if not lines:
            # It has not varied, so any other value has an effect that nothing is known of.
            changed = np.isfinite(covariate.values)
            if covariate.labels is None:
                changed &= ~np.isclose(covariate.values, self.centre, rtol=1e-9, atol=0)
            return Lines([], nothing, 1.0 * changed)
        beyond, present = nothing, np.isfinite(lines[0])
        if self.labels is None:
            beyond = filled(np.maximum(np.maximum(lines[0] - self.high, self.low - lines[0]), 0), 0)
            # An ordinary shift or trend extrapolates; a wild value does not.
            room = self.high - self.low
            lines = [np.clip(lines[0], self.low - room, self.high + room)]
        # Position 0 is always empty.
        lines = [np.vstack([line[1:2], line[1:]]) for line in lines]
        if present[1:].all():
            return Lines(lines, nothing, beyond)
        last = last_set(present)
        fade = self.memory ** (np.arange(len(last))[:, None] - last) * (last > 0)
        completed = []
        for line, usual in zip(lines, (seasons @ self.usual).T[..., None], strict=True):
            level = decayed_mean(line - usual, INPUTS.level_blocks * calendar.rhythm.per_block)
            level = filled(np.take_along_axis(level, last, 0), 0)
            latest = filled(np.take_along_axis(line - usual, last, 0), 0)
            completed.append(filled(line, usual + level + fade * (latest - level)))
        return Lines(completed, (1 - fade**2) * ~np.isfinite(lines[0]), beyond)

    def terms(
        self, variable: int, lines: Lines, calendar: Calendar, *, known: bool, shaped: bool
    ) -> Iterator[Term]:
        """Unless it is `shaped`, a known covariate has only its straight line and its delays."""
        for line in lines.values:
            if known:
                yield Term(line, Role.MAIN, f"{variable}", variable)
            for lag in self.lags:
                name = f"{variable} lag {lag}"
                yield Term(lagged(line, lag, 0), Role.DETAIL, name, variable, lag * (not known))
        if known and shaped and lines.values:
            for name, values in self._details(lines.values, calendar):
                yield Term(values, Role.DETAIL, f"{variable} {name}", variable)

    def _details(self, lines: list[Floats], calendar: Calendar) -> Iterator[tuple[str, Floats]]:
        rhythm, line = calendar.rhythm, lines[0]
        lives = np.multiply(INPUTS.within_day, rhythm.per_block) if rhythm.intraday else INPUTS.slow
        daily = [wave[:, None] for wave in calendar.daily_waves(range(1, 3))]
        if self.marks_days:
            for wave in calendar.daily_waves(range(1, 7)):
                yield "by day", line * wave[:, None]
        # A shutdown flattens the week, and so takes less from a weekend.
        if self.marks_days or (self.is_flag and rhythm.has_weekdays and not rhythm.intraday):
            yield "at weekends", line * calendar.weekend[:, None]
        if self.labels is not None and len(lines) > 2:
            return
        echoes = [decayed_mean(line, life) for life in lives]
        if self.is_flag or self.labels is not None:
            # What a campaign does in its first periods, and in those after its end.
            for life, echo in zip(lives, echoes, strict=True):
                yield f"start {life}", np.maximum(line - echo, 0)
                yield f"end {life}", np.maximum(echo - line, 0)
            return
        for life, echo in zip(lives, echoes, strict=True):
            yield f"echo {life}", echo - line
        curved = [line, *echoes[: 2 * self.strong]]
        for position, each in enumerate(curved):
            for hinge in self._hinges(each):
                yield f"curve {position}", hinge
        if self.strong:
            for each in (line, *self._hinges(line)):
                yield from (("by day", each * wave) for wave in daily)
                if rhythm.has_weekdays:
                    yield "at weekends", each * (calendar.weekend[:, None] - 2 / 7)

    def _hinges(self, line: Floats) -> list[Floats]:
        """Each rises away from the middle, so the straight line alone describes usual values."""
        return [np.maximum(np.copysign(1, knot) * (line - knot), 0) for knot in self.knots]

    def _standard(self, covariate: Covariate, calendar: Calendar) -> list[Floats]:
        values = covariate.values
        if (self.labels is None) != (covariate.labels is None):
            values = np.full(values.shape, np.nan)
        if self.labels is not None:
            codes = {label: code for code, label in enumerate(covariate.labels or ())}
            values = filled(values, -1) if "" in self.labels else values
            hits = [values == (codes.get(label, -2) if label else -1) for label in self.labels]
            if self.marks_days:
                rest = np.isfinite(values) & ~hits[0]
                rest = _whole_days(rest, calendar) if self.marks_starts else rest
                return [np.where(np.isfinite(values), 1.0 * rest, np.nan)]
            familiar = np.any(hits, axis=0)
            return [np.where(familiar, 1.0 * hit, np.nan) for hit in hits * (len(hits) > 1)]
        if not self.spread:
            return []
        if self.logarithmic:
            values = np.log(np.maximum(values, 1e-300))
        line = (carried(values, calendar.rhythm.per_block // 8) - self.centre) / self.spread
        if self.marks_starts:
            line = np.where(_whole_days(line > 0.5, calendar), 1, line)
        return [line]


def _of_numbers(values: Floats) -> Encoding:
    present = np.isfinite(values)
    seen = values[present]
    least, most = seen.min(), seen.max()
    if least == most:
        return Encoding(centre=least)
    if ((seen == least) | (seen == most)).all():
        return Encoding(least, most - least, high=1, is_flag=True)
    means = np.nansum(values, axis=0) / np.maximum(present.sum(axis=0), 1)
    logarithmic = bool(least > 0 and (values - means)[present].var() < seen.var() / 2)
    seen = np.log(seen) if logarithmic else seen
    low, high = np.quantile(seen, [0.002, 0.998])
    low, high = (seen.min(), seen.max()) if low == high else (low, high)
    seen = np.clip(seen, low, high)
    # A rare peak keeps its natural size, or its few rows would escape the prior.
    centre, spread = seen.mean(), max(seen.std(), (high - low) / 8)
    inner = seen[(seen > low) & (seen < high)]
    bends = np.quantile(inner, INPUTS.knots) if len(inner) and not logarithmic else inner[:0]
    low, high, *knots = (np.array([low, high, *np.unique(bends)]) - centre) / spread
    return Encoding(centre, spread, logarithmic, low, high, tuple(knots))


def _of_labels(values: Floats, labels: tuple[str, ...]) -> Encoding:
    """The code -1 stands for an empty cell, in a column that names only the special periods."""
    codes, firsts, counts = np.unique(values, return_index=True, return_counts=True)
    order = np.lexsort((firsts, -counts))
    order = order[np.isfinite(codes[order])][: INPUTS.most_labels]
    return Encoding(labels=tuple((*labels, "")[int(code)] for code in codes[order]))


def _day_marks(values: Floats, calendar: Calendar) -> dict[str, Any]:
    """Whether a few days differ from the commonest value, each from its first period on."""
    present = np.isfinite(values)
    levels, counts = np.unique(values[present], return_counts=True)
    unusual = present & (values != levels[counts.argmax()])
    same_day = np.append(False, np.diff(calendar.block) == 0)[:, None]
    begins_late = unusual & lagged(present & ~unusual, 1, False) & same_day
    is_rare = unusual.sum() < INPUTS.rare * present.sum()
    is_highest = len(levels) > 2 or counts.argmax() == 0
    marks = bool(is_rare and is_highest and not begins_late.any())
    return {"marks_days": marks, "marks_starts": marks and not (unusual & same_day).any()}


def _whole_days(flags: Flags, calendar: Calendar) -> Flags:
    """Each flag holds for the rest of its day."""
    latest = last_set(flags)
    return np.asarray((latest > 0) & (calendar.block[latest] == calendar.block[:, None]))


def _usual(lines: list[Floats], seasons: Floats) -> dict[str, Any]:
    """A ridge regression of each line on the seasons, for all series together."""
    stacked = np.array(lines)
    present = np.isfinite(stacked[0])
    levels = np.nansum(stacked, axis=1, keepdims=True) / np.maximum(present.sum(axis=0), 1)
    departures, counts = filled(stacked - levels, 0), present.sum(axis=1)
    weighted = seasons * np.sqrt(counts)[:, None]
    gram = weighted.T @ weighted + np.eye(seasons.shape[1]) * counts.max() * 3
    usual = np.linalg.solve(gram, seasons.T @ departures.sum(axis=2).T)
    rest = (departures[0] - (seasons @ usual)[:, :1]) * present
    pairs = present[1:] & present[:-1]
    memory = (rest[1:] * rest[:-1]).sum() / ((rest[1:] ** 2 * pairs).sum() + 1e-300)
    return {"usual": usual, "memory": float(np.clip(memory, 0, 1))}
