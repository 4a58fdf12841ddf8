"""How well the stable model knows the effects of covariates, events and holidays."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.forecasting.stable.pooling import Posterior
from robustcast.forecasting.stable.terms import Design, Role
from robustcast.forecasting.tuning import STABLE


def doubted_columns(design: Design) -> Flags:
    return np.asarray((design.variables >= 0) | (design.roles == Role.MAIN))


@dataclass(frozen=True)
class Doubt:
    """For the doubted columns. The last entry is for any series that the fit has not seen."""

    errors: Floats
    """(series, column): standard errors."""
    correlations: NDArray[np.float32]
    """(series, column, column). A large cohort keeps only their mean."""

    @classmethod
    def of(cls, posterior: Posterior, doubted: Flags, covariances: Floats) -> "Doubt":
        other = covariances[0]
        if len(covariances) > 1:
            # A new series is as unlike the others as they are unlike each other.
            other = posterior.common_covariance + np.diag(posterior.priors.typical)
            other = other[np.ix_(doubted, doubted)]
        covariances = np.concatenate([covariances, other[None]])
        errors = np.sqrt(np.einsum("sii->si", covariances).clip(1e-300))
        correlations = covariances / errors[:, :, None] / errors[:, None]
        if correlations.size > STABLE.most_correlations:
            correlations = correlations[:-1].mean(axis=0, keepdims=True)
        return cls(errors, correlations.astype(np.float32))

    def variances(self, moves: Floats, entries: Integers) -> Floats:
        """(row, series): of the effect of (series, row, column) moves in the columns."""
        scaled = moves * self.errors[entries][:, None]
        correlations = self.correlations[entries if len(self.correlations) > 1 else [0]]
        return np.asarray(((scaled @ correlations) * scaled).sum(axis=2).T.clip(0))
