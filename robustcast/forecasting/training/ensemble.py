"""The pipeline for one cohort: candidates, then the combiner, then the distribution."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast._utils.errors import InputError
from robustcast._utils.packing import subclass_named
from robustcast.forecasting.candidates.anchor.regression import Regression, RegressionForecasts
from robustcast.forecasting.candidates.autoregression import Autoregression
from robustcast.forecasting.candidates.base import Candidate
from robustcast.forecasting.candidates.day_ahead import DayAhead
from robustcast.forecasting.candidates.external import External
from robustcast.forecasting.candidates.naive import Naive
from robustcast.forecasting.candidates.pretrained import Pretrained
from robustcast.forecasting.candidates.smoothing import Smoothing
from robustcast.forecasting.candidates.sparse import DemandRates
from robustcast.forecasting.combine.calibration import Blend, Calibrated, Calibration
from robustcast.forecasting.combine.counts import CountCalibration
from robustcast.forecasting.combine.dependence import Dependence
from robustcast.forecasting.combine.distribution import MODELS, Distribution, before_rounding
from robustcast.forecasting.combine.limits import Runs, is_whole, limited
from robustcast.forecasting.combine.stack import Stack
from robustcast.forecasting.data.adjusted import Kind, Panel
from robustcast.forecasting.data.closures import flagged_closed, never_observed
from robustcast.forecasting.data.filters import last_set, to_power
from robustcast.forecasting.data.queries import Blocks, Queries
from robustcast.forecasting.training.schedule import Epochs, Sampling
from robustcast.forecasting.tuning import CALIBRATING, DAY_AHEAD, DOUBTS, PRETRAINED
from robustcast.tables.columns import Columns


def other_candidates(
    epochs: Epochs, kind: Kind, n_series: int, columns: Columns
) -> list[Candidate]:
    """Those that compete with the regression in a new cohort."""
    rhythm, horizon, settings = epochs.rhythm, epochs.horizon, epochs.settings
    chosen: list[Candidate] = []
    if kind is Kind.SPARSE:
        chosen.append(DemandRates())
    else:
        chosen += [Smoothing()] * (not rhythm.intraday)
        chosen += [Autoregression()] * (rhythm.per_year >= 52)
        near = horizon <= DAY_AHEAD.most_days * rhythm.per_block
        chosen += [DayAhead()] * (
            rhythm.per_block >= 24 and near and n_series <= DAY_AHEAD.most_series
        )
        chosen.append(Naive())
    chosen += [External(columns.external)] * bool(columns.external)
    if settings.pretrained:
        stride = Sampling.affordable(epochs, n_series).stride
        apart = max(epochs.warm_up * rhythm.per_block // PRETRAINED.scored_origins // stride, 1)
        inputs = min(len(columns.known) + len(columns.past), PRETRAINED.most_inputs)
        sample = range(0, n_series, -(-n_series * (1 + inputs) // PRETRAINED.most_scored) or 1)
        chosen.append(Pretrained(settings.pretrained, stride * apart, tuple(sample)))
    return chosen + [
        subclass_named(Candidate, name.rpartition(":")[2])() for name in settings.candidates
    ]


@dataclass
class Ensemble:
    regression: Regression
    others: list[Candidate]
    combiner: Stack
    calibration: Calibration
    dependence: Dependence
    bounds: tuple[float, float]

    @classmethod
    def begin(
        cls,
        regression: Regression,
        others: list[Candidate],
        kind: Kind,
        bounds: tuple[float, float],
    ) -> "Ensemble":
        others = sorted(others, key=lambda candidate: candidate.guest)
        every = [regression, *others]
        names = tuple(name for candidate in every for name in candidate.names)
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"Two candidates are called {twice[0]!r}. Rename one of them.")
        priors = tuple(prior for each in every for prior in each.priors)
        combiner = Stack.begin(names, priors, sum(len(each.names) for each in others if each.guest))
        calibration = CountCalibration() if kind is Kind.SPARSE else Calibration()
        return cls(
            regression, others, combiner, calibration, Dependence(regression.sampling), bounds
        )

    def frozen(self) -> Self:
        """Without the state that only learning needs."""
        return replace(
            self,
            regression=self.regression.frozen(),
            others=[candidate.frozen() for candidate in self.others],
            combiner=self.combiner.frozen(),
            calibration=self.calibration.frozen(),
            dependence=self.dependence.frozen(),
        )

    def replay(self, panel: Panel, queries: Queries, blocks: Blocks) -> "Replay":
        """Learn the blocks, and forecast every row as at its origin. No blocks, no change."""
        made, origins = (
            self.regression.detailed(panel, queries, blocks),
            queries.origins + panel.start,
        )
        parts = [made.members]
        for candidate in self.others:
            parts.append(candidate.replay(panel, queries, blocks))
            if not candidate.reads_inputs:
                if made.input_effect.any():
                    parts[-1] = panel.unscaled(
                        to_power(parts[-1], panel.kind.power) + made.input_effect
                    )
                parts[-1][:, panel.calendar.special[queries.targets]] = np.nan
        members, floors = np.concatenate(parts), panel.floors(queries)
        members[np.isinf(members)] = np.nan
        np.maximum(members, floors, out=members)
        if len(blocks):
            self.combiner.learn(panel, queries, blocks, members)
        centre, disagreement = self.combiner.combine(members, origins)
        shift, served = np.zeros_like(centre), ~np.isnan(members)
        if not np.array_equal(made.unanchored, made.members, equal_nan=True):
            members[: len(made.members)] = np.maximum(made.unanchored, floors)
            shift = self.combiner.combine(members, origins)[0] - centre
        widening = made.widening * self.combiner.narrowing(served, origins)
        blend = Blend(centre, disagreement, made.input_effect, made.novelty, widening)
        calibrated = self.calibration.replay(panel, queries, blocks, blend)
        if len(blocks):
            self.dependence.learn(queries, panel.start, blocks, calibrated.errors)
        return Replay(self, panel, queries, made, calibrated, shift, served)


@dataclass(frozen=True)
class Replay:
    """The forecasts of some rows, from which any can be had in the user's units."""

    ensemble: Ensemble
    panel: Panel
    queries: Queries
    regression: RegressionForecasts
    calibrated: Calibrated
    unanchored_shift: Floats
    served: Flags
    """(candidate, row, series): where it did not abstain."""

    def distribution(self, rows: Integers | slice = slice(None)) -> Distribution:
        panel, queries, ensemble = self.panel, self.queries[rows], self.ensemble
        mean, knots = ensemble.calibration.quantiles(panel, self.queries, self.calibrated, rows)
        fallback = self.regression.scale[rows] == 0
        mean = np.where(fallback, panel.unscaled(self.calibrated.centre[rows]), mean)
        factors = np.where(
            flagged_closed(panel, queries, panel.reach), 0, panel.factors[queries.targets]
        )
        mean, knots = limited(
            panel, queries, mean * factors, knots * factors, ensemble.bounds, fallback
        )
        origins = queries.origins + panel.start
        attenuation = CALIBRATING.attenuation[panel.kind is Kind.SPARSE]
        dependence = ensemble.dependence.at(origins, attenuation)[..., None]
        if runs := Runs.of(panel, queries):
            # Whichever reading is true stays true, so the errors of all steps go together.
            dependence = np.where(runs.blocks > 0, np.maximum(dependence, 0.95), dependence)
            mean, knots = runs.mixed(queries.origins, mean, knots)
            mean, knots = mean.clip(*ensemble.bounds), knots.clip(*ensemble.bounds)
        # Rounding could pass a bound that is not itself whole.
        whole = is_whole(panel, queries) & np.array_equal(
            ensemble.bounds, np.round(ensemble.bounds)
        )
        if panel.kind is not Kind.SPARSE:
            knots = before_rounding(knots, whole)
        absent = np.isnan(mean) | self.retired(queries) | never_observed(panel, queries)
        mean[absent] = knots[:, absent] = np.nan
        models = panel.lacks_known(queries).astype(np.int8)
        models[fallback] = MODELS.index("fallback")
        return Distribution(
            panel.rhythm.grid,
            panel.series,
            origins,
            queries.targets + panel.start,
            mean,
            knots,
            whole,
            np.broadcast_to(dependence, (2, *mean.shape)),
            models,
            mean + self.unanchored_shift[rows] * factors,
        )

    def retired(self, queries: Queries) -> Flags:
        """(row, series): series that had been silent too long at the origin, or had not begun."""
        rhythm, last = self.panel.rhythm, last_set(np.isfinite(self.panel.observed))[queries.latest]
        silence = queries.latest[:, None] - last
        return np.asarray((last == 0) | (silence > DOUBTS.retired[rhythm.pace] * rhythm.per_block))
