"""Fitting the stable model to a window of history.

The coefficients, each series' link and dynamics, the occasions and the regimes all depend on one
another, so they are estimated in turn, in a few passes.
"""

from dataclasses import replace

import numpy as np

from robustcast._utils.arrays import Flags, Floats
from robustcast.forecasting.data.filters import centred_mean, filled, last_set, mean_size, spread
from robustcast.forecasting.data.kinds import Kind
from robustcast.forecasting.data.panel import RawPanel
from robustcast.forecasting.regimes.filter import Expectation, State, judge
from robustcast.forecasting.regimes.openings import openings
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.stable import response
from robustcast.forecasting.stable.basis import Basis
from robustcast.forecasting.stable.closures import Closures, scheduled_closed
from robustcast.forecasting.stable.delays import with_delays
from robustcast.forecasting.stable.donors import Attribute, Donors, attribute_columns
from robustcast.forecasting.stable.doubt import Doubt, doubted_columns
from robustcast.forecasting.stable.gamma import GammaChoice, Problem, choose_gamma
from robustcast.forecasting.stable.links import LOG, PLAIN, POWERS, Links
from robustcast.forecasting.stable.model import Stable, Structure
from robustcast.forecasting.stable.moments import Dynamics, Rows
from robustcast.forecasting.stable.noise import fit_noise
from robustcast.forecasting.stable.occasions import OccasionEffects
from robustcast.forecasting.stable.pooling import Evidence, Pool, Posterior, error_overlap
from robustcast.forecasting.stable.signs import signed
from robustcast.forecasting.stable.terms import Role
from robustcast.forecasting.tuning import STABLE


