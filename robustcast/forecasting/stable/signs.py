"""Effects that keep their direction: one that the user gives, or that the other series agree on."""

from dataclasses import replace

import numpy as np

from robustcast._utils.arrays import Flags, Floats
from robustcast.forecasting.stable.pooling import Posterior
from robustcast.forecasting.stable.terms import Design, Role
from robustcast.forecasting.tuning import STABLE


def signed(
    posterior: Posterior,
    design: Design,
    doubted: Flags,
    covariances: Floats,
    signs: list[str | None],
) -> Posterior:
    """A coefficient that must keep a sign becomes the mean of its posterior on that side.

    `covariances` is (series, column, column), for the `doubted` columns, and `signs` holds "+",
    "-" or None for each covariate.
    """
    coefs, common = posterior.coefs.copy(), posterior.common.copy()
    errors = np.sqrt(np.einsum("sii->si", covariances).clip(1e-300))
    common_errors = np.sqrt(posterior.common_covariance.diagonal())
    for place, column in enumerate(np.flatnonzero(doubted)):
        if (variable := design.variables[column]) < 0:
            continue
        own, error = coefs[:, column], errors[:, place]
        if signs[variable]:
            side, bound = (1 if signs[variable] == "+" else -1), np.ones(len(own), bool)
            common[column] = side * max(side * common[column], 0)
        elif design.roles[column] == Role.MAIN and len(own) > 1:
            side = np.sign(common[column])
            agreed = abs(common[column]) > STABLE.sign_bar * common_errors[column]
            bound = agreed & (side * own > -STABLE.sign_bar * error)
        else:
            continue
        # Close to the mean of a normal variable that is known to be positive, in standard errors.
        scores = side * own / error
        kept = np.maximum(
            (scores + np.sqrt(scores**2 + 2.5 * np.exp(-(scores.clip(0) ** 2) / 3))) / 2, 0
        )
        if design.roles[column] != Role.MAIN:
            kept = np.maximum(scores, 0)
        coefs[:, column] = np.where(bound, side * kept * error, own)
    return replace(posterior, coefs=coefs, common=common)
