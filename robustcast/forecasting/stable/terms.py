"""The columns of the stable model."""

from collections.abc import Iterable
from copy import copy
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Flags, Floats, Integers, kernel


class Role(IntEnum):
    """What a column stands for, which decides its prior and the part of the fit that it joins."""

    DRIFT = 0
    SEASON = 1
    YEARLY = 2
    """A season that a series can only show with over a year of history."""
    MAIN = 3
    """An effect that is expected, and is hardly shrunk."""
    DETAIL = 4
    """A curve, a delay or an interaction, which has to prove itself."""


class Term(NamedTuple):
    values: NDArray[np.floating[Any]]
    """(period,) if it is the same for all series, and otherwise (period, series)."""
    role: Role
    group: str
    """The columns of a group share a prior variance."""
    variable: int = -1
    """The position of the covariate that it comes from, if any."""
    lag: int = 0
    """For a past covariate: the periods by which the column lags it."""


class Design:
    """Some terms side by side. The attributes that describe them are (column,)."""

    def __init__(self, terms: Iterable[Term], shape: tuple[int, int]) -> None:
        described, shared, own = [], [], []
        for term in terms:
            if term.values.ndim == 1:
                shared.append(term.values)
            else:
                own.append(np.ascontiguousarray(term.values.T, np.float32))
            described.append((*term[1:], term.values.ndim == 1))
        roles, names, variables, lags, is_shared = map(np.array, zip(*described, strict=True))
        self.roles: Integers = roles
        self.groups: Integers = np.unique(names, return_inverse=True)[1]
        self.variables: Integers = variables
        self.lags: Integers = lags
        self.is_shared: Flags = is_shared
        self.shared: Floats = np.array(shared).T
        """(period, column), for the columns that all series share."""
        self.own = np.array(own, np.float32).reshape(len(own), *shape[::-1])
        """(column, series, period), for the others."""

    def __len__(self) -> int:
        return len(self.roles)

    def of(self, series: Integers | list[int]) -> "Design":
        """For only some of the series."""
        some = copy(self)
        some.own = np.ascontiguousarray(self.own[:, series])
        return some

    @property
    def is_effect(self) -> Flags:
        return self.roles >= Role.MAIN

    @property
    def is_season(self) -> Flags:
        return np.isin(self.roles, (Role.SEASON, Role.YEARLY))

    def fitted(self, coefs: Floats, columns: Flags) -> Floats:
        """(period, series): the sum over some columns, by (series, column) coefficients."""
        kept = coefs * columns
        total = self.shared @ kept[:, self.is_shared].T
        if columns[~self.is_shared].any():
            total += _combined(self.own, np.ascontiguousarray(kept[:, ~self.is_shared])).T
        return np.asarray(total)

    def values(self, columns: Flags, periods: slice | Integers = slice(None)) -> Floats:
        """(series, period, column)"""
        shared = self.shared[periods][:, columns[self.is_shared]]
        own = self.own[:, :, periods][columns[~self.is_shared]]
        result = np.empty((own.shape[1], len(shared), int(columns.sum())))
        result[..., self.is_shared[columns]] = shared
        result[..., ~self.is_shared[columns]] = own.transpose(1, 2, 0)
        return result

    def means(self, weights: Floats) -> Floats:
        """(series, column): each column's mean under (period, series) weights."""
        shares = (weights / (weights.sum(axis=0) + 1e-300)).T
        means = np.empty((len(shares), len(self)))
        means[:, self.is_shared] = shares @ self.shared
        means[:, ~self.is_shared] = np.einsum("csp,sp->sc", self.own, shares)
        return means


@kernel
def _combined(columns: NDArray[np.float32], coefs: Floats) -> Floats:
    """(series, period) sums, from (column, series, period) values and (series, column) weights."""
    sums = np.zeros(columns.shape[1:])
    for series, own in enumerate(sums):
        for column, coef in enumerate(coefs[series]):
            values = columns[column, series]
            for period in range(len(own) if coef else 0):
                own[period] += coef * values[period]
    return sums
