"""Logs of a model that knows the true relation, so that tests control the errors exactly."""

from dataclasses import replace
from datetime import datetime

import numpy as np
from scipy.signal import lfilter

from robustcast.forecasting.log import ForecastLog
from robustcast.monitoring.monitor import Monitor
from robustcast.monitoring.settings import MonitorSettings
from robustcast.tables.grid import Grid


def autoregressive(shocks, correlation):
    return (
        lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], shocks) if shocks.size else shocks
    )


class Stream:
    """The target is the sum of the inputs plus `error`. Change any array, then call `log`."""

    def __init__(self, seed, blocks=300, rows=24, series=1, variables=3, grid=None):
        self.rng = rng = np.random.default_rng(seed)
        self.rows, shape = rows, (series, blocks * rows)
        self.grid = grid or (Grid("second", 86_400 // rows) if rows > 1 else Grid("day"))
        self.edges = np.arange(blocks + 1) * rows
        self.inputs = autoregressive(rng.normal(size=(variables, *shape)), 0.8 * (rows > 1))
        volatility = np.exp(0.4 * rng.normal(size=(series, blocks))).repeat(rows, axis=1)
        shocks = rng.standard_t(4, shape) * volatility * 0.8
        self.error = autoregressive(shocks, 0.8 * (rows > 1))
        self.planned = np.zeros(shape, bool)
        self.faults = np.zeros((1 + variables, *shape), np.int8)

    def at(self, first, end=None):
        return slice(first * self.rows, end and end * self.rows)

    def break_slope(self, block, series=0, variable=0, by=1.0):
        self.error[series, self.at(block)] += by * self.inputs[variable, series, self.at(block)]
        return self

    def log(self):
        forecast = np.nansum(self.inputs, axis=0)
        return ForecastLog(
            series=tuple(f"s{row}" for row in range(len(forecast))),
            variables=tuple(f"x{row}" for row in range(len(self.inputs))),
            edges=self.edges,
            actual=forecast + self.error,
            forecast=forecast,
            bounds=forecast + np.array([-1.5, 1.5, -2.5, 2.5])[:, None, None],
            steady=forecast,
            inputs=self.inputs,
            planned=self.planned,
            faults=self.faults,
            gamma=np.full(len(self.edges) - 1, 2.0),
        )

    def monitor(self, **settings):
        return Monitor(self.grid, MonitorSettings(**settings), target="y")

    def incidents(self, **settings):
        return self.monitor(**settings).update(self.log()).incidents

    def pages(self, **settings):
        return [incident for incident in self.incidents(**settings) if incident.pages]

    def first_page(self, block):
        """The first page from a block on, as it was sent: before any review."""
        for page in self.pages():
            if self.block(page.opened) >= block:
                known = self.log().cut(0, self.grid.period_of(page.raised))
                sent = self.monitor().update(known).incidents
                return next(one for one in sent if one.key == page.key)
        return None

    def block(self, time: datetime):
        return self.grid.period_of(time) // self.rows


def cut(log, first, end, series=None):
    """Some blocks of a log, for its first `series` series."""
    part = log.cut(log.edges[first], log.edges[min(end, len(log.edges) - 1)])
    arrays = {
        name: value[..., :series, :] for name, value in vars(part).items() if np.ndim(value) > 1
    }
    return replace(part, series=log.series[:series], **arrays)