class Fit:
    """The estimates so far. Arrays are (period, series) unless noted."""

    def __init__(self, raw: RawPanel, kind: Kind, settings: ModelSettings, *, rich: bool) -> None:
        """Unless it is `rich`, the fit has fewer columns and passes."""
        self.raw, self.kind, self.settings, self.rich = raw, kind, settings, rich
        self.places, (length, count) = settings.places(raw.series), raw.target.shape
        self.basis = Basis.freeze(raw, settings, rich=rich)
        self.reading = self.basis.read(raw, settings)
        self.closures = Closures.fit(raw, self.places)
        self.attributes = tuple(map(Attribute.freeze, raw.static))
        weekly, off_season, _ = self.closures.apply(raw, self.places)
        self.target = np.where(scheduled_closed(raw, weekly, off_season), np.nan, raw.target)
        half_life = STABLE.level_half_lives[1] * raw.rhythm.per_block
        self.dynamics = Dynamics(np.full(count, float(half_life)), np.zeros(count))
        self.links = Links(np.full(count, PLAIN), response.sizes_of(self.target, kind))
        # With no structure to go by, a seasonal peak would seem an outlier, as in sparse data.
        self.openings = openings(self.target, kind)
        blind = Expectation.blind(off_season, self.links, self.dynamics, self.openings)
        self.values = judge(self.target, blind, Kind.SPARSE, raw.rhythm, length).values
        """The ordinary values."""
        self.outliers = np.full((length, count), np.nan)
        self.fitted, self.occasions = np.zeros((2, length, count))
        self.robust = np.ones((length, count))
        """Below 1 for rows with large errors."""
        self.noise = np.ones((length, count))
        """Factors on the size of the noise."""
        self.overlap = STABLE.first_overlap
        ages = (length - 1 - np.arange(length))[:, None] / raw.rhythm.per_block
        half_life = settings.half_life or STABLE.half_life[raw.rhythm.pace]
        self.recency = np.ones(ages.shape) if settings.window else 0.5 ** (ages / half_life)
        informative = np.flatnonzero(np.isfinite(self.values).sum(axis=0) > 1)
        affordable = max(STABLE.sample_cells // length, STABLE.least_sample)
        sample = informative[:: -(-len(informative) // affordable) or 1]
        self.sample = sample if len(sample) else np.zeros(1, np.int64)
        """The series on which choices are judged."""

    def problem(self) -> Problem:
        """Run every pass. Gives the last one's least squares."""
        for _ in range(STABLE.passes - 1 - (not self.rich)):
            before = [each.lags for each in self.basis.encodings]
            self._extend_basis(*self._pass())
        # Links and dynamics that were chosen without a delay have taken it for noise.
        if self.rich and before != [each.lags for each in self.basis.encodings]:
            self._pass()
        return self._solved(choose_links=False)

    def stable(self, choice: GammaChoice | None = None) -> Stable:
        """Learn all of the panel. Gamma is chosen, unless an earlier `choice` is given."""
        problem, design = self.problem(), self.reading.design
        posterior, doubted = problem.posterior, doubted_columns(design)
        covariances, choice = posterior.covariances(doubted), choice or self._gamma(problem)
        signs = [self.settings.signs.get(each.name) for each in self.raw.covariates]

        def at(gamma: float) -> Posterior:
            found = problem.at(gamma) if gamma else problem.posterior
            return signed(found, design, doubted, covariances, signs)

        posterior, rival = at(choice.value), None
        if self.rich and choice.curve and self.kind is not Kind.SPARSE:
            rival = at(float(choice.value < 1)).coefs - posterior.coefs
            rival = np.vstack([rival, 0 * rival[:1]])
        stable, doubt = (
            self._model(problem.rows, posterior)[0],
            Doubt.of(posterior, doubted, covariances),
        )
        return replace(stable, donors=self._donors(stable), doubt=doubt, gamma=choice, rival=rival)

    def _pass(self) -> tuple[Structure, Floats]:
        """Estimate everything once more. Gives the structure, and its errors one period ahead."""
        problem = self._solved(choose_links=True)
        stable, errors = self._model(problem.rows, problem.posterior)
        structure = Structure(stable, self.raw, self.settings, self.reading)
        self._judge(structure)
        return structure, errors

    def _solved(self, *, choose_links: bool) -> Problem:
        rows, evidence = self._evidence(choose_links=choose_links and self.kind is Kind.POSITIVE)
        pool = Pool(self.reading.design, self.overlap)
        posterior = pool.fit(evidence, self.sample)
        return Problem(self.raw, rows, self.dynamics, pool, evidence, posterior)

    def _judge(self, structure: Structure) -> None:
        expected = replace(structure.expectation(), openings=self.openings)
        regimes = judge(self.target, expected, self.kind, self.raw.rhythm, len(self.target))
        self.values, self.noise = regimes.values, structure.noise
        self.outliers = np.where(
            regimes.states == State.APART, regimes.levelled(self.target), np.nan
        )

    def _evidence(self, *, choose_links: bool) -> tuple[Rows, Evidence]:
        """The moments of the ordinary values, on each series' link."""
        values, design, seen = self.values, self.reading.design, np.isfinite(self.values)
        every, sizes = np.arange(values.shape[1]), response.sizes_of(values, self.kind)
        self.links, precisions = Links(self.links.powers, sizes), seen.astype(float)
        least_noises = np.zeros(len(sizes))
        if self.kind is Kind.SPARSE:
            self.links, fitted = (
                Links(np.full(len(sizes), LOG), sizes),
                self.fitted + self.occasions,
            )
            target, precisions, least_noises = response.working_response(
                values / sizes, fitted, self.raw.rhythm.per_block
            )
            targets = target[..., None]
        elif choose_links:
            targets = response.on_every_link(values, sizes)
        else:
            targets = self.links.forward(values)[..., None]
        targets = filled(targets - self.occasions[..., None], 0)
        rows = Rows(design, targets, precisions, self.recency * self.robust)
        products, weights = rows.products(self.dynamics, every)[:, 0], rows.weights * seen
        if choose_links:
            chosen = response.likeliest_links(products, values / sizes, weights)
            self.links, width = Links(np.array(POWERS)[chosen], sizes), len(design)
            products[:, :, width] = products[every, :, width + chosen]
            products[:, width] = products[every, width + chosen]
            products = products[:, : width + 1, : width + 1]
            rows = replace(rows, targets=targets[:, every, chosen][..., None])
        linked = np.where(seen, rows.targets[..., 0], np.nan)
        spreads = np.ones(len(every)) if self.kind is Kind.SPARSE else spread(linked)
        pairs = zip(self.attributes, self.raw.static, strict=True)
        labels = tuple(attribute.codes(each) for attribute, each in pairs if attribute.labels)
        has_year = (
            last_set(seen)[-1] - seen.argmax(axis=0) > STABLE.least_years * self.raw.rhythm.per_year
        )
        counts = np.maximum(weights.sum(axis=0) - 1, 0)
        return rows, Evidence(products, counts, spreads, least_noises, has_year, labels)

    def _model(self, rows: Rows, posterior: Posterior) -> tuple[Stable, Floats]:
        """The model with these coefficients, and its errors one period ahead."""
        raw, design, coefs, seen = self.raw, rows.design, posterior.coefs, rows.precisions > 0
        self.fitted = design.fitted(coefs, np.ones(len(design), bool))
        left = np.where(seen, rows.targets[..., 0] + self.occasions - self.fitted, np.nan)
        occasions = self._occasions(rows, coefs, left)
        left -= self.occasions
        errors, spreads = self._errors(left, rows, posterior)
        ages, lasts = np.arange(len(left))[::-1, None], last_set(seen)[-1]
        recent = 0.5 ** (ages / (STABLE.usual_blocks[raw.rhythm.pace] * raw.rhythm.per_block))
        usual = design.means(seen * (recent + 1e-9))
        drift = design.fitted(coefs, design.roles == Role.DRIFT)[lasts, np.arange(len(lasts))]
        ages = np.maximum(lasts - np.arange(len(left))[:, None], 0)
        last = rows.precisions * 0.5 ** (ages / self.dynamics.half_lives)
        levels = (filled(left, 0) * last).sum(axis=0) / last.sum(axis=0) + drift
        levels += (usual * coefs)[:, design.is_effect].sum(axis=1)
        season_doubts = (
            STABLE.season_doubt * design.fitted(coefs, design.is_season).std(axis=0)
        ) ** 2
        known = seen.any(axis=0) if seen.any() else np.ones(len(lasts), bool)

        def with_other(values: Floats) -> Floats:
            return np.concatenate([values, np.median(values[known], axis=0)[None]])

        stable = Stable(
            cutoff=int(raw.periods[-1]) + 1,
            kind=self.kind,
            basis=self.basis,
            closures=self.closures,
            links=Links(with_other(self.links.powers) // 0.5 * 0.5, with_other(self.links.sizes)),
            dynamics=Dynamics(
                with_other(self.dynamics.half_lives), with_other(self.dynamics.memories)
            ),
            coefs=np.vstack([coefs, posterior.common if len(coefs) > 1 else coefs[0]]),
            usual=np.vstack([usual, usual[known].mean(axis=0)]),
            levels=with_other(levels),
            firsts=raw.start + np.append(seen.argmax(axis=0), 0),
            lasts=raw.start + np.append(lasts, 0),
            spreads=with_other(spreads),
            season_doubts=with_other(season_doubts),
            occasions=occasions,
            noise=() if self.kind is Kind.SPARSE else fit_noise(raw.calendar, errors),
            attributes=self.attributes,
            by_group=posterior.by_group,
        )
        return stable, errors

    def _errors(self, left: Floats, rows: Rows, posterior: Posterior) -> tuple[Floats, Floats]:
        """The errors one period ahead, and `Stable.spreads`. It learns what follows from them."""
        per_block = self.raw.rhythm.per_block
        if self.kind is Kind.SPARSE:
            level = centred_mean(left, rows.precisions, STABLE.level_half_lives[1] * per_block)
            departures = errors = (left - filled(level, 0)) * np.sqrt(rows.precisions)
        else:
            self.dynamics, departures, errors = Dynamics.of(left, per_block)
        spreads = np.column_stack([mean_size(errors), mean_size(departures)])
        # A short series is fitted too well, and is taken to be as noisy as the others.
        counts = np.isfinite(errors).sum(axis=0)[:, None]
        used = np.minimum(posterior.learnt.sum(axis=1)[:, None], counts * 0.8)
        spreads *= np.sqrt(counts / (counts - used + 1e-9))
        typical = np.median(spreads[counts[:, 0] >= np.median(counts)], axis=0)
        spreads += (typical - spreads) * 9 / (9 + counts**2)
        scores = errors / (spreads[:, 0] + 1e-300)
        if self.kind is not Kind.SPARSE:
            self.robust = 1 / np.fmax(np.abs(scores) / STABLE.huber, 1)
        self.overlap = error_overlap(scores)
        return errors, spreads

    def _occasions(self, rows: Rows, coefs: Floats, left: Floats) -> OccasionEffects:
        calendar, design = self.raw.calendar, rows.design
        seasons = design.fitted(coefs, design.roles == Role.SEASON)
        if self.kind is Kind.SPARSE:
            shares = self.values / self.links.sizes
            expected = response.expected_counts(shares, self.fitted, calendar.rhythm.per_block)
            found = OccasionEffects.of_counts(calendar, shares, expected, self.places)
        else:
            # Outliers count here, since one that recurs on a date is none.
            left = filled(left, self.links.forward(self.outliers) - self.fitted)
            found = OccasionEffects.of(calendar, left, self.noise, seasons, self.places)
        self.occasions = found.at(calendar, seasons, self.places)[0]
        return found

    def _extend_basis(self, structure: Structure, errors: Floats) -> None:
        """Add the delays that the errors show, and richer curves for the strongest covariates."""
        if not (encodings := self.basis.encodings):
            return
        some, lines = self.sample, [each.of(self.sample) for each in self.reading.lines]
        found = with_delays(encodings, lines, errors[:, some], self.raw.rhythm)
        few = len(encodings) <= STABLE.few_covariates and len(errors) > STABLE.rows_for_strong
        affordable = self.rich or errors.shape[1] <= STABLE.least_sample
        if affordable and few and not any(each.strong for each in encodings):
            noise = mean_size(errors)[some] + 1e-300
            sizes = np.array(
                [np.median(part[:, some].std(axis=0) / noise) for part in structure.parts]
            )
            sizes *= [bool(each.knots) for each in encodings]
            for variable in np.argsort(-sizes)[: STABLE.most_strong]:
                found[variable] = replace(
                    found[variable], strong=bool(sizes[variable] > STABLE.strong)
                )
        pairs = zip(found, encodings, strict=True)
        if any((new.lags, new.strong) != (old.lags, old.strong) for new, old in pairs):
            self.basis = replace(self.basis, encodings=tuple(found))
            self.reading = self.basis.read(self.raw, self.settings)

    def _gamma(self, problem: Problem) -> GammaChoice:
        if self.settings.gamma is not None:
            return GammaChoice(self.settings.gamma, "It is fixed in the settings.")
        if not (self.reading.design.variables >= 0).any():
            return GammaChoice(0, "There is no covariate's effect to guard.")
        return choose_gamma(problem, self.sample, self.settings.risk_quantile)

    def _donors(self, stable: Stable) -> Donors:
        design = self.reading.design
        inputs: Flags = design.variables >= 0
        usual = (stable.usual[:-1] - stable.usual[-1])[:, inputs] @ stable.coefs[-1, inputs]
        levels = self.links.inverse(stable.levels[:-1])
        levels = levels / stable.links.sizes[-1] if self.kind is Kind.SIGNED else np.log(levels)
        effects = design.fitted(np.tile(stable.coefs[-1], (len(usual), 1)), inputs)
        within = float(np.mean(spread(np.where(np.isfinite(self.values), effects, np.nan)) ** 2))
        columns = attribute_columns(self.attributes, self.raw)
        return Donors.fit(columns, levels, usual, within, np.isfinite(levels))
