"""Fitting the stable model to a window of history.

The coefficients, each series' link and dynamics, the occasions and the regimes all depend on one
another, so they are estimated in turn, in a few passes.
"""

from dataclasses import replace

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.forecasting.data.filters import centred_mean, filled, last_set
from robustcast.forecasting.data.kinds import Kind
from robustcast.forecasting.data.panel import RawPanel
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.regimes.filter import Expectation, judge
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.stable import gamma as anchoring
from robustcast.forecasting.stable.basis import Basis
from robustcast.forecasting.stable.closures import Closures, flagged_closed
from robustcast.forecasting.stable.delays import with_delays
from robustcast.forecasting.stable.donors import Attribute, Donors
from robustcast.forecasting.stable.gamma import GammaChoice
from robustcast.forecasting.stable.links import LOG, PLAIN, POWERS, Links
from robustcast.forecasting.stable.model import (
    Stable,
    Structure,
    attribute_columns,
    doubted_columns,
)
from robustcast.forecasting.stable.moments import Dynamics, Rows
from robustcast.forecasting.stable.noise import fit_noise
from robustcast.forecasting.stable.occasions import find_occasions, from_neighbours
from robustcast.forecasting.stable.pooling import Evidence, Pool, Posterior
from robustcast.forecasting.stable.signs import signed
from robustcast.forecasting.stable.terms import Role
from robustcast.forecasting.tuning import OCCASIONS, STABLE


def fit_stable(raw: RawPanel, kind: Kind, settings: ModelSettings, *, rich: bool) -> Stable:
    """Learn all of a panel. Unless it is `rich`, the fit has fewer columns and passes."""
    return Fit(raw, kind, settings, rich=rich).run()


def scheduled_closed(raw: RawPanel, weekly: Flags, dated: Flags) -> Flags:
    """(period, series): the zeros that a schedule or a flag explains."""
    each = np.arange(len(raw.periods))
    return (raw.target == 0) & (weekly | dated | flagged_closed(raw, Queries(each, each + 1, 1)))


def expectation(structure: Structure) -> Expectation:
    stable = structure.stable
    return Expectation(
        structure.drift + structure.seasons + structure.effects,
        structure.noise,
        structure.doubt
        + structure.novelty
        + structure.unplanned
        + stable.season_doubts[structure.entries],
        structure.closed_dated,
        structure.links,
        structure.dynamics,
        stable.spreads[structure.entries],
        structure.is_fitted & (stable.firsts[structure.entries] <= structure.start + 1),
    )


