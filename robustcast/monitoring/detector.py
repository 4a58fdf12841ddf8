"""The score CUSUM on its own, as a river drift detector."""

from collections.abc import Hashable, Mapping

import numpy as np
from river import base

from robustcast._utils.errors import InputError
from robustcast.monitoring.relation import Relation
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
    3071 ('price',)
    """

    def __init__(self, block_size: int = 24, false_alarm_every: float = 730) -> None:
        super().__init__()
        if block_size < 1:
            raise InputError(f"block_size is {block_size}. Give 1 or more values for each look.")
        self.block_size = block_size
        self.false_alarm_every = MonitorSettings(false_alarm_every).false_page_every
        self.variables: tuple[Hashable, ...] = ()
        self._relation = Relation(block_size)
        self._names: dict[Hashable, None] = {}
        self._rows: list[tuple[float, Mapping[Hashable, float]]] = []
        self._alarmed = False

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
        residual = np.array([error for error, _ in rows], float).reshape(1, 1, -1)
        values = np.array([[row.get(name) for _, row in rows] for name in self._names], float)
        values = values.reshape(len(self._names), *residual.shape)
        for column in (residual, values):
            column[np.isinf(column)] = np.nan
        values[:, np.isnan(residual)] = np.nan
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            # Half the budget is a margin, as in the monitor.
            tested = self._relation.update(residual, values, values[:0], 2 * self.false_alarm_every)
        active, evidence = tested.relation.active[:, 0, 0], tested.relation.evidence[:, 0, 0]
        self._drift_detected = bool(active.any()) and not self._alarmed
        self._alarmed = bool(active.any())
        if self._drift_detected:
            names = list(self._names)
            order = np.argsort(-np.abs(evidence[1:]), kind="stable")
            self.variables = tuple(names[column] for column in order if active[1 + column])


def _number(value: float | None, name: Hashable) -> float:
    try:
        return np.nan if value is None else float(value)
    except (TypeError, ValueError):
        raise InputError(f"{name!r} is {value!r}. Give a number, or leave it out.") from None
