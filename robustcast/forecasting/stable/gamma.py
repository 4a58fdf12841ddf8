"""How much the stable model learns from slow differences, chosen on held-out spans of time.

The anchors are each series' spans of time: days for finer data, weeks for daily data, and so on.

| gamma | the fit |
|---|---|
| 0 | learns from changes alone, so a confounding trend cannot mislead it |
| 1 | is least squares |
| above 1 | counts the differences between spans gamma times, which guards against shifts |
"""

from dataclasses import dataclass, replace

import numpy as np

from robustcast._utils.arrays import Floats, Integers
from robustcast.forecasting.data.calendar.days import sums_by
from robustcast.forecasting.data.filters import decayed_mean, filled, lagged
from robustcast.forecasting.data.panel import RawPanel
from robustcast.forecasting.stable.moments import Dynamics, Rows
from robustcast.forecasting.stable.pooling import Evidence, Pool, Posterior, Priors
from robustcast.forecasting.tuning import GAMMA


@dataclass(frozen=True)
class GammaChoice:
    value: float
    why: str
    curve: tuple[dict[str, float], ...] = ()
    """For each gamma tried: the mean and a quantile of its held-out block risk."""


@dataclass(frozen=True)
class Scatters:
    """(series, part, column, column) moments of some series, with the target as the last column."""

    changes: Floats
    total: Floats
    between: Floats
    """The part of `total` that the anchors explain."""

    def at(self, gamma: float) -> Floats:
        if gamma <= 1:
            return (1 - gamma) * self.changes + gamma * self.total
        return self.total + (gamma - 1) * self.between


@dataclass(frozen=True)
class Problem:
    """The least squares of a fit, and its solution at gamma = 0."""

    raw: RawPanel
    rows: Rows
    dynamics: Dynamics
    pool: Pool
    evidence: Evidence
    posterior: Posterior

    def scatters(self, series: Integers, cuts: Integers | None = None) -> Scatters:
        """`cuts` are the periods that end each part."""
        raw, rows, named = self.raw, self.rows, named_anchors(self.raw)
        wider = replace(rows, targets=np.concatenate([rows.targets, named], axis=2))
        products = wider.products(Dynamics.still(len(raw.series)), series, cuts)
        ends, width = np.array([len(raw.periods)]) if cuts is None else cuts, len(rows.design) + 1
        between = _between_spans(rows, raw, series, ends)
        if named.shape[2]:
            across = products[..., width:, :width]
            inverse = np.linalg.pinv(products[..., width:, width:], 1e-9, hermitian=True)
            between += across.swapaxes(2, 3) @ inverse @ across
        if cuts is None:
            changes = self.evidence.products[series, None]
        else:
            changes = rows.products(self.dynamics, series, cuts)
        return Scatters(changes, products[..., :width, :width], between)

    def at(self, gamma: float) -> Posterior:
        every = np.arange(len(self.raw.series))
        return self.solve(every, self.scatters(every).at(gamma)[:, 0])

    def solve(self, series: Integers, products: Floats) -> Posterior:
        """From other moments of some series, with each column shrunk as much as before."""
        evidence, priors = self.evidence[series], self.posterior.priors
        before, after = (
            np.einsum("sii->si", each)[:, :-1] for each in (evidence.products, products)
        )
        ratios = np.where(after > 0, before / (after + 1e-300), 1).clip(1e-9, 1e3)
        typical = np.median(ratios, axis=0)
        own, noises = priors.own[series] * ratios, priors.noises[series]
        scaled = Priors(priors.common * typical, priors.typical * typical, own, noises)
        return self.pool.solve(replace(evidence, products=products), scaled)


