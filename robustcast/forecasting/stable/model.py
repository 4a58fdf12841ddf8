"""A fitted stable model, and the structure that it finds in a panel.

    link(mean) = a slowly moving level + seasons + calendar + the effects of covariates

It is an anchor regression with no lags of the target. Candidates forecast the target without the
calendar's and the covariates' effects, so that no weight can dilute an effect.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.forecasting.data.filters import filled
from robustcast.forecasting.data.kinds import Kind
from robustcast.forecasting.data.panel import RawPanel
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.regimes.filter import Expectation
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.stable.basis import Basis, Reading
from robustcast.forecasting.stable.closures import Closures
from robustcast.forecasting.stable.donors import Attribute, Donors, attribute_columns
from robustcast.forecasting.stable.doubt import Doubt, doubted_columns
from robustcast.forecasting.stable.gamma import GammaChoice
from robustcast.forecasting.stable.links import LOG, Links
from robustcast.forecasting.stable.moments import Dynamics
from robustcast.forecasting.stable.noise import noise_factors
from robustcast.forecasting.stable.occasions import OccasionEffects
from robustcast.forecasting.stable.terms import Role
from robustcast.forecasting.tuning import STABLE


@dataclass(frozen=True)
class Stable:
    """Arrays begin with the fitted series, and then have one more entry, for any other series."""

    cutoff: int
    """The first period that it has not learnt."""
    kind: Kind
    basis: Basis
    closures: Closures
    links: Links
    dynamics: Dynamics
    coefs: Floats
    """(series, column)"""
    usual: Floats
    """(series, column): the recent means, from which effects are measured."""
    levels: Floats
    """On the link's scale, at each series' last value. NaN if it had none."""
    firsts: Integers
    lasts: Integers
    """The periods of its first value and of that last one."""
    spreads: Floats
    """(series, 2): the mean size of an error a period ahead, and of a departure from the level."""
    season_doubts: Floats
    """The variance by which a season may differ from its fit."""
    occasions: OccasionEffects
    noise: tuple[Floats, ...]
    """As `fit_noise` gives them."""
    attributes: tuple[Attribute, ...]
    by_group: tuple[Floats, ...]
    """For each attribute with labels: the (label, column) departures of the coefficients."""
    donors: Donors | None = None
    doubt: Doubt | None = None
    gamma: GammaChoice | None = None
    rival: Floats | None = None
    """(series, column): the coefficients at the other end of gamma's range, less `coefs`."""


