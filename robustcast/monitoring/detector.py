"""The change test on its own, as a river drift detector."""

from collections.abc import Hashable, Mapping

import numpy as np
from river import base

from robustcast._utils.errors import InputError
from robustcast.core.sequential.change import ALARM, ChangeTest
from robustcast.core.sequential.channel import SLOPES
from robustcast.core.sequential.reference import RegressionRows
from robustcast.monitoring import tuning
from robustcast.monitoring.settings import MonitorSettings


class InvarianceDetector(base.DriftDetector):
    """Signals once when a model's errors begin to lean on one of its inputs, or on the level.

    Give it each out-of-sample residual, with its sign, and the inputs behind it. It looks after
    every `block_size` values, and on average raises at most one false alarm in `false_alarm_every`
    looks. After a detection, `variables` holds the inputs concerned, ordered by evidence; it is
    empty if only the level moved.

    >>> import random
    >>> rng = random.Random(0)
    >>> detector = InvarianceDetector(block_size=24)
    >>> for step in range(4000):
    ...     x = {"price": rng.gauss(0, 1), "rain": rng.gauss(0, 1)}
    ...     detector.update(rng.gauss(0, 1) + (step >= 3000) * x["price"], x)
    ...     if detector.drift_detected:
    ...         print(step, detector.variables)
    3047 ('price',)
    """

    def __init__(self, block_size: int = 24, false_alarm_every: float = 730) -> None:
        super().__init__()
        if block_size < 1:
            raise InputError(f"block_size is {block_size}. Give 1 or more values for each look.")
        self.block_size = block_size
        self.false_alarm_every = MonitorSettings(false_alarm_every).false_page_every
        self.variables: tuple[Hashable, ...] = ()
        self._test = ChangeTest()
        self._names: dict[Hashable, None] = {}
        self._rows: list[tuple[float, Mapping[Hashable, float]]] = []
        self._seen, self._quiet = 0, tuning.PAGING.same_event

    def update(self, x: float, inputs: Mapping[Hashable, float] | None = None) -> None:
        """Take one residual. An input may be absent, or first appear later."""
        self._drift_detected = False
        values = {name: _number(value, name) for name, value in (inputs or {}).items()}
        self._rows.append((_number(x, "x"), values))
        if len(self._rows) == self.block_size:
            self._look()

    def _look(self) -> None:
        rows, self._rows = self._rows, []
        self._names |= dict.fromkeys(name for _, inputs in rows for name in inputs)
        values = np.array([[[x, 0, *map(inputs.get, self._names)]] for x, inputs in rows], float)
        values[np.isinf(values)] = np.nan
        times, self._seen = self._seen + np.arange(len(rows)), self._seen + len(rows)
        places = np.zeros((len(rows), 1), np.int64)
        block = RegressionRows(values, np.ones((len(rows), 1)), times, places, np.ones(1, np.int64))
        rule = tuning.rule_for(self.block_size)
        found = self._test.update(block, self.block_size, rule, self.false_alarm_every)
        self._quiet += 1
        if (alarms := np.flatnonzero((found.states[:, 0] == ALARM).any(axis=1))).size:
            # While the test relearns a change, it may alarm again.
            self._drift_detected, self._quiet = self._quiet > tuning.PAGING.same_event, 0
        if self._drift_detected:
            strength, names = found.strength[alarms[0], 0, SLOPES:], list(self._names)
            self.variables = tuple(
                names[one] for one in np.argsort(-strength) if strength[one] > 0.8
            )


def _number(value: float | None, name: Hashable) -> float:
    try:
        return np.nan if value is None else float(value)
    except (TypeError, ValueError):
        raise InputError(f"{name!r} is {value!r}. Give a number, or leave it out.") from None
