"""Coefficients from moments: each series' own, shrunk toward its group's and toward all series'.

A series' coefficients are the common ones, plus its groups' departures, plus its own. Each of the
three has a normal prior, with one variance for each group of columns. The variances are those that
make the data likeliest (MacKay's updates), so a season or a curve that the data lacks is switched
off, and series that are alike share their evidence.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.forecasting.stable.terms import Design, Role
from robustcast.forecasting.tuning import STABLE

_NONE = 1e-12
"""The variance of a prior that is switched off."""


@dataclass(frozen=True)
class Evidence:
    """What some series' rows say. Arrays begin with the series."""

    products: Floats
    """(series, column, column), with the target as the last column."""
    counts: Floats
    """The rows' total weight."""
    spreads: Floats
    """The standard deviation of the target, on the link's scale."""
    least_noises: Floats
    """The variance of a row is at least this, however well it is fitted."""
    has_year: Flags
    labels: tuple[Integers, ...]
    """For each attribute: the series' groups, negative for none."""

    def __getitem__(self, series: Integers) -> "Evidence":
        return Evidence(
            self.products[series],
            self.counts[series],
            self.spreads[series],
            self.least_noises[series],
            self.has_year[series],
            tuple(labels[series] for labels in self.labels),
        )


@dataclass(frozen=True)
class Priors:
    common: Floats
    """(column,): the variance of the common coefficients."""
    typical: Floats
    """(column,): that of a typical series' own departures."""
    own: Floats
    """(series, column)"""
    noises: Floats
    """(series,): the variance of a row."""


@dataclass(frozen=True)
class Posterior:
    coefs: Floats
    """(series, column)"""
    common: Floats
    """(column,)"""
    by_group: tuple[Floats, ...]
    """For each attribute: the (label, column) departures."""
    kept: Floats
    """(series, column, column): the covariance of its own departure, over the prior's roots."""
    common_covariance: Floats
    priors: Priors

    @property
    def learnt(self) -> Floats:
        """(series, column): how far each own departure is set by the data, from 0 to 1."""
        return np.asarray(1 - np.diagonal(self.kept, axis1=1, axis2=2))

    def covariances(self, columns: Flags) -> Floats:
        """(series, column, column), for some columns."""
        roots = np.sqrt(self.priors.own)
        rows = self.kept[:, columns] * roots[:, columns, None]
        borrowed = rows / roots[:, None]
        own = rows[:, :, columns] * roots[:, None, columns]
        return np.asarray(own + borrowed @ self.common_covariance @ borrowed.swapaxes(1, 2))


