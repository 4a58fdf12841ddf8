"""The columns that come from covariates."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Flags, Floats
from robustcast.forecasting.data.filters import carried, decayed_mean, last_set, trailing_mean
from robustcast.forecasting.data.panel import Covariate
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.features.seasons import Seasons
from robustcast.forecasting.features.terms import Group, Term

_MOST_LABELS = 12
_NEWCOMER_BLOCKS = 64
_NEWCOMER_LIMIT = 8.0
# About what a rare flag measures once it is frozen.
_FLAG_SIZE = 4.0
FEW_COVARIATES = 12
"""Beyond this many of a kind, each gets only its plainest columns."""


@dataclass(frozen=True)
class Encoding:
    """How one covariate is read, frozen from a window of history. Bounds and knots are standard."""

    centre: float | None = None
    """None if it has had no value."""
    spread: float = 0.0
    """Zero if it has not varied."""
    low: float = 0.0
    high: float = 0.0
    knots: tuple[float, ...] = ()
    wanders: bool = False
    """It has no level to return to, so its changes say more than its values."""
    labels: tuple[str, ...] | None = None
    """A category's commonest labels. Any other reads as unknown, never as one of them."""
    shares: tuple[float, ...] = ()

    @classmethod
    def freeze(cls, covariate: Covariate) -> "Encoding":
        seen = covariate.values[np.isfinite(covariate.values)]
        if covariate.labels is not None:
            counts = np.bincount(seen.astype(np.int64), minlength=len(covariate.labels))
            common = [i for i in np.argsort(-counts, kind="stable")[:_MOST_LABELS] if counts[i] > 2]
            shares = tuple(counts[common] / max(len(seen), 1))
            return cls(labels=tuple(covariate.labels[i] for i in common), shares=shares)
        if not len(seen):
            return cls()
        low, high = np.quantile(seen, [0.005, 0.995])
        if low == high:
            low, high = seen.min(), seen.max()
        if low == high:
            return cls(centre=low)
        seen = np.clip(seen, low, high)
        # A rare flag keeps its natural size, or its few rows would escape the penalty.
        centre, spread = seen.mean(), max(seen.std(), (high - low) / 8)
        inner = seen[(seen > low) & (seen < high)]
        knots = np.unique(np.quantile(inner, [0.2, 0.5, 0.8])) if len(inner) else inner
        changes = np.abs(np.diff(covariate.values, axis=0))
        changes = changes[np.isfinite(changes)]
        wanders = bool(len(changes) and changes.mean() < 0.15 * spread)
        low, high, *knots = (np.array([low, high, *knots]) - centre) / spread
        return cls(centre, spread, low, high, tuple(knots), wanders)

    def standard(self, covariate: Covariate, per_block: int) -> list[Floats]:
        """A number as one array, or a category as one indicator for each label."""
        values = covariate.values
        if (self.labels is None) != (covariate.labels is None):
            values = np.full(values.shape, np.nan)
        if self.labels is None:
            if self.centre is None or not self.spread:
                return [_newcomer(values, self.centre, _NEWCOMER_BLOCKS * per_block)]
            # An ordinary shift or trend extrapolates; a wild value does not.
            room = self.high - self.low
            return [
                np.clip((values - self.centre) / self.spread, self.low - room, self.high + room)
            ]
        codes = {label: code for code, label in enumerate(covariate.labels or ())}
        hits = [values == codes.get(label, -1) for label in self.labels]
        if len(hits) == 1:
            # It has had one label, so any other is a flag going up.
            return [np.where(np.isnan(values), np.nan, _FLAG_SIZE * ~hits[0])]
        familiar = np.any(hits, axis=0)
        pairs = zip(hits, self.shares, strict=True)
        return [np.where(familiar, 2 * (hit - share), np.nan) for hit, share in pairs]


