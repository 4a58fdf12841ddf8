"""The columns that come from covariates."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from robustcast.core.arrays import Floats
from robustcast.forecasting.filters import carried, decayed_mean, filled
from robustcast.forecasting.panel import Covariate
from robustcast.forecasting.seasons import Seasons
from robustcast.forecasting.terms import Asks, Group, Term
from robustcast.forecasting.knobs import K

MOST_LABELS = 12
FEW_COVARIATES = 12
"""Beyond this many of a kind, each gets only its plainest columns."""


@dataclass(frozen=True)
class Encoding:
    """How one covariate is read, frozen from a window of history. Bounds and knots are standard."""

    centre: float = 0.0
    spread: float = 1.0
    low: float = 0.0
    high: float = 0.0
    knots: tuple[float, ...] = ()
    labels: tuple[str, ...] | None = None
    """A category's commonest labels. Any other reads as an average of them, not as one of them."""
    shares: tuple[float, ...] = ()
    wanders: bool = False
    """It has no level to return to, so only its changes say anything."""

    @classmethod
    def freeze(cls, covariate: Covariate) -> "Encoding":
        values = covariate.values
        seen = values[np.isfinite(values)]
        if covariate.labels is not None:
            counts = np.bincount(seen.astype(np.int64), minlength=len(covariate.labels))
            common = [i for i in np.argsort(-counts, kind="stable")[:MOST_LABELS] if counts[i] > 2]
            shares = tuple(counts[common] / max(len(seen), 1))
            return cls(labels=tuple(covariate.labels[i] for i in common), shares=shares)
        if not len(seen):
            return cls()
        low, high = np.quantile(seen, [0.005, 0.995])
        if low == high:
            low, high = seen.min(), seen.max()
        seen = np.clip(seen, low, high)
        centre = seen.mean()
        if low == high:
            return cls(centre=float(low))
        # A rare flag keeps its natural size, or its few rows would escape the penalty.
        spread = max(seen.std(), (high - low) / 8)
        inner = seen[(seen > low) & (seen < high)]
        knots = np.unique(np.quantile(inner, K.knots)) if len(inner) else np.zeros(0)
        changes = np.abs(np.diff(values, axis=0))
        changes = changes[np.isfinite(changes)]
        wanders = bool(len(changes) and changes.mean() < K.wander * spread)
        bounds = (float((bound - centre) / spread) for bound in (low, high))
        return cls(centre, spread, *bounds, tuple((knots - centre) / spread), wanders=wanders)

    def standard(self, covariate: Covariate) -> list[Floats]:
        """A number as one array, or a category as one indicator for each label."""
        values = covariate.values
        if (self.labels is None) != (covariate.labels is None):
            values = np.full(values.shape, np.nan)
        if self.labels is None:
            # An ordinary shift or trend extrapolates; a wild value does not.
            room = self.high - self.low
            return [np.clip((values - self.centre) / self.spread, self.low - room, self.high + room)]
        present = covariate.labels or ()
        hits = [values == (present.index(label) if label in present else -1) for label in self.labels]
        familiar = np.any(hits, axis=0)
        pairs = zip(hits, self.shares, strict=True)
        return [np.where(familiar, 2 * (hit - share), np.nan) for hit, share in pairs]


class Known:
    """A covariate whose value is given for the period being forecast."""

    def __init__(
        self, variable: int, covariate: Covariate, encoding: Encoding, seasons: Seasons, rich: bool
    ) -> None:
        self.variable, self.seasons, self.rich = variable, seasons, rich
        self.numeric = encoding.labels is None
        block = seasons.rhythm.per_block
        self.lines, self.departures, self.curves, self.recent = [], [], [], []
        for line in encoding.standard(covariate):
            line = carried(line, block // 4)
            departure = self._departure(line)
            self.lines.append(line)
            self.departures.append(departure)
            self.recent.append(decayed_mean(departure, max(2, block)))
        if self.numeric and rich:
            inside = np.clip(self.lines[0], encoding.low, encoding.high)
            hinges = [np.maximum(np.sign(k or 1) * (inside - k), 0) for k in encoding.knots]
            self.curves = [(hinge, self._departure(hinge)) for hinge in hinges]
        self.echoes = []
        if rich:
            lengths = (block / 12, block / 3) if seasons.rhythm.intraday else (1,)
            lengths = lengths if self.numeric else lengths[-1:]
            sources = self.departures + [c[1] for c in self.curves[:K.echo]]
            self.echoes = [decayed_mean(part, h) for part in sources for h in lengths]
        self.continuous = bool(encoding.knots)

    def _departure(self, values: Floats) -> Floats:
        return values - self.seasons.usual(values, self.seasons.each)

    def terms(self, asks: Asks, size: Floats) -> Iterator[Term]:
        """`size` says how large the usual value is here, since many effects are proportional."""
        targets, latest, variable = asks.targets, asks.latest, self.variable
        main = Group.LINEAR if self.numeric else Group.CURVED
        for line, departures, recent in zip(self.lines, self.departures, self.recent, strict=True):
            departure = departures[targets]
            yield Term(departure, main, variable, quick=True)
            if self.numeric:
                yield Term(line[targets], main, variable, quick=True)
            if not self.rich:
                continue
            yield Term(departure * size, Group.CURVED, variable)
            # What the covariate did to the last values will not last as their other causes do.
            yield Term(departures[latest] * asks.fades[min(1, len(asks.fades) - 1)], main, variable)
            if self.numeric:
                yield Term(line[targets] - line[latest], main, variable)
                yield Term(recent[latest], main, variable)
                if len(asks.fades) > 2:
                    yield Term(departures[latest] * asks.fades[-1], main, variable)
        for hinge, departures in self.curves:
            if K.rawhinge:
                yield Term(hinge[targets], Group.CURVED, variable)
            yield Term(departures[targets], Group.CURVED, variable)
            yield Term(departures[targets] * size, Group.CURVED, variable)
        for echo in self.echoes:
            yield Term(echo[targets], Group.CURVED, variable)


class Past:
    """A covariate that is only known up to the origin."""

    def __init__(
        self, variable: int, covariate: Covariate, encoding: Encoding, seasons: Seasons, rich: bool
    ) -> None:
        self.variable, self.rich = variable, rich
        block = seasons.rhythm.per_block
        self.lines = [carried(line, 3 * block) for line in encoding.standard(covariate)]
        self.signals = []
        for line in self.lines:
            if encoding.wanders:
                change = np.diff(line, axis=0, prepend=np.nan)
                with np.errstate(invalid="ignore", divide="ignore"):
                    change = np.clip(change / decayed_mean(np.abs(change), 24 * block), -4, 4)
                self.signals += [line] * rich
                line = change
            else:
                line = np.clip(line, encoding.low, encoding.high) if not rich else line
            self.signals += [line, decayed_mean(line, max(K.pasthl, block / 4))]
            if rich:
                self.signals.append(line[np.maximum(np.arange(len(line)) - 1, 0)])

    def terms(self, asks: Asks, size: Floats) -> Iterator[Term]:
        for position, signal in enumerate(self.signals):
            known = signal[asks.latest]
            for fade in asks.fades if self.rich else asks.fades[:1]:
                yield Term(known * fade, Group.PAST, self.variable, quick=self.rich and not position)