class Fit:
    """The estimates so far. Arrays are (period, series) unless noted."""

    def __init__(self, raw: RawPanel, kind: Kind, settings: ModelSettings, *, rich: bool) -> None:
        self.raw, self.kind, self.settings, self.rich = raw, kind, settings, rich
        self.places, (length, count) = settings.places(raw.series), raw.target.shape
        self.basis = Basis.freeze(raw, settings, rich=rich)
        self.reading = self.basis.read(raw, settings)
        self.closures = Closures.fit(raw, self.places)
        self.attributes = tuple(map(Attribute.freeze, raw.static))
        weekly, self.off_season, _ = self.closures.apply(raw, self.places)
        self.target = np.where(scheduled_closed(raw, weekly, self.off_season), np.nan, raw.target)
        half_life = STABLE.level_half_lives[1] * raw.rhythm.per_block
        self.dynamics = Dynamics(np.full(count, float(half_life)), np.zeros(count))
        self.links = Links(np.full(count, PLAIN), _sizes(self.target, kind))
        nothing = np.zeros(self.target.shape)
        blind = nothing, nothing + 1, nothing, self.off_season, self.links, self.dynamics
        self.values = self._ordinary(
            Expectation(*blind, np.zeros((count, 2)), np.zeros(count, bool)), False
        )
        self.fitted, self.occasions, self.robust = nothing, nothing, nothing + 1
        self.overlap = 0.3
        ages = (length - 1 - np.arange(length))[:, None] / raw.rhythm.per_block
        half_life = settings.half_life or STABLE.half_life[raw.rhythm.pace]
        self.recency = np.ones(ages.shape) if settings.window else 0.5 ** (ages / half_life)
        informative = np.flatnonzero(np.isfinite(self.values).sum(axis=0) > 1)
        affordable = max(STABLE.sample_cells // length, STABLE.least_sample)
        self.sample = informative[:: -(-len(informative) // affordable) or 1]
        self.sample = self.sample if len(self.sample) else np.zeros(1, np.int64)

    def run(self) -> Stable:
        for remaining in reversed(range(STABLE.passes - (not self.rich))):
            rows, evidence = self._evidence(choose_links=remaining > 0)
            pool = Pool(self.reading.design, self.overlap)
            posterior = pool.fit(evidence, self.sample)
            if not remaining:
                return self._finished(pool, evidence, posterior, rows)
            stable, errors = self._model(posterior)
            structure = Structure(stable, self.raw, self.settings, self.reading)
            expected = replace(expectation(structure), has_opened=np.zeros(len(self.places), bool))
            self.values = self._ordinary(expected, True)
            self._extend_basis(structure, errors)
        raise AssertionError

    def _ordinary(self, expected: Expectation, has_structure: bool) -> Floats:
        # With no structure to go by, a seasonal peak would seem an outlier, as in sparse data.
        kind = self.kind if has_structure else Kind.SPARSE
        regimes = judge(self.target, expected, kind, self.raw.rhythm.per_block, len(self.target))
        if has_structure:
            self.apart = np.where(
                regimes.states == 3,
                self.target / regimes.shifts
                if self.kind is not Kind.SIGNED
                else self.target - regimes.shifts,
                np.nan,
            )
        return regimes.values

    def _evidence(self, *, choose_links: bool) -> tuple[Rows, Evidence]:
        """The moments of the ordinary values, on each series' link."""
        values, design, seen = self.values, self.reading.design, np.isfinite(self.values)
        every, sizes = np.arange(values.shape[1]), _sizes(values, self.kind)
        powers, precisions = self.links.powers, 1.0 * seen
        if self.kind is Kind.SPARSE:
            self.links = Links(np.full(len(sizes), LOG), sizes)
            target, precisions = self._working_response()
            targets = target[..., None]
        elif self.kind is Kind.POSITIVE and choose_links:
            options = [Links(np.full(len(sizes), power), sizes) for power in POWERS]
            targets = np.stack(
                [links.forward(np.maximum(values, _floor(links))) for links in options], 2
            )
        else:
            self.links = Links(powers, sizes)
            targets = self.links.forward(values)[..., None]
        targets = filled(targets - self.occasions[..., None], 0)
        rows = Rows(design, targets, precisions, self.recency * self.robust)
        products, counts = rows.products(self.dynamics, every)[:, 0], (rows.weights * seen).sum(0)
        counts = np.maximum(counts - 1, 0)
        if targets.shape[2] > 1:
            chosen = self._likeliest_links(products, counts, rows.weights * seen, sizes)
            self.links = Links(np.array(POWERS)[chosen], sizes)
            kept = np.column_stack(
                [np.tile(np.arange(len(design)), (len(every), 1)), len(design) + chosen]
            )
            products = products[every[:, None, None], kept[:, :, None], kept[:, None]]
            rows = replace(rows, targets=targets[:, every, chosen][..., None])
        linked = np.where(seen, rows.targets[..., 0], np.nan)
        spreads = np.full(len(every), 1.0) if self.kind is Kind.SPARSE else _spread(linked)
        spans = last_set(seen)[-1] - seen.argmax(axis=0)
        pairs = zip(self.attributes, self.raw.static, strict=True)
        labels = tuple(attribute.codes(each) for attribute, each in pairs if attribute.labels)
        has_year = spans > 1.1 * self.raw.rhythm.per_year
        self.rows = rows
        return rows, Evidence(products, counts, spreads, has_year, labels)

    def _working_response(self) -> tuple[Floats, Floats]:
        """One step of Poisson regression: a target on the log scale, and its precisions."""
        shares, fitted = self.values / self.links.sizes, (self.fitted + self.occasions).clip(-4, 4)
        factors = np.where(np.isfinite(shares), np.exp(fitted), 0)
        usual = np.nansum(shares, axis=0) / (factors.sum(axis=0) + 1e-300)
        half_life = STABLE.level_half_lives[1] * self.raw.rhythm.per_block
        near = centred_mean(shares / np.exp(fitted), factors, half_life)
        means = factors * (0.9 * filled(near, usual) + 0.1 * usual)
        if not self.fitted.any():
            # From a flat start, one step would overshoot a large effect by far.
            means = np.where(factors > 0, (means + shares) / 2, 0)
        self.means = means
        return np.log(means) + shares / means - 1, means

    def _likeliest_links(
        self, products: Floats, counts: Floats, weights: Floats, sizes: Floats
    ) -> Integers:
        """(series,): positions in `POWERS`, by the likelihood of the errors one period ahead."""
        width = len(self.reading.design)
        gram, right = products[:, :width, :width].copy(), products[:, :width, width:]
        diagonals = np.einsum("sii->si", gram)
        diagonals += diagonals * 1e-6 + 0.05 * (1 + width / (counts[:, None] + 1))
        explained = (right * np.linalg.solve(gram, right)).sum(axis=1)
        left = np.maximum(np.einsum("sii->si", products[:, width:, width:]) - explained, 1e-12)
        logs = np.log(filled(self.values / sizes, 1).clip(STABLE.least_factor))
        jacobian = (logs * weights).sum(axis=0) / (weights.sum(axis=0) + 1e-300)
        scores = -np.log(left) / 2 + (np.array(POWERS) - 1) * jacobian[:, None]
        scores[(self.values == 0).any(axis=0), 0] = -np.inf
        # Series of one stream tend to share a link, and factors are the commonest case.
        scores = (scores - scores.max(axis=1, keepdims=True)) * counts[:, None]
        votes = np.exp(scores).sum(axis=0) + STABLE.link_votes
        return np.asarray((scores + np.log(votes - np.exp(scores) * 0.999)).argmax(axis=1))

    def _model(self, posterior: Posterior) -> tuple[Stable, Floats]:
        """The model with these coefficients, and its errors one period ahead."""
        raw, design, rows = self.raw, self.reading.design, self.rows
        seen, rhythm = rows.precisions > 0, raw.rhythm
        self.fitted = design.fitted(posterior.coefs, np.ones(len(design), bool))
        left = rows.targets[..., 0] + self.occasions - self.fitted
        left = np.where(seen, left, np.nan)
        recent = 0.5 ** (
            np.arange(len(left))[::-1, None] / (STABLE.usual_blocks[rhythm.pace] * rhythm.per_block)
        )
        usual = design.means(seen * (recent + 1e-9))
        stable = Stable(
            int(raw.periods[-1]) + 1,
            self.kind,
            self.basis,
            self.closures,
            Links(
                _with_other(self.links.powers, seen, np.median).round(1).clip(0, 1) // 0.5 * 0.5,
                _with_other(self.links.sizes, seen, np.median),
            ),
            Dynamics(
                *(_with_other(part, seen, np.median) for part in vars(self.dynamics).values())
            ),
            np.vstack(
                [posterior.coefs, posterior.common if len(usual) > 1 else posterior.coefs[0]]
            ),
            _with_other(usual, seen, np.mean),
            np.zeros(len(usual) + 1),
            np.append(raw.start + seen.argmax(axis=0), raw.start),
            np.append(raw.start + last_set(seen)[-1], raw.start),
            np.zeros((len(usual) + 1, 2)),
            attributes=self.attributes,
            by_group=posterior.by_group,
        )
        stable = self._with_occasions(stable, left)
        left -= self.occasions
        roots = np.sqrt(rows.precisions)
        if self.kind is Kind.SPARSE:
            departures = errors = (
                left
                - filled(
                    centred_mean(
                        left, rows.precisions, STABLE.level_half_lives[1] * rhythm.per_block
                    ),
                    0,
                )
            ) * roots
        else:
            self.dynamics, departures, errors = Dynamics.of(left, rhythm.per_block)
        spreads = np.column_stack([_mean_size(errors), _mean_size(departures)])
        # A short series is fitted too well, and is taken to be as noisy as the others.
        counts = np.isfinite(errors).sum(axis=0)[:, None]
        fitted = np.minimum(
            (1 - np.diagonal(posterior.kept, axis1=1, axis2=2)).sum(axis=1)[:, None], counts * 0.8
        )
        spreads *= np.sqrt(counts / (counts - fitted + 1e-9)) * (counts > 0)
        typical = np.median(spreads[counts[:, 0] >= np.median(counts)], axis=0)
        spreads += (typical - spreads) * 9 / (9 + counts**2)
        if self.kind is not Kind.SPARSE:
            self.robust = 1 / np.maximum(
                filled(np.abs(errors) / (STABLE.huber * spreads[:, 0] + 1e-300), 1), 1
            )
        self.overlap = _overlap(errors / (spreads[:, 0] + 1e-300))
        drift = design.fitted(posterior.coefs, design.roles == Role.DRIFT)
        constant = (usual * posterior.coefs)[:, design.is_effect].sum(axis=1)
        ages = np.maximum(last_set(seen)[-1] - np.arange(len(left))[:, None], 0)
        last = rows.precisions * 0.5 ** (ages / self.dynamics.half_lives)
        ends = np.take_along_axis(drift, last_set(seen)[-1:], 0)[0]
        levels = (filled(left, 0) * last).sum(axis=0) / last.sum(axis=0) + constant + ends
        stable = replace(
            stable,
            dynamics=Dynamics(
                *(_with_other(part, seen, np.median) for part in vars(self.dynamics).values())
            ),
            levels=_with_other(levels, seen, np.median),
            spreads=_with_other(spreads, seen, np.median),
            season_doubts=_with_other(
                (
                    STABLE.season_doubt
                    * design.fitted(
                        posterior.coefs, np.isin(design.roles, (Role.SEASON, Role.YEARLY))
                    ).std(axis=0)
                )
                ** 2,
                seen,
                np.median,
            ),
            noise=() if self.kind is Kind.SPARSE else fit_noise(raw.calendar, errors),
        )
        return stable, errors

    def _with_occasions(self, stable: Stable, left: Floats) -> Stable:
        raw, calendar = self.raw, self.raw.calendar
        if raw.rhythm.per_year < 26 or len(calendar.numbers) < OCCASIONS.least_blocks:
            return stable
        # Outliers count here, since one that recurs on a date is none.
        precisions = self.rows.precisions
        if self.kind is Kind.SPARSE:
            factors = np.where(precisions > 0, np.exp(self.fitted.clip(-4, 4)), 0)
            shares = self.values / self.links.sizes
            usual = np.nansum(shares, axis=0) / (factors.sum(axis=0) + 1e-300)
            near = centred_mean(
                shares / factors, factors, STABLE.level_half_lives[1] * raw.rhythm.per_block
            )
            precisions = factors * (0.9 * filled(near, usual) + 0.1 * usual)
            weights = calendar.block_sums(precisions)
            found = find_occasions(
                calendar,
                calendar.block_sums(filled(shares, 0)) / weights - 1,
                weights,
                self.places,
                ratios=True,
            )
            stable = replace(stable, occasions=found)
            self.occasions = Structure(stable, raw, self.settings, self.reading).occasions
            return stable
        left, precisions = self._with_outliers(left)
        weights = calendar.block_sums(precisions)
        means = calendar.block_sums(filled(left, 0) * precisions) / weights
        weights = weights / raw.rhythm.per_block
        found = find_occasions(calendar, from_neighbours(means, weights), weights, self.places)
        stable = replace(stable, occasions=found)
        if raw.rhythm.per_block >= 12:
            shape = Structure(stable, raw, self.settings, self.reading).sunday_shape() * (
                precisions > 0
            )
            weights = calendar.block_sums(shape**2)
            shares = calendar.block_sums(filled(left - means[calendar.block], 0) * shape) / weights
            found = find_occasions(calendar, from_neighbours(shares, weights), weights, self.places)
            stable = replace(stable, days_off=found)
        self.occasions = Structure(stable, raw, self.settings, self.reading).occasions
        return stable

    def _with_outliers(self, left: Floats) -> tuple[Floats, Floats]:
        if getattr(self, "apart", None) is None:
            return left, self.rows.precisions
        odd = np.isfinite(self.apart) & np.isnan(left)
        left = np.where(odd, self.links.forward(self.apart) - self.fitted, left)
        return left, 1.0 * np.isfinite(left)

    def _extend_basis(self, structure: Structure, errors: Floats) -> None:
        """Add the delays that the errors show, and richer curves for the strongest covariates."""
        if not (encodings := self.basis.encodings):
            return
        some = self.sample
        lines = [
            type(each)([line[:, some] for line in each.values], each.unknown[:, some], each.beyond)
            for each in self.reading.lines
        ]
        found = list(
            with_delays(
                encodings, lines, errors[:, some], self.dynamics.memories[some], self.raw.rhythm
            )
        )
        if (
            self.rich
            and len(encodings) <= STABLE.few_covariates
            and not any(each.strong for each in encodings)
        ):
            usual = _mean_size(errors)[some] + 1e-300
            sizes = np.array(
                [np.median(part[:, some].std(axis=0) / usual) for part in structure.parts]
            )
            sizes *= [bool(each.knots) for each in encodings]
            for variable in np.argsort(-sizes)[: STABLE.most_strong]:
                found[variable] = replace(
                    found[variable], strong=bool(sizes[variable] > STABLE.strong)
                )
        if any(
            (new.lags, new.strong) != (old.lags, old.strong)
            for new, old in zip(found, encodings, strict=True)
        ):
            self.basis = replace(self.basis, encodings=tuple(found))
            self.reading = self.basis.read(self.raw, self.settings)

    def _finished(self, pool: Pool, evidence: Evidence, posterior: Posterior, rows: Rows) -> Stable:
        raw, design, settings = self.raw, self.reading.design, self.settings
        doubted = doubted_columns(design.roles, design.variables)
        covariances = posterior.covariances(doubted)
        choice = self._gamma(pool, evidence, posterior, rows)
        if choice.value:
            every, whole = np.arange(len(raw.series)), np.array([len(raw.periods)])
            products = anchoring.Scatters.of(rows, raw, self.dynamics, every, whole).at(
                choice.value
            )
            posterior = anchoring.posterior_at(pool, evidence, posterior.priors, products[:, 0])
        posterior = signed(
            posterior,
            design,
            doubted,
            covariances,
            [settings.signs.get(each.name) for each in raw.covariates],
        )
        stable = self._model(posterior)[0]
        # A new series is as unlike the others as they are unlike each other.
        other = (
            posterior.common_covariance + np.diag(posterior.priors.typical)
            if len(covariances) > 1
            else None
        )
        covariances = np.concatenate(
            [covariances, covariances if other is None else other[np.ix_(doubted, doubted)][None]]
        )
        errors = np.sqrt(np.einsum("sii->si", covariances).clip(1e-300))
        correlations = covariances / errors[:, :, None] / errors[:, None]
        if correlations.size > STABLE.most_correlations:
            correlations = correlations[:-1].mean(axis=0, keepdims=True)
        return replace(
            stable,
            donors=self._donors(stable),
            errors=errors,
            correlations=correlations.astype(np.float32),
            gamma=choice,
        )

    def _gamma(
        self, pool: Pool, evidence: Evidence, posterior: Posterior, rows: Rows
    ) -> GammaChoice:
        if self.settings.gamma is not None:
            return GammaChoice(self.settings.gamma, "It is fixed in the settings.")
        if not (self.reading.design.variables >= 0).any():
            return GammaChoice(0, "There is no covariate's effect to guard.")
        some, priors = self.sample, posterior.priors
        priors = replace(priors, own=priors.own[some], noises=priors.noises[some])
        return anchoring.choose_gamma(
            pool,
            evidence[some],
            priors,
            rows,
            self.raw,
            self.dynamics,
            some,
            self.settings.risk_quantile,
        )

    def _donors(self, stable: Stable) -> Donors:
        design, inputs = self.reading.design, self.reading.design.variables >= 0
        common = stable.coefs[-1, inputs]
        usual = (stable.usual[:-1] - stable.usual[-1])[:, inputs] @ common
        levels = self.links.inverse(stable.levels[:-1])
        if self.kind is Kind.SIGNED:
            levels = levels / stable.links.sizes[-1]
        else:
            levels = np.log(levels)
        effects = design.fitted(np.tile(stable.coefs[-1], (len(usual), 1)), inputs)
        within = float(np.mean(_spread(np.where(np.isfinite(self.values), effects, np.nan)) ** 2))
        columns = attribute_columns(self.attributes, self.raw)
        return Donors.fit(columns, levels, usual, within, np.isfinite(levels))


def _sizes(values: Floats, kind: Kind) -> Floats:
    """(series,): the mean of a series that is not negative, and otherwise its spread."""
    sizes = _spread(values) if kind is Kind.SIGNED else _mean_size(values)
    sizes = np.where(sizes > 0, sizes, _mean_size(values))
    return np.where(sizes > 0, sizes, 1.0)


def _floor(links: Links) -> Floats:
    return links.sizes * 1e-3 * (links.powers == LOG)


def _mean_size(values: Floats) -> Floats:
    return np.asarray(
        np.nansum(np.abs(values), axis=0) / np.maximum(np.isfinite(values).sum(axis=0), 1)
    )


def _spread(values: Floats) -> Floats:
    counts = np.maximum(np.isfinite(values).sum(axis=0), 1)
    return np.sqrt(np.nansum((values - np.nansum(values, axis=0) / counts) ** 2, axis=0) / counts)


def _with_other(values: Floats, seen: Flags, average) -> Floats:  # type: ignore[no-untyped-def]
    """With one more entry: the average over the series that have values."""
    known = seen.any(axis=0)
    return np.concatenate([values, average(values[known] if known.any() else values, axis=0)[None]])


def _overlap(errors: Floats) -> float:
    """The mean correlation between the (period, series) errors of two series."""
    present, errors = np.isfinite(errors).sum(axis=1), filled(errors, 0).clip(-5, 5)
    squares = (errors**2).sum(axis=1)
    products = (errors.sum(axis=1) ** 2 - squares).sum()
    return float(np.clip(products / (((present - 1) * squares).sum() + 1e-300), 0, 1))