def _newcomer(values: Floats, centre: float | None, length: int) -> Floats:
    """A number that had nothing to freeze, scaled by its own recent departures.

    The next feature version may be more than a year away, and a first promotion cannot wait for it.
    """
    middle = trailing_mean(values, length) if centre is None else centre
    gaps = np.where(np.abs(values - middle) > 1e-9 * np.abs(values), values - middle, 0 * values)
    size = trailing_mean(np.where(gaps == 0, np.nan, np.abs(gaps)), length // 2)
    unit = 1 if centre is None else _FLAG_SIZE
    return np.clip(np.where(gaps == 0, 0, unit * gaps / size), -_NEWCOMER_LIMIT, _NEWCOMER_LIMIT)


class Known:
    """A covariate whose value is given for the period being forecast.

    The target's own past already carries the covariate's usual effect, so most columns are
    departures from its usual value.
    """

    def __init__(
        self,
        variable: int,
        covariate: Covariate,
        encoding: Encoding,
        seasons: Seasons,
        rich: bool,
        surged: Flags,
    ) -> None:
        """The target's past lacks the `surged` cells, so the covariate's past leaves them out."""

        def past(part: Floats) -> Floats:
            return np.where(surged, np.nan, part) if surged.any() else part

        self.variable, self.rich, self.numeric = variable, rich, encoding.labels is None
        block, intraday = seasons.rhythm.per_block, seasons.rhythm.intraday
        self.lines = [carried(line, block // 4) for line in encoding.standard(covariate, block)]
        # Hinges stop at the range seen, so only the straight line extrapolates.
        hinges = [
            np.maximum(
                np.copysign(1, knot) * (np.clip(line, encoding.low, encoding.high) - knot), 0
            )
            for line in self.lines
            for knot in (encoding.knots if rich else ())
        ]
        self.departures, self.curves = (
            [part - seasons.usual(past(part), seasons.each) for part in parts]
            for parts in (self.lines, hinges)
        )
        self.recent = [decayed_mean(past(part), max(2, block)) for part in self.departures]
        self.last = last_set(~surged) if surged.any() else None
        lives = [block / 3, block / 12][: 1 + self.numeric] if intraday else [1.0]
        echoes = [(part, life) for part in self.departures for life in lives * rich]
        echoes += [(curve, block / 4 if intraday else 3.0) for curve in self.curves]
        self.echoes = [(decayed_mean(part, life), life) for part, life in echoes]
        """Effects that build up and linger, each with its half-life."""

    def terms(self, queries: Queries, size: Floats) -> Iterator[Term]:
        """Many effects are proportional, so the curved columns also come times `size`."""
        targets, latest, variable = queries.targets, queries.latest, self.variable
        main = Group.LINEAR if self.numeric else Group.CURVED
        last = latest if self.last is None else (self.last[latest], np.arange(self.last.shape[1]))
        for line, departures, recent in zip(self.lines, self.departures, self.recent, strict=True):
            departure = departures[targets]
            yield Term(departure, main, variable, quick=True)
            if self.numeric:
                yield Term(line[targets], main, variable, quick=self.rich)
            if not self.rich:
                continue
            yield Term(departure * size, Group.CURVED, variable)
            # What the covariate did to the last values will not last as their other causes do.
            for fade in queries.fades[1 : 2 + self.numeric] or queries.fades:
                yield Term(departures[last] * fade, main, variable)
            if self.numeric:
                change = line[targets] - line[last]
                yield Term(change, main, variable)
                yield Term(change * size, Group.CURVED, variable)
                yield Term(recent[latest], main, variable)
        curved = [curve[targets] for curve in self.curves]
        # What had built up by the origin is already in the target's last values.
        curved += [
            echo[targets] - echo[latest] * 0.5 ** (queries.steps[:, None] / life)
            for echo, life in self.echoes
        ]
        for values in curved:
            yield Term(values, Group.CURVED, variable)
            yield Term(values * size, Group.CURVED, variable)


class Past:
    """A covariate that is only known up to the origin."""

    def __init__(
        self, variable: int, covariate: Covariate, encoding: Encoding, seasons: Seasons, rich: bool
    ) -> None:
        self.variable, self.rich = variable, rich
        block = seasons.rhythm.per_block
        self.signals: list[Floats] = []
        for standard in encoding.standard(covariate, block):
            line = carried(standard, 3 * block)
            if encoding.wanders:
                self.signals += [line] * rich
                change = np.diff(line, axis=0, prepend=np.nan)
                with np.errstate(invalid="ignore", divide="ignore"):
                    line = np.clip(change / decayed_mean(np.abs(change), 24 * block), -4, 4)
            elif not rich and encoding.labels is None:
                # Among many inputs, one is always wild.
                line = np.clip(line, encoding.low, encoding.high)
            self.signals += [line, decayed_mean(line, max(1.5, block / 4))]
            if rich:
                self.signals.append(line[seasons.each.latest])

    def terms(self, queries: Queries, size: Floats) -> Iterator[Term]:
        for position, signal in enumerate(self.signals):
            known, quick = signal[queries.latest], self.rich and not position
            for fade in queries.fades if self.rich else queries.fades[:1]:
                yield Term(known * fade, Group.PAST, self.variable, quick)
