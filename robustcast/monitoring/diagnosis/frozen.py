"""A reference model that is frozen before an onset, and so chases nothing."""

from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast.core.sequential.reference import (
    INPUTS,
    TARGET,
    Reference,
    RegressionRows,
    frozen_errors,
)
from robustcast.core.sequential.running import mean
from robustcast.core.sequential.whitening import whitened
from robustcast.monitoring import tuning


@dataclass(frozen=True)
class Frozen:
    """Its view of some looks. Arrays are (series, look, ...), divided by the looks' spreads."""

    rows: RegressionRows
    stop: int
    """The position of the first look that it has not learnt."""
    errors: Floats
    deviations: Floats
    """The target and then each fitted input, less its profile."""
    signatures: Floats
    """The level, the pattern, and each centred input."""
    correlations: Floats
    """(series,)"""
    slopes: Floats
    """(series, fitted input)"""

    @classmethod
    def fit(cls, rows: RegressionRows, stop: int, per_block: int) -> "Frozen":
        reference = Reference.begin().sized_for(rows)
        rule = tuning.DAILY._replace(ridge=tuning.DIAGNOSIS.ridge, memory=1e6).as_floats()
        fitted = reference.grams.shape[1]
        found, correlations, slopes = frozen_errors(reference, rows, stop, rule, per_block)
        deviations, signatures = found[..., [TARGET, *range(INPUTS, fitted)]], found[..., fitted:-1]
        return cls(rows, stop, found[..., -1], deviations, signatures, correlations, slopes)

    @property
    def settled(self) -> slice:
        """The looks that it has learnt, without the first, when it knew little."""
        return slice(self.stop // 3, self.stop)

    def whitened(self, columns: Floats, first: int = 0) -> Floats:
        """(series, look, column) values from position `first` on, less their autocorrelation."""
        return whitened(columns, self.rows.times[first:], self.correlations)

    def slope(self, variable: int, onset: int) -> tuple[float, float]:
        """An input's slope before the `onset` and its change, in the user's units."""
        errors, before = self.errors, np.nan
        if self.slopes.size:
            # Without the forecast, which may have learnt part of the change.
            fitted = np.einsum("sli,si->sl", self.deviations[..., 1:], self.slopes)
            errors, before = self.deviations[..., 0] - fitted, np.median(self.slopes[:, variable])
        columns = np.dstack([errors, self.signatures[..., [2 + variable, 0]]])[:, onset:]
        white = self.whitened(columns, onset).reshape(-1, 3)
        return float(before), float(np.linalg.lstsq(white[:, 1:], white[:, 0])[0][0])

    def profile(self, onset: int) -> Floats:
        """(2, place in the shortest cycle): the earlier pattern, and the mean error since."""
        both = (np.stack([self.signatures[..., 1], self.errors]) * self.rows.spreads.T)[..., onset:]
        places = self.rows.places[onset:, 1] == np.arange(self.rows.lengths[1])[:, None]
        return np.stack([mean(both[..., place], axis=(1, 2)) for place in places], axis=1)
