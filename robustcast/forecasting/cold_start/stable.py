"""A regression chosen for the shift that it will meet (stabilized regression).

Anchor regression is fitted at each gamma, on each subset of the covariates that ICP accepts or that
lacks one of them, and on two scales. Each fit is judged on whole environments that it has not seen,
by its mean and its worst risk over them, and the fits that hold up are averaged. Trees then learn
what is left, as far as they too hold up.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.core.boosting import boost
from robustcast.core.icp.from_moments import icp_from_moments
from robustcast.core.icp.terms import Terms
from robustcast.core.moments import GroupedMoments
from robustcast.core.trees import Trees
from robustcast.forecasting.cold_start.inputs import TIME_OF_YEAR, Rows
from robustcast.forecasting.tuning import COLD_START as TUNED

Split = tuple[Flags, Flags]
"""The rows to fit on, and those to judge the fit on."""


@dataclass(frozen=True)
class Sample:
    """Training rows. Each array has one entry for each."""

    rows: Rows
    target: Floats
    groups: Integers
    """The anchor groups: a series over a span of time."""
    environments: Integers
    splits: list[Split]
    weight: float
    """How many observations a row stands for."""
    temperature: float


@dataclass(frozen=True)
class Option:
    power: float
    gamma: float
    dropped: tuple[int, ...] = ()


@dataclass(frozen=True)
class StableFit:
    options: list[Option]
    coefs: Floats
    """(option, column and then the intercept and the residual variance)"""
    mixes: Floats
    """(variant, option): the chosen weights, and then those with each gamma alone."""
    gammas: tuple[float, ...]
    floor: float
    typical: float
    """The mean size of the target."""
    trees: Trees | None
    tree_share: float
    tree_columns: Flags
    """With the time of year, trees would learn by heart what happened on each date."""
    held_out: tuple[Integers, Floats]
    """Rows of the sample, and their forecasts by fits that had not seen their environment."""

    @classmethod
    def of(cls, sample: Sample, gamma: float | None, *, trees: bool) -> "StableFit":
        """A `gamma` that is given is the only one with weight."""
        target, inputs = sample.target, sample.rows.inputs
        floor, typical = (
            0.0 if target.min() >= 0 else -np.inf,
            float(np.abs(target).mean()) + 1e-300,
        )
        gammas = tuple(sorted({*TUNED.gammas, *([] if gamma is None else [gamma])}))
        subsets = _subsets(sample)
        options = [
            Option(power, each, dropped)
            for power in ((1.0, 0.5) if floor == 0 else (1.0,))
            for each in gammas
            for dropped in ((), *subsets * (each in (*TUNED.subset_gammas, gamma)))
        ]
        fits = [_fit(sample, rows, options) for rows, _ in sample.splits]
        tested = [np.flatnonzero(rows) for _, rows in sample.splits]
        forecasts = np.vstack(
            [_means(f, options, inputs[r], floor) for f, r in zip(fits, tested, strict=True)]
        )
        held = np.concatenate(tested)
        cases = np.concatenate(
            [k * len(target) + sample.environments[r] for k, r in enumerate(tested)]
        )
        middle = np.median(forecasts, axis=1, keepdims=True)
        risks = _risks((forecasts - target[held, None]) / _unit(middle, floor, typical), cases)
        risks = risks / sample.temperature + [TUNED.plain_handicap * o.power * 2 for o in options]
        allowed = [[gamma in (None, option.gamma) for option in options]]
        allowed += [
            [(option.gamma, option.dropped) == (each, ()) for option in options] for each in gammas
        ]
        risks = np.where(allowed, risks, np.inf)
        mixes = np.exp(risks.min(axis=1, keepdims=True) - risks)
        mixes[mixes < 0.01] = 0
        mixes /= mixes.sum(axis=1, keepdims=True)
        coefs, expected = _fit(sample, np.ones(len(target), bool), options), forecasts @ mixes[0]
        columns = sample.rows.variables != TIME_OF_YEAR
        draft = cls(
            options, coefs, mixes, gammas, floor, typical, None, 0, columns, (held, expected)
        )
        if not trees or len(target) < TUNED.least_tree_rows:
            return draft
        gains = []
        for fit, (rows, _), judged in zip(fits, sample.splits, tested, strict=True):
            fitted = replace(draft, coefs=fit).predict(inputs)[0]
            grown = draft._grow(inputs, target, fitted, rows)
            gains.append(draft._correction(grown, inputs[judged], fitted[judged]))
        added = np.concatenate(gains)
        share = float(np.clip(added @ (target[held] - expected) / (added @ added + 1e-300), 0, 1))
        grown = draft._grow(inputs, target, draft.predict(inputs)[0], np.ones(len(target), bool))
        return replace(
            draft, trees=grown, tree_share=share, held_out=(held, expected + share * added)
        )

    @property
    def gamma(self) -> float:
        """That of the weights' median."""
        gammas = np.array([option.gamma for option in self.options])
        order = np.argsort(gammas)
        return float(gammas[order][np.searchsorted(self.mixes[0, order].cumsum(), 0.5)])

    def dropped(self) -> list[int]:
        """The covariates that most of the weight does without."""
        variables = {variable for option in self.options for variable in option.dropped}
        lacks = {v: [v in option.dropped for option in self.options] for v in sorted(variables)}
        return [variable for variable, options in lacks.items() if self.mixes[0] @ options > 0.5]

    def predict(self, inputs: Floats, *, every_gamma: bool = False) -> Floats:
        """(variant, row) means: the chosen, and perhaps at each gamma. All have the same trees."""
        mixes = self.mixes if every_gamma else self.mixes[:1]
        used = np.flatnonzero(mixes.any(axis=0))
        options = [self.options[option] for option in used]
        means = mixes[:, used] @ _means(self.coefs[used], options, inputs, self.floor).T
        if self.trees is not None and self.tree_share:
            means = means + self.tree_share * self._correction(self.trees, inputs, means[0])
        return np.maximum(means, self.floor)

    def unit(self, means: Floats) -> Floats:
        """How errors grow with the forecast, up to a factor."""
        return _unit(means, self.floor, self.typical)

    def _grow(self, inputs: Floats, target: Floats, fitted: Floats, rows: Flags) -> Trees:
        unit = self.unit(fitted[rows])
        columns = np.vstack([inputs[rows].T[self.tree_columns], fitted[rows]])
        return boost(columns, (target - fitted)[rows] / unit, unit, TUNED.growth)

    def _correction(self, trees: Trees, inputs: Floats, fitted: Floats) -> Floats:
        columns = np.column_stack([inputs[:, self.tree_columns], fitted])
        return trees.predict(columns) * self.unit(fitted)