class Structure:
    """What a stable model says of a panel. Arrays are (period, series), on each series' link.

    The panel's first series are the fitted ones, in their order.
    """

    def __init__(
        self, stable: Stable, raw: RawPanel, settings: ModelSettings, reading: Reading | None = None
    ) -> None:
        self.stable, self._raw, self._places = stable, raw, settings.places(raw.series)
        self.start = raw.start
        self.design, self.lines = reading or stable.basis.read(raw, settings)
        design, count = self.design, len(raw.series)
        self.is_fitted: Flags = np.zeros(count, bool)
        self.is_fitted[: len(stable.levels) - 1] = np.isfinite(stable.levels[:-1])
        self.entries: Integers = np.where(self.is_fitted, np.arange(count), -1)
        """(series,): each one's position in the stable model's arrays."""
        self.coefs, self.usual = stable.coefs[self.entries], stable.usual[self.entries]
        self._add_groups()
        self.links, self.dynamics = stable.links[self.entries], stable.dynamics[self.entries]
        self.drift = design.fitted(self.coefs, design.roles == Role.DRIFT)
        self.seasons = design.fitted(self.coefs, design.is_season)
        weekly = self.seasons
        if stable.occasions.days_off:
            weekly = design.fitted(self.coefs, design.roles == Role.SEASON)
        self.occasions, self.is_occasion = stable.occasions.at(raw.calendar, weekly, self._places)
        self.planned_effects = self.part(design.is_effect & (design.lags == 0)) + self.occasions
        """The effects that are known ahead: all but those of past covariates."""
        self.effects = self.planned_effects
        if design.lags.any():
            self.effects = self.effects + self.part(design.lags > 0)
        self.noise = noise_factors(stable.noise, raw.calendar, self.entries)
        """Factors on the size of the noise."""
        self.closed_weekly, self.closed_dated, self.absent = stable.closures.apply(
            raw, self._places
        )
        if stable.kind is not Kind.SIGNED and not self.is_fitted.all():
            self._as_factors(np.flatnonzero(~self.is_fitted))

    def part(self, columns: Flags) -> Floats:
        """The effect of some columns, beside their usual values."""
        usual = (self.usual * self.coefs)[:, columns].sum(axis=1)
        return np.asarray(self.design.fitted(self.coefs, columns) - usual)

    @cached_property
    def parts(self) -> list[Floats]:
        """The effect of each covariate."""
        return [self.part(self.design.variables == k) for k in range(len(self.lines))]

    @cached_property
    def rival(self) -> Floats:
        """What the rival coefficients would add to the seasons and the planned effects."""
        assert self.stable.rival is not None
        columns = (self.design.roles != Role.DRIFT) & (self.design.lags == 0)
        return self.design.fitted(self.stable.rival[self.entries], columns)

    def effects_ahead(self, queries: Queries) -> Floats:
        """(row, series): the effects at each target, as they are known at its origin."""
        effects = self.planned_effects[queries.targets]
        for variable in np.unique(self.design.variables[self.design.lags > 0]):
            effects = effects + self.past_effect(variable, queries)
        return effects

    def past_effect(self, variable: int, queries: Queries) -> Floats:
        """(row, series). A value that the origin does not know yet is forecast from its last."""
        design, memory = self.design, self.stable.basis.encodings[variable].memory
        columns, lines = np.flatnonzero(design.variables == variable), self.lines[variable].values
        effect = np.zeros((len(queries), len(self.coefs)))
        for line, some in zip(lines, np.split(columns, len(lines) or 1), strict=False):
            for column in some:
                wanted = np.maximum(queries.targets - design.lags[column], 0)
                known = np.minimum(wanted, queries.latest)
                fade = memory ** (wanted - known)[:, None]
                effect += self.coefs[:, column] * (line[known] - self.usual[:, column]) * fade
        return effect

    @cached_property
    def doubt(self) -> Floats:
        """The variance of the covariates' effects that comes from doubt about their size."""
        stable, design = self.stable, self.design
        doubt, columns = np.zeros(self.seasons.shape), doubted_columns(design)
        recent = slice(max(stable.cutoff - self.start, 0), None)
        if stable.doubt and columns.any():
            moves = design.values(columns, recent) - self.usual[:, None, columns]
            doubt[recent] = stable.doubt.variances(moves, self.entries)
        return doubt

    def effect_errors(self, moves: Floats) -> Floats:
        """(covariate, series): standard errors of the effects of (series, column) moves."""
        assert self.stable.doubt
        columns = doubted_columns(self.design)
        owned = self.design.variables[columns] == np.arange(len(self.lines))[:, None]
        return np.sqrt(self.stable.doubt.variances(moves[:, None, columns] * owned, self.entries))

    @cached_property
    def novelty(self) -> Floats:
        """The variance that comes from known covariates outside their range in the fit."""
        total = np.zeros(self.seasons.shape)
        for variable, (covariate, lines) in enumerate(
            zip(self._raw.covariates, self.lines, strict=True)
        ):
            if not (covariate.known and lines.beyond.any()):
                continue
            if not lines.values:
                total += lines.beyond * STABLE.unseen_effect**2
                continue
            # The effect so far out may be half or one and a half of what is extrapolated.
            outside = np.minimum(lines.beyond / (np.abs(lines.values[0]) + 1e-9), 1)
            total += (self.parts[variable] * outside / 2) ** 2
        return total

    @cached_property
    def unplanned(self) -> Floats:
        """The variance that comes from known covariates that have no value."""
        total, past = (
            np.zeros(self.seasons.shape),
            slice(1, max(self.stable.cutoff - self._raw.start, 2)),
        )
        known = [k for k, each in enumerate(self._raw.covariates) if each.known]
        if not any(self.lines[k].unknown.any() for k in known):
            return total
        parts = np.array([self.parts[k][past] for k in known])
        # What the season explains of an effect is foreseen without a plan.
        before = self._raw.season_before[past]
        changes = (parts - parts[:, np.maximum(before - 1, 0)])[:, before > 0]
        changes = changes / 2**0.5 if changes.shape[1] > 8 else parts - parts.mean(1, keepdims=True)
        variances = (changes**2).mean(axis=1)
        shares = variances * (changes.sum(axis=0) ** 2).mean(axis=0) / (variances.sum(0) + 1e-300)
        for k, share in zip(known, shares, strict=True):
            total += self.lines[k].unknown * share
        return total

    @cached_property
    def levels(self) -> Floats:
        """The level of each series in the user's units, for as long as a panel has no value of it.

        It is the series' own last level or, if the fit saw none, that of similar series.
        """
        stable, raw = self.stable, self._raw
        own = self.links.inverse(stable.levels[self.entries])
        if self.is_fitted.all() or stable.donors is None:
            return np.broadcast_to(own, self.seasons.shape)
        effects = self.part(self.design.variables >= 0)
        borrowed = stable.donors.levels(
            attribute_columns(stable.attributes, raw), effects, raw.has_row
        )
        signed = stable.kind is Kind.SIGNED
        borrowed = borrowed * self.links.sizes if signed else np.exp(borrowed)
        return np.where(self.is_fitted, own, borrowed)

    def expectation(self) -> Expectation:
        """What the regime filter judges values against."""
        stable, entries = self.stable, self.entries
        return Expectation(
            self.drift + self.seasons + self.effects,
            self.noise,
            self.doubt + self.novelty + self.unplanned + stable.season_doubts[entries],
            self.closed_dated,
            self.links,
            self.dynamics,
            stable.spreads[entries],
            np.where(self.is_fitted, stable.firsts[entries] - self.start, np.inf),
        )

    def _add_groups(self) -> None:
        pairs = zip(self.stable.attributes, self._raw.static, strict=False)
        labelled = [attribute.codes(values) for attribute, values in pairs if attribute.labels]
        for codes, departures in zip(labelled, self.stable.by_group, strict=False):
            takes = ~self.is_fitted & (codes >= 0) & (codes < len(departures))
            self.coefs[takes] += departures[codes[takes]]

    def _as_factors(self, series: Integers) -> None:
        """Series of unknown size get the typical series' seasons and effects, as factors."""
        links = self.links[series]
        level = filled(self.stable.levels[-1:], 0)

        def log_share(linked: Floats) -> Floats:
            shares = links.inverse(level + linked[:, series]) / links.inverse(level + 0 * series)
            return np.log(np.maximum(shares, STABLE.least_factor))

        seasons = log_share(self.seasons)
        effects = log_share(self.seasons + self.planned_effects) - seasons
        self.effects[:, series] += effects - self.planned_effects[:, series]
        self.planned_effects[:, series], self.seasons[:, series] = effects, seasons
        self.drift[:, series], self.links.powers[series] = 0, LOG
