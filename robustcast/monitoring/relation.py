"""The score test: under invariance, out-of-sample errors are uncorrelated with every input."""

from dataclasses import dataclass, field

import numpy as np

from robustcast._utils.arrays import Floats, Integers
from robustcast.monitoring.cusum import Alarms, Cusum, Rule
from robustcast.monitoring.likelihood import Likelihood
from robustcast.monitoring.rolling import (
    LEAST_REFERENCE,
    MEMORY,
    Running,
    blank,
    block_mean,
    departures,
    grown,
)

# A change matters when its effect is this share of the usual root mean squared error.
_LEAST_CHANGE = 0.2
_SEVERAL = 4
_CLEAR_SHARE = 0.85
# The mean square of errors whose mean absolute size is 1, with tails somewhat heavy.
_WHITE_POWER = 1.8
# The least power of an input, as a share of its usual variance.
_STILL = 1e-3


@dataclass(frozen=True)
class Tested:
    """Channel 0 is the level, and the others are the inputs."""

    relation: Alarms
    shifts: Floats
    """(input, series, block): standard deviations from the usual value."""
    whitened: Floats
    """(column, series, block, row): the level, the other columns, and the residual."""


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
    risk: Running = field(default_factory=lambda: Running(365, cap=10))
    displacement: Running = field(default_factory=lambda: Running(4))
    unsettled: Running = field(default_factory=lambda: Running(45))
    leans: Running = field(default_factory=Running)
    relation: Cusum = field(default_factory=Cusum)
    clear: Likelihood = field(default_factory=Likelihood)

    def update(
        self,
        residual: Floats,
        inputs: Floats,
        others: Floats,
        run_length: float,
        echo: Floats | float = 0,
        white: Floats | None = None,
    ) -> Tested:
        """`residual` is (series, block, row), and wherever it is NaN so are the other columns.

        `others` only want whitening. `echo` is the most that planned days may have moved the
        forecasts of each (series, block). `white` errors of single rows take the residual's
        place in the tests, wherever they are known.
        """
        usable = ~np.isnan(residual)
        rows, tested = usable.sum(axis=-1), len(inputs) + 2
        means = block_mean(inputs)
        # A recent centre keeps a change of level from being blamed on an input.
        centres, usual = self.centres.before(means), self.usual_inputs.before(means)
        level = np.where(usable, 1.0, np.nan)
        columns = np.vstack(
            [residual[None], level[None], departures(inputs, centres[..., None]), others]
        )
        self._whiten(columns)
        away = departures(inputs, usual[..., None])
        spread = np.sqrt(self.variances.before(block_mean(away**2)))
        shifts = block_mean(away) / spread

        power = np.einsum("csbr,csbr->csb", columns[:tested], columns[:tested]) / rows
        products = np.einsum("csbr,sbr->csb", columns[1:tested], columns[0]) / rows
        usual_power = self.powers.before(power)
        # Of an input that has come to rest, only its centre's creep is left: a copy of the level.
        usual_power[2:] = np.fmax(usual_power[2:], _STILL * spread**2)
        # A long block is scaled by its own volatility, and a short one mostly by the usual.
        own = rows / (rows + 8 / np.sqrt(self.rows_per_block))
        scale = np.sqrt(own * power + (1 - own) * usual_power)
        scores = products * (np.sqrt(rows) / scale[0]) / scale[1:]
        if self.rows_per_block >= _SEVERAL:
            scores[1:] = _huber_scores(columns[2:tested], columns[0], rows) / scale[2:]
        self.leans.after(scores)
        if white is not None:
            softened = white / np.sqrt(own * white**2 + (1 - own) * _WHITE_POWER)
            np.copyto(
                scores, softened * columns[1:tested, ..., 0] / scale[1:], where=~np.isnan(white)
            )

        bias = block_mean(residual)
        bias = bias - bias.clip(np.minimum(-echo, 0), np.maximum(-echo, 0))
        # An input that is far from its centre would make a slight bias look like a steep slope.
        slopes = products[1:] / np.maximum(usual_power[2:], power[2:])
        sizes = np.vstack([bias[None], slopes * spread])
        error = np.sqrt(self.risk.before(block_mean(residual**2)))
        sizes /= error
        if self.rows_per_block < _SEVERAL:
            # A few rows cannot tell an echo from a slope.
            sizes[1:] /= 1 + 4 * np.nan_to_num(np.abs(echo) / error)
        sizes = self._beyond_extrapolation(sizes, shifts, (centres - usual) / spread)

        # One row says little, so its evidence has to be gathered over more blocks.
        drift = 0.75 if self.rows_per_block >= _SEVERAL else 0.5
        clear = None
        if white is not None:
            clear = self.clear.update(
                white, shifts, sizes, run_length / _CLEAR_SHARE, _LEAST_CHANGE
            )
            run_length /= 1 - _CLEAR_SHARE
        rule = Rule(run_length, drift, _LEAST_CHANGE, 0.7)
        return Tested(
            self.relation.update(scores, sizes, rule, clear),
            shifts,
            np.vstack([columns[1:2], columns[tested:], columns[:1]]),
        )

    def reference(self) -> int:
        """The most blocks that any test has seen."""
        return int(self.leans.latest()[0].max(initial=0))

    def leaning(self) -> bool:
        """Whether some scores have sat clearly off zero without ever changing."""
        (count, mean), spread = self.leans.latest(), self.relation.spreads()
        if self.clear.runs.size:
            # The scale of single rows' scores is about 1, and has mostly not been measured.
            spread = np.where(self.clear.ever_alarmed() | np.isnan(spread), np.nan, 1)
        chance = np.sqrt(2 * np.log(1000 * count.size) / np.clip(count, 1, MEMORY))
        off = np.abs(mean) > spread * np.maximum(chance, 0.5)
        return bool((off & (count >= LEAST_REFERENCE)).any())

    def _beyond_extrapolation(self, sizes: Floats, shifts: Floats, centres: Floats) -> Floats:
        """Discount sizes while the inputs are far from the training data, where any model errs.

        Such an error is one of level. It shows in the inputs' scores too, but only until their
        recent `centres` have caught up.
        """
        settled = self.displacement.after(shifts)
        distance = _mean_square(settled).clip(1, 3) - 1
        catching_up = np.sqrt(_mean_square(settled - centres)).clip(0, 1)
        # The model takes longer to learn the new range than the usual values take to follow it.
        sizes[0] /= 1 + 7 * np.maximum(distance, 2.5 * self.unsettled.after(distance))
        sizes[1:] /= 1 + 8 * distance * catching_up
        return sizes

    def _whiten(self, columns: Floats) -> None:
        """Remove the first column's autocorrelation from all, in place. NaN becomes 0."""
        # A block of several rows is forecast afresh from its start, so it stands alone.
        earlier = np.full_like(columns, np.nan)
        if self.rows_per_block > 1:
            earlier[..., 1:] = columns[..., :-1]
        else:
            earlier[:, :, 0, 0] = grown(self.last_row, columns.shape[:2], np.nan)
            earlier[:, :, 1:] = columns[:, :, :-1]
            self.last_row = columns[:, :, -1, 0].copy()
        pairs = 2 * earlier[0] * columns[0], earlier[0] ** 2 + columns[0] ** 2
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
