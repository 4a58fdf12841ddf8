"""Invariant causal prediction on arrays and data frames."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from robustcast._utils.errors import InputError
from robustcast._utils.partitions import is_dask_frame
from robustcast.core.icp.from_rows import icp_from_rows
from robustcast.core.icp.hidden import HiddenResult, causal_dantzig
from robustcast.core.icp.result import ICPResult
from robustcast.core.icp.rows import Rows
from robustcast.core.icp.settings import ICPSettings
from robustcast.estimators.inputs.causes import Cuts, arrange_terms, read_design, read_environments

Groups = Mapping[Hashable, Iterable[Hashable]]


def icp(
    X: Any,
    y: Any,
    env: Any,
    alpha: float = 0.05,
    test: str = "auto",
    *,
    always: Iterable[Hashable] = (),
    groups: Groups | None = None,
    cuts: Cuts | None = None,
    gof: float | None = None,
    block_length: int | None = None,
    search: bool = False,
    budget: int | None = None,
    screen: str | None = None,
    keep: int = ICPSettings.keep,
) -> ICPResult:
    """Find direct causes of `y`: the variables shared by every set on which it is invariant.

    If `y` is linear in its causes, they are all in `X`, and the environments do not act on `y`
    itself, the chance of naming any variable that is not a cause is at most `alpha` (Peters,
    Bühlmann and Meinshausen, 2016). Give rows in time order, if they have one.

    Parameters
    ----------
    X : array, or pandas, polars or Dask frame
        Variables are named by column, or by position from 0. Text columns are factors.
    y : vector
        Numbers, or any two values.
    env : vector or frame
        Each row's environment. With several columns, each combination is one.
    test
        "auto", "block", "score", "chow", "residual", "ks" or "ranks"; for a binary target also
        "likelihood-ratio", "logistic-block", "sukhatme-fisher" or "sukhatme-fisher-raw".
    always
        Variables that are adjusted for in every set, and never reported as causes.
    groups
        Variables that enter together, by the group's name: {"age": ["age1", "age2"]}.
    cuts
        Split a numeric `env` at these values, or at its "median".
    gof
        Reject the model unless some set's p-value is above this, as well as above `alpha`.
    block_length
        Rows in a block of the block tests. By default it follows the residuals' dependence.
    search, budget
        Use branch and bound even where the subsets could be listed; its limit in nodes.
    screen, keep
        Keep only so many variables, chosen by "lasso", "sqrt-lasso" or "holp". This happens unasked
        only when there are too many for the test.
    """
    settings = ICPSettings(alpha, test, gof, block_length, search, budget, screen, keep)
    if is_dask_frame(X):
        from robustcast.estimators.causes_dask import gathered, icp_from_partitions

        if (rows := gathered(X, y, env)) is None:
            if cuts is not None:
                raise InputError("These Dask frames are too large for `cuts`. Give env as labels.")
            return icp_from_partitions(X, y, env, settings, always, groups or {})
        X, y, env = rows
    design = read_design(X, y)
    codes, notes = read_environments(env, len(design.values), cuts)
    terms = arrange_terms(design.terms, always, groups or {})
    found = icp_from_rows(Rows.arrange(design.values, codes), terms, settings)
    return replace(found, notes=(*design.notes, *notes, *found.notes))


def sequential_icp(
    X: Any,
    y: Any,
    alpha: float = 0.05,
    test: str = "auto",
    *,
    segments: int | Sequence[int] = 3,
    lags: int = 1,
    always: Iterable[Hashable] = (),
    groups: Groups | None = None,
) -> ICPResult:
    """Find the instantaneous causes of one time series, with stretches of time as environments.

    As in Pfister, Bühlmann and Peters (2019), every set is adjusted for the last `lags` values of
    the target and of all variables. `segments` is a number of equal stretches, or the rows at which
    new ones begin. Rows must be evenly spaced and in time order.
    """
    settings = ICPSettings(alpha, test)
    design = read_design(X, y)
    count, width = design.values.shape
    if not isinstance(lags, Integral) or not 0 <= lags <= count // (2 * width):
        raise InputError(f"lags is {lags}. These data allow from 0 to {count // (2 * width)}.")
    if isinstance(segments, Integral):
        starts = lags + np.arange(1, min(int(segments), count)) * (count - lags) // segments
    else:
        starts = np.unique(segments)
    counts = np.diff([lags, *starts, count])
    if len(counts) < 2 or counts.min() < 2 or counts.dtype.kind != "i":
        raise InputError(
            f"segments is {segments}. Give at least 2, or rows between {lags + 2} and {count - 2}."
        )
    past = [design.values[lags - lag : count - lag] for lag in range(1, lags + 1)]
    now = design.values[lags:]
    labels = design.terms.labels
    lagged = [f"{label}[t-{lag}]" for lag in range(1, lags + 1) for label in (*labels, "target")]
    fixed = tuple(range(len(labels), len(labels) + len(lagged)))
    terms = replace(design.terms, labels=(*labels, *lagged), always=fixed)
    rows = Rows(np.hstack([now[:, :-1], *past, now[:, -1:]]), counts)
    found = icp_from_rows(rows, arrange_terms(terms, always, groups or {}), settings)
    return replace(found, notes=(*design.notes, *found.notes))


def hidden_icp(
    X: Any, y: Any, env: Any, alpha: float = 0.05, *, intercept: bool = True
) -> HiddenResult:
    """Estimate causal effects despite hidden confounders, by the causal Dantzig.

    The environments must add noise or shifts to every variable, and leave the target and the
    confounders alone. Rows must be independent. With `intercept=False` nothing is centred.
    """
    level = ICPSettings(alpha).alpha
    design = read_design(X, y)
    rows = Rows.arrange(design.values, read_environments(env, len(design.values), None)[0])
    return causal_dantzig(rows, design.terms.labels, level, intercept)