def choose_gamma(problem: Problem, series: Integers, quantile: float) -> GammaChoice:
    """Each third of some series' history is forecast by a fit on the other two, from its level a
    span before."""
    raw, rows = problem.raw, problem.rows
    rhythm, seen = raw.rhythm, rows.precisions[:, series] > 0
    times = np.flatnonzero(seen.any(axis=1))
    if len(times) < GAMMA.least_spans * rhythm.blocks_per_span * rhythm.per_block:
        return GammaChoice(0, "The history is too short to try another.")
    cuts = np.append(times[len(times) * np.arange(1, GAMMA.parts) // GAMMA.parts], len(seen))
    scatters, design = problem.scatters(series, cuts), rows.design.of(series)
    target = np.where(seen, rows.targets[:, series, 0], np.nan)
    lead, losses = GAMMA.lead[rhythm.pace] * rhythm.per_block, []
    for gamma in GAMMA.options:
        products, errors = scatters.at(gamma), np.empty(target.shape)
        for part, (start, stop) in enumerate(zip([0, *cuts], cuts, strict=False)):
            others = products.sum(axis=1) - products[:, part]
            coefs = problem.solve(series, others).coefs
            left = target - design.fitted(coefs, np.ones(len(design), bool))
            errors[start:stop] = (left - lagged(decayed_mean(left, lead), lead, np.nan))[start:stop]
        losses.append(errors**2)
    usual = np.nansum(losses[0], axis=0) / np.isfinite(losses[0]).sum(axis=0) + 1e-300
    counts = raw.calendar.block_sums(np.isfinite(losses[0])).sum(axis=1)
    risks = [raw.calendar.block_sums(filled(each / usual, 0)).sum(axis=1) for each in losses]
    return _judged(
        np.array(risks).T[counts > 0] / counts[counts > 0, None] + 1e-300,
        quantile,
        lead / rhythm.per_block,
    )


def _judged(risks: Floats, quantile: float, overlap: float) -> GammaChoice:
    """From (block, option) risks. `overlap` is how many blocks share their errors."""
    if len(risks) < GAMMA.least_spans // 2:
        return GammaChoice(0, "The history is too short to try another.")
    means, tails, roots = risks.mean(axis=0), tail_risk(risks, quantile), np.sqrt(risks)
    # Options that are far apart differ by chance too, so each is charged its own noise.
    noise = (roots - roots[:, :1]).std(axis=0) / roots[:, 0].mean() * (overlap / len(risks)) ** 0.5
    best = int(
        (np.log(tails) / 4 + np.log(roots.mean(axis=0)) / 2 + GAMMA.caution * noise).argmin()
    )
    name, span = f"q{100 * quantile:g}", f"over {len(risks)} held-out blocks"
    points = zip(GAMMA.options, means.tolist(), tails.tolist(), strict=True)
    curve = tuple({"gamma": gamma, "mean": mean, name: tail} for gamma, mean, tail in points)
    if not best:
        return GammaChoice(0, f"No other gamma had clearly lower risk {span}.", curve)
    mean, tail = means[best] / means[0] - 1, tails[best] / tails[0] - 1
    why = f"Against gamma = 0, its mean risk is {mean:+.1%} and {name} {tail:+.1%}, {span}."
    return GammaChoice(GAMMA.options[best], why, curve)


def tail_risk(losses: Floats, quantile: float) -> Floats:
    """A quantile of each column, smoothed over its neighbours so that no one block decides."""
    width = max(min(quantile, 1 - quantile) / 2, 1 / len(losses))
    ranks = (np.arange(len(losses)) + 0.5) / len(losses)
    weights = np.exp(-0.5 * ((ranks - quantile) / width) ** 2)
    return np.asarray(weights @ np.sort(losses, axis=0) / weights.sum())


def _between_spans(rows: Rows, raw: RawPanel, series: Integers, cuts: Integers) -> Floats:
    spans = raw.calendar.numbers[raw.calendar.block] // raw.rhythm.blocks_per_span
    firsts = np.flatnonzero(np.diff(spans, prepend=spans[0] - 1))
    weights = (rows.precisions * rows.weights)[:, series]
    totals = sums_by(spans - spans[0], len(firsts), weights).T
    design, every = rows.design.of(series), np.ones(len(rows.design), bool)
    between = np.empty((len(series), len(cuts), len(design) + 1, len(design) + 1))
    parts = np.searchsorted(cuts, firsts, side="right")
    for position, total in enumerate(totals):
        columns = design.of([position]).values(every)[0]
        columns = np.column_stack([columns, rows.targets[:, series[position], 0]])
        sums = np.add.reduceat(columns * weights[:, position, None], firsts)
        centred = sums - total[:, None] * sums.sum(axis=0) / (total.sum() + 1e-300)
        centred /= np.sqrt(total + 1e-300)[:, None]
        for part in range(len(cuts)):
            between[position, part] = centred[parts == part].T @ centred[parts == part]
    return between


def named_anchors(raw: RawPanel) -> Floats:
    """(period, series, column): the user's anchors, as numbers and indicators."""
    columns = []
    for anchor in raw.anchors:
        values = anchor.values
        if anchor.labels is None:
            columns.append(filled(values, np.nansum(values) / max(np.isfinite(values).sum(), 1)))
        else:
            counts = np.bincount(values[np.isfinite(values)].astype(int), minlength=1)
            columns += [1.0 * (values == code) for code in np.argsort(-counts)[: GAMMA.most_labels]]
    return np.reshape(columns, (len(columns), *raw.target.shape)).transpose(1, 2, 0)
