"""The scales on which a series' seasons and effects add up: logarithms, roots or plain values."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Floats, Integers
from robustcast.forecasting.data.filters import to_power

LOG, ROOT, PLAIN = POWERS = 0.0, 0.5, 1.0
_LEAST_SHARE = 1e-6


@dataclass(frozen=True)
class Links:
    """Box and Cox's transforms of each series over its size. Arrays are (series,).

    All are zero at that size and have the same slope there. So 0.1 means "a tenth more" on every
    link, and series of any size and link can share coefficients.
    """

    powers: Floats
    sizes: Floats

    def __getitem__(self, series: Integers | slice) -> "Links":
        return Links(self.powers[series], self.sizes[series])

    def forward(self, values: Floats) -> Floats:
        """(..., series) values in the user's units, on the link's scale."""
        shares = values / self.sizes
        for power, some in self._kinds():
            if power == LOG:
                shares[..., some] = np.log(np.maximum(shares[..., some], _LEAST_SHARE))
            else:
                shares[..., some] = (to_power(shares[..., some], power) - 1) / power
        return shares

    def inverse(self, linked: Floats) -> Floats:
        shares = np.empty(np.broadcast_shapes(linked.shape, self.sizes.shape))
        linked = np.broadcast_to(linked, shares.shape)
        for power, some in self._kinds():
            if power == LOG:
                shares[..., some] = np.exp(np.minimum(linked[..., some], 50))
            else:
                shares[..., some] = to_power(1 + power * linked[..., some], 1 / power)
        return shares * self.sizes

    def moved(self, values: Floats, change: Floats) -> Floats:
        """Values in the user's units, after a (row, series) change on the link's scale."""
        result = np.empty(np.broadcast_shapes(values.shape, change.shape))
        for power, some in self._kinds():
            own, step = values[..., some], change[..., some]
            if power == LOG:
                result[..., some] = own * np.exp(np.clip(step, -50, 50))
            else:
                step = step * (power * self.sizes[some] ** power)
                result[..., some] = to_power(to_power(own, power) + step, 1 / power)
        return result

    def _kinds(self) -> Iterator[tuple[float, Integers | slice]]:
        for power in POWERS:
            if (some := self.powers == power).all():
                yield power, slice(None)
            elif some.any():
                yield power, np.flatnonzero(some)