class Pool:
    def __init__(self, design: Design, overlap: float) -> None:
        """`overlap` is the mean correlation between the errors of two series."""
        self._roles, self._overlap = design.roles, overlap
        self._members = np.eye(design.groups.max() + 1)[design.groups]
        inputs = np.unique(design.variables[(design.roles == Role.MAIN) & (design.variables >= 0)])
        # Among many covariates, each has to prove itself.
        self._expected = (design.roles == Role.MAIN) & (len(inputs) <= STABLE.few_covariates)
        self._share = 1 / max(len(inputs), 1)
        # The effect of a trending covariate may hide a far steeper trend than the target shows.
        self._drift_room = 12 * (100 if len(inputs) else 1)
        self._scepticism = np.where(design.is_season, *STABLE.scepticism)

    def fit(self, evidence: Evidence, sample: Integers) -> Posterior:
        """The priors are learnt on a `sample` of the series, and then adapted to each."""
        wide = np.full(len(self._roles), np.median(evidence.spreads[sample]) ** 2 / 4 + _NONE)
        noises = evidence.products[:, -1, -1] / np.maximum(evidence.counts, 1) / 2 + _NONE
        own = np.maximum(wide, evidence.spreads[:, None] ** 2 / 4)
        priors = Priors(wide, wide, own[sample], noises[sample])
        posterior = self._settled(evidence[sample], priors, STABLE.updates)
        if len(sample) == len(noises):
            return posterior
        own = np.tile(posterior.priors.typical, (len(noises), 1))
        return self._settled(evidence, replace(posterior.priors, own=own, noises=noises), 2)

    def solve(self, evidence: Evidence, priors: Priors) -> Posterior:
        """The posterior under these priors."""
        count, width = len(evidence.counts), len(self._roles)
        precisions = evidence.products[:, :-1, :-1] / priors.noises[:, None, None]
        scores = evidence.products[:, -1, :-1] / priors.noises[:, None]
        roots = np.sqrt(priors.own)
        outer = roots[:, :, None] * roots[:, None]
        kept = _inverses(precisions * outer)
        # What each series says of its prior mean, once its own departure is allowed for.
        says, pulls = (np.eye(width) - kept) / outer, _times(kept, scores * roots) / roots
        means, common, covariance = (
            np.zeros((count, width)),
            np.zeros(width),
            np.zeros((width,) * 2),
        )
        by_group = []
        if count > 1:
            common, covariance = self._shared(says, pulls, priors.common)
            means += common
        for labels in evidence.labels:
            rest, departures = pulls - _times(says, means), np.zeros((labels.max() + 2, width))
            for label in np.flatnonzero(np.bincount(labels + 1)[1:] > 1):
                members = labels == label
                departures[label] = self._shared(says[members], rest[members], priors.typical)[0]
            means += departures[labels]
            by_group.append(departures[:-1])
        own = priors.own * (pulls - _times(says, means))
        # A constant series must be left with no season at all, and not with rounding errors.
        is_constant = (evidence.products[:, -1, -1] < _NONE**2) & (evidence.counts > width)
        coefs = np.where(is_constant[:, None], 0, means + own)
        return Posterior(coefs, common, tuple(by_group), kept, covariance, priors)

    def _shared(self, says: Floats, pulls: Floats, variances: Floats) -> tuple[Floats, Floats]:
        """The mean and covariance of what some series have in common."""
        worth = 1 / (1 + (len(says) - 1) * self._overlap)
        outer = np.sqrt(np.outer(variances, variances))
        covariance = _inverses(worth * says.sum(axis=0)[None] * outer)[0] * outer
        return covariance @ (worth * pulls.sum(axis=0)), covariance

    def _settled(self, evidence: Evidence, priors: Priors, updates: int) -> Posterior:
        posterior = self.solve(evidence, self._bounded(evidence, priors))
        for _ in range(updates - 1):
            priors = self._updated(evidence, posterior)
            posterior = self.solve(evidence, self._bounded(evidence, priors))
        return posterior

    def _updated(self, evidence: Evidence, posterior: Posterior) -> Priors:
        priors, coefs = posterior.priors, posterior.coefs
        own = coefs - posterior.common
        for labels, departures in zip(evidence.labels, posterior.by_group, strict=True):
            own -= np.where(labels[:, None] >= 0, departures[labels], 0) if len(departures) else 0
        learnt = posterior.learnt
        common_learnt = 1 - posterior.common_covariance.diagonal() / priors.common
        squares, used = self._by_group(own**2), self._by_group(learnt)
        common = self._by_group(posterior.common**2)
        common /= self._by_group(common_learnt) + self._scepticism
        typical = squares.sum(axis=0) / (used.sum(axis=0) + self._scepticism * len(coefs) ** 0.5)
        variances = squares / (used + self._scepticism) + _NONE
        if len(coefs) > 1:
            # Unlike series need variances of their own, as far as they have columns to show them.
            sizes = self._by_group(np.ones(len(self._roles)))
            alone = (squares + _NONE) / (used + 1e-9)
            variances = (typical + _NONE) * (alone / (typical + _NONE)) ** (sizes / (sizes + 3))
        contrasts = np.column_stack([-coefs, np.ones(len(coefs))])
        left = np.maximum((_times(evidence.products, contrasts) * contrasts).sum(axis=1), 0)
        free = np.maximum(evidence.counts - learnt.sum(axis=1), 0)
        # A series with few rows is taken to be as noisy as the others.
        usual = np.median((left / np.maximum(free, 0.5))[free >= np.median(free)])
        noises = (left + usual / (1 + free)) / (free + 1 / (1 + free)) + _NONE
        return Priors(common + _NONE, typical + _NONE, variances, noises)

    def _bounded(self, evidence: Evidence, priors: Priors) -> Priors:
        """With room for drift and for expected effects, and none for what cannot be seen."""
        own, variances = priors.own.copy(), evidence.spreads[:, None] ** 2 + _NONE
        own[:, self._roles == Role.DRIFT] = self._drift_room * variances
        own[np.ix_(~evidence.has_year, self._roles == Role.YEARLY)] = _NONE
        room = 4 * np.median(variances) * self._share * self._expected
        if len(own) == 1:
            own = np.maximum(own, room)
        common, noises = (
            np.maximum(priors.common, room),
            np.maximum(priors.noises, evidence.least_noises),
        )
        return replace(priors, own=own, common=common, noises=noises)

    def _by_group(self, values: Floats) -> Floats:
        """For each column, the sum over its group."""
        return np.asarray(values @ self._members @ self._members.T)


def error_overlap(errors: Floats) -> float:
    """The mean correlation between the (period, series) standard errors of two series."""
    present, errors = np.isfinite(errors).sum(axis=1), np.nan_to_num(errors).clip(-5, 5)
    squares = (errors**2).sum(axis=1)
    products = (errors.sum(axis=1) ** 2 - squares).sum()
    return float(np.clip(products / (((present - 1) * squares).sum() + 1e-300), 0, 1))


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray((matrices @ vectors[..., None])[..., 0])


def _inverses(matrices: Floats) -> Floats:
    """Of the identity plus each of some symmetric matrices, which are overwritten."""
    diagonals = np.einsum("sii->si", matrices)
    diagonals[:] = diagonals * (1 + 1e-11) + 1
    for matrix in matrices:
        lapack.dpotrf(matrix.T, overwrite_a=True)
        lapack.dtrtri(matrix.T, overwrite_c=True)
    return np.asarray(matrices.swapaxes(1, 2) @ matrices)