def _unit(means: Floats, floor: float, typical: float) -> Floats:
    return np.sqrt(np.maximum(means, 0) / typical + 0.1) if floor == 0 else np.ones(means.shape)


def _fit(sample: Sample, rows: Flags, options: Sequence[Option]) -> Floats:
    """Each option's coefficients, as `StableFit` holds them."""
    inputs, target = sample.rows.inputs[rows], sample.target[rows]
    data = np.column_stack([inputs, target, np.sqrt(np.abs(target)), sample.rows.anchors[rows]])
    width, mean = inputs.shape[1], data.mean(axis=0)
    data -= mean
    firsts = np.flatnonzero(np.diff(sample.groups[rows], prepend=-1))
    sums = np.add.reduceat(data, firsts)
    total, between = data.T @ data, sums.T @ (sums / np.diff(firsts, append=len(data))[:, None])
    named = (total - between)[width + 2 :]
    between += named.T @ np.linalg.pinv(named[:, width + 2 :], 1e-9, hermitian=True) @ named
    coefs, ridge = np.zeros((len(options), width + 2)), TUNED.ridge / sample.weight**0.5
    for coef, option in zip(coefs, options, strict=True):
        kept = np.flatnonzero(~np.isin(sample.rows.variables, option.dropped))
        columns = np.append(kept, width + (option.power < 1))
        plain = total[np.ix_(columns, columns)]
        system = plain + (option.gamma - 1) * between[np.ix_(columns, columns)]
        coef[kept] = np.linalg.solve(system[:-1, :-1] + ridge * np.eye(len(kept)), system[:-1, -1])
        contrast = np.append(-coef[kept], 1)
        coef[-2:] = contrast @ mean[columns], contrast @ plain @ contrast / len(data)
    return coefs


def _means(coefs: Floats, options: Sequence[Option], inputs: Floats, floor: float) -> Floats:
    """(row, option), in the target's units."""
    fitted, roots = inputs @ coefs[:, :-2].T + coefs[:, -2], [each.power < 1 for each in options]
    fitted[:, roots] = np.maximum(fitted[:, roots], 0) ** 2 + coefs[roots, -1]
    return np.asarray(np.maximum(fitted, floor))


def _risks(errors: Floats, cases: Integers) -> Floats:
    """(option,): the log of the mean squared error, midway between all and the worst fifth."""
    order = np.argsort(cases, kind="stable")
    firsts = np.flatnonzero(np.diff(cases[order], prepend=-1))
    risks = (
        np.add.reduceat(errors[order] ** 2, firsts) / np.diff(firsts, append=len(cases))[:, None]
    )
    worst = np.sort(risks, axis=0)[-max(1, len(risks) // 5) :]
    both = np.array([risks.mean(axis=0), worst.mean(axis=0)])
    return np.asarray(np.log(both + 1e-300).mean(axis=0))


def _subsets(sample: Sample) -> list[tuple[int, ...]]:
    """The covariates to drop: each alone, and the rest of each of the largest invariant sets."""
    owners = sample.rows.variables
    variables = np.unique(owners[owners >= 0]).tolist()
    if not 1 < len(variables) <= TUNED.most_droppable:
        return []
    subsets: list[tuple[int, ...]] = [(variable,) for variable in variables]
    groups = np.unique(sample.groups, return_inverse=True)[1]
    environments = np.zeros(groups.max() + 1, np.int64)
    environments[groups] = sample.environments
    if len(np.unique(environments)) < 2 or len(environments) < 3 * len(np.unique(environments)):
        return subsets
    others = np.column_stack([sample.rows.inputs[:, owners < 0], np.ones(len(groups))])
    data = np.column_stack([sample.rows.inputs[:, owners >= 0], sample.target])
    data -= others @ np.linalg.solve(
        others.T @ others + 1e-6 * np.eye(others.shape[1]), others.T @ data
    )
    columns = tuple(tuple(np.flatnonzero(owners[owners >= 0] == v).tolist()) for v in variables)
    terms = Terms(tuple(variables), columns, tuple(range(data.shape[1] - 1)))
    result = icp_from_moments(
        GroupedMoments.from_rows(data, groups), environments % 12, terms=terms
    )
    accepted = sorted(result.accepted_sets or [], key=len, reverse=True)[
        : TUNED.most_invariant_sets
    ]
    rests = (tuple(variable for variable in variables if variable not in kept) for kept in accepted)
    return list(dict.fromkeys([*subsets, *filter(None, rests)]))
