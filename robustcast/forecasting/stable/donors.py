"""The level of a series that has no values, from the levels of the others."""

from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.forecasting.data.filters import filled
from robustcast.forecasting.data.panel import Covariate, RawPanel


@dataclass(frozen=True)
class Attribute:
    """How one attribute is read: by its labels, or as a number in standard units."""

    labels: tuple[str, ...] | None
    centre: float = 0.0
    spread: float = 1.0

    @classmethod
    def freeze(cls, attribute: Covariate) -> "Attribute":
        seen = attribute.values[np.isfinite(attribute.values)]
        if attribute.labels is not None or not len(seen):
            return cls(tuple(attribute.labels or ()))
        return cls(None, seen.mean(), seen.std() or 1.0)

    def codes(self, attribute: Covariate) -> Integers:
        """(series,): positions among the frozen labels, or -1."""
        places = {label: place for place, label in enumerate(self.labels or ())}
        codes = np.array([*(places.get(label, -1) for label in attribute.labels or ()), -1])
        given = attribute.values if attribute.labels else attribute.values * np.nan
        return np.asarray(codes[filled(given, -1).astype(int)])

    def columns(self, attribute: Covariate) -> Floats:
        """(series, column)"""
        if self.labels is None:
            numbers = attribute.values if attribute.labels is None else attribute.values * np.nan
            return filled((numbers - self.centre) / self.spread, 0).clip(-4, 4)[:, None]
        return np.asarray(self.codes(attribute)[:, None] == np.arange(len(self.labels)), float)


def attribute_columns(attributes: tuple[Attribute, ...], raw: RawPanel) -> Floats:
    """(series, column)"""
    columns = [each.columns(values) for each, values in zip(attributes, raw.static, strict=True)]
    return np.hstack([np.zeros((len(raw.series), 0)), *columns])


@dataclass(frozen=True)
class Donors:
    """A ridge regression of the series' levels on their attributes and their usual effects.

    Levels are logarithms, unless the series can be negative.
    """

    coefs: Floats
    """For the attributes' columns, then the usual effect, and then a constant."""
    variance: float
    """Of a level around it."""
    rows_to_know: float
    """The rows that show a series' usual effect as well as the donors' spread does."""

    @classmethod
    def fit(
        cls, columns: Floats, levels: Floats, usual: Floats, within: float, known: Flags
    ) -> "Donors":
        """`columns` is (series, column), and `within` the variance of effects in one series."""
        if not known.any():
            return cls(np.append(np.zeros(columns.shape[1] + 1), np.nan), 1.0, 1.0)
        levels, usual = levels[known], usual[known]
        # Usual effects that hardly differ cannot explain levels that do.
        unit = max(usual.std(), levels.std() / 2, 1e-9)
        inputs = np.column_stack([columns[known], usual / unit])
        # Without evidence, an effect acts between series as it does within them.
        target, means = levels - usual - np.mean(levels - usual), inputs.mean(axis=0)
        left, sizes, right = np.linalg.svd(inputs - means, full_matrices=False)
        scores, best = left.T @ target, (np.inf, np.zeros(len(means)))
        for ridge in (1e9, 10, 1, 0.1):
            kept = sizes**2 / (sizes**2 + ridge)
            leverage = left**2 @ kept + 1 / len(target)
            error = np.mean(((target - left @ (kept * scores)) / (1.0001 - leverage)) ** 2)
            if error < best[0]:
                best = error, right.T @ (scores * sizes / (sizes**2 + ridge))
        variance, coefs = best
        constant = np.mean(levels - usual) - means @ coefs
        coefs[-1] /= unit
        # A few donors cannot show how unlike them a new series may be.
        variance = variance * (1 + 2 / len(target)) if len(target) > 1 else 0.25
        return cls(np.append(coefs, constant), float(variance), within / (usual.var() + 1e-12))

    def levels(self, columns: Floats, effects: Floats, has_row: Flags) -> Floats:
        """(period, series): each series' level, given its effects in its rows up to each period."""
        sums = np.cumsum(effects * has_row, axis=0)
        usual = sums / (np.cumsum(has_row, axis=0) + self.rows_to_know + 1e-9)
        return np.asarray(columns @ self.coefs[:-2] + self.coefs[-2] * usual + self.coefs[-1])
