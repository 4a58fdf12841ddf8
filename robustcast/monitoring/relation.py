"""The score test: under invariance, out-of-sample errors are uncorrelated with every input."""

from dataclasses import dataclass, field

import numpy as np

from robustcast.core.arrays import Floats, Integers
from robustcast.monitoring.cusum import Alarms, Cusum, Rule
from robustcast.monitoring.rolling import Running, blank, block_mean, grown

# A change matters when its effect is this share of the usual root mean squared error.
_LEAST_CHANGE = 0.2
_LEAST_SHIFT = 1.25
_SEVERAL = 4


@dataclass(frozen=True)
class Tested:
    """Channel 0 is the level, and the others are the inputs."""

    relation: Alarms
    shift: Alarms
    """Inputs that have left their usual range. There is no level channel."""
    whitened: Floats
    """(column, series, block, row): the level, the inputs, the residual and the explained part."""


@dataclass
class Relation:
    """Tests, block by block, whether errors have begun to lean on an input or on the level."""

    rows_per_block: int = 1
    autocorrelation: Running = field(default_factory=Running)
    last_row: Floats = field(default_factory=blank())
    centres: Running = field(default_factory=lambda: Running(12))
    powers: Running = field(default_factory=lambda: Running(cap=10))
    usual_inputs: Running = field(default_factory=lambda: Running(365))
    variances: Running = field(default_factory=lambda: Running(365, cap=10))
    displacement: Running = field(default_factory=lambda: Running(4))
    relation: Cusum = field(default_factory=Cusum)
    shift: Cusum = field(default_factory=Cusum)

    def update(
        self, residual: Floats, inputs: Floats, explained: Floats, run_length: float
    ) -> Tested:
        """`residual` and `explained` are (series, block, row); `inputs` has channels first."""
        usable = ~np.isnan(residual)
        rows = usable.sum(axis=-1)
        columns = np.where(usable, np.concatenate([inputs, explained[None]]), np.nan)
        means = block_mean(columns)
        # A recent centre keeps a change of level from being blamed on an input.
        centres, usual = self.centres.before(means), self.usual_inputs.before(means)
        centred = _departures(columns, centres)
        level = np.where(usable, 1.0, np.nan)
        raw = np.concatenate([level[None], centred[:-1], residual[None], centred[-1:]])
        whitened = self._whiten(raw)

        tested = whitened[:-1]
        power = np.einsum("csbr,csbr->csb", tested, tested) / rows
        products = np.einsum("csbr,sbr->csb", tested[:-1], tested[-1]) / rows
        usual_power = self.powers.before(power)
        # A long block is scaled by its own volatility, and a short one mostly by the usual.
        own = rows / (rows + 8 / np.sqrt(self.rows_per_block))
        scale = np.sqrt(own * power + (1 - own) * usual_power)
        scores = products * np.sqrt(rows) / (scale[:-1] * scale[-1])
        if self.rows_per_block >= _SEVERAL:
            scores[1:] = _huber_scores(tested[1:-1], tested[-1], rows) / scale[1:-1]

        away = _departures(columns[:-1], usual[:-1])
        spread = np.sqrt(self.variances.before(block_mean(np.vstack([away, residual[None]]) ** 2)))
        shifts = block_mean(away) / spread[:-1]
        lags = (centres - usual)[:-1] / spread[:-1]
        sizes = np.empty_like(scores)
        sizes[0] = block_mean(residual)
        sizes[1:] = products[1:] / usual_power[1:-1] * spread[:-1]
        sizes = self._beyond_extrapolation(sizes / spread[-1], shifts, lags)

        # The moments keep the inputs' slow moves, which are what tell causes apart.
        offsets = np.where(np.isnan(usual), 0, centres - usual)[..., None] * whitened[0]
        whitened[1:-2] += offsets[:-1]
        whitened[-1] += offsets[-1]

        # One row says little, so its evidence has to be gathered over more blocks.
        drift = 0.75 if self.rows_per_block >= _SEVERAL else 0.5
        return Tested(
            self.relation.update(scores, sizes, Rule(run_length, drift, _LEAST_CHANGE, 0.7)),
            self.shift.update(shifts, shifts, Rule(200, 0.5, _LEAST_SHIFT, 0.2)),
            whitened,
        )

    def _beyond_extrapolation(self, sizes: Floats, shifts: Floats, centres: Floats) -> Floats:
        """Discount sizes while the inputs are far from the training data, where any model errs.

        Such an error is one of level. It shows in the inputs' scores too, but only until their
        recent `centres` have caught up.
        """
        settled = self.displacement.after(shifts)
        distance = _mean_square(settled).clip(1, 3) - 1
        catching_up = np.sqrt(_mean_square(settled - centres)).clip(0, 1)
        sizes[0] /= 1 + 7 * distance
        sizes[1:] /= 1 + 4 * distance * catching_up
        return sizes

    def _whiten(self, columns: Floats) -> Floats:
        """Remove the residual's first-order autocorrelation from every column. NaN becomes 0."""
        # A block of several rows is forecast afresh from its start, so it stands alone.
        earlier = np.full_like(columns, np.nan)
        if self.rows_per_block > 1:
            earlier[..., 1:] = columns[..., :-1]
        else:
            earlier[:, :, 0, 0] = grown(self.last_row, columns.shape[:2], np.nan)
            earlier[:, :, 1:] = columns[:, :, :-1]
            self.last_row = columns[:, :, -1, 0].copy()
        pairs = 2 * earlier[-2] * columns[-2], earlier[-2] ** 2 + columns[-2] ** 2
        factor = self.autocorrelation.before(np.nansum(pairs[0], -1) / np.nansum(pairs[1], -1))
        if self.rows_per_block == 1:
            # For a single normal pair this ratio has the mean m = r / (1 + sqrt(1 - r²)).
            factor = 2 * factor / (1 + factor**2)
        factor = np.nan_to_num(factor).clip(0, 0.99 if self.rows_per_block > 1 else 0.7)[..., None]
        # A row with none before it is shrunk to the same variance (Prais and Winsten).
        np.copyto(
            earlier, columns * (factor / (1 + np.sqrt(1 - factor**2))), where=np.isnan(earlier)
        )
        earlier *= factor
        columns -= earlier
        np.copyto(columns, 0, where=np.isnan(columns))
        return columns


def _huber_scores(inputs: Floats, residual: Floats, rows: Integers) -> Floats:
    """Sums of input × clipped residual, scaled by the latter. Heavy tails then cost no power."""
    bound = (1.5 * np.abs(residual).sum(axis=-1) / rows)[..., None]
    clipped = residual.clip(-bound, bound)
    scores: Floats = np.einsum("csbr,sbr->csb", inputs, clipped) / np.linalg.norm(clipped, axis=-1)
    return scores


def _mean_square(values: Floats) -> Floats:
    """Over the channels that have a value; 0 if none has."""
    mean: Floats = np.nansum(values**2, axis=0) / np.maximum(np.isfinite(values).sum(axis=0), 1)
    return mean


def _departures(values: Floats, centres: Floats) -> Floats:
    """Values less their block's centre; rounding error in a constant column counts as none."""
    departures = values - centres[..., None]
    if values.shape[-1] > 1:
        np.copyto(departures, 0, where=np.abs(departures) <= 1e-10 * np.abs(centres[..., None]))
    return departures
