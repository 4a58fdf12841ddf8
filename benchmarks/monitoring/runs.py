"""Streams through the monitor: the markets, and what is measured of each run."""

import argparse
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from benchmarks.monitoring.logs import REAL, market_log, own_log
from robustcast.forecasting.log import ForecastLog
from robustcast.monitoring.monitor import Monitor
from robustcast.monitoring.report import Incident
from simulations.markets import START, Market

WARM_UP, AFTER, QUIET = 30, 30, 730
OPTIONS = argparse.Namespace(forecaster="own", seed=0, share=1)
HOURLY = {
    "hourly, bursty": Market("1h", 1.7),
    "hourly, normal, with a season": Market("1h", 1.7, bursty=False, drift=2),
}
SLOWER = {
    "daily, bursty": Market("1d", 0.5),
    "daily, normal, with a season": Market("1d", 0.5, bursty=False, drift=1, centre=2),
    "weekly": Market("1w", 0.5, centre=1),
    "monthly, with a trend": Market("1mo", 0.5, bursty=False, drift=0.3),
}
MINUTES = {
    "five minutes, bursty": Market("5m", 1.7),
    "five minutes, normal": Market("5m", 1.7, bursty=False),
}
COUNTS = Market("1d", 1, counts=True)
# The block of the change.
ONSETS = {"5m": 20, "15m": 120, "1h": 120, "1d": 240, "1w": 156, "1mo": 96}
CAUSES = {
    "halved": ("level", ()),
    "slope": ("slope", ("x0",)),
    "peaks": ("pattern", ("daily pattern",)),
}


@dataclass
class Run:
    """One stream through the monitor. Delays are in blocks, to the end of the row that paged."""

    log: ForecastLog
    rows: int = 1
    onset: int = 0

    @classmethod
    def of(
        cls, market: Market, change: str, seed: int, onset: int = 0, after: int = AFTER
    ) -> "Run":
        onset = onset or ONSETS[market.step]
        quiet = {"5m": 60, "1w": 520, "1mo": 360}.get(market.step, QUIET)
        blocks = quiet if change == "none" else onset + after
        return cls(
            market_log(market, OPTIONS.forecaster, seed, blocks, change, onset), market.rows, onset
        )

    @cached_property
    def incidents(self) -> tuple[Incident, ...]:
        return Monitor(self.log.grid).update(self.log).incidents

    @property
    def blocks(self) -> float:
        return (self.log.stop - self.log.grid.period_of(START)) / self.rows

    def raised(self, incident: Incident) -> float:
        return (
            self.log.grid.period_of(incident.raised) - self.log.grid.period_of(START)
        ) / self.rows

    def pages(self, since: float = WARM_UP) -> list[Incident]:
        return [one for one in self.incidents if one.pages and self.raised(one) > since]

    def delay(self) -> float:
        return min(
            (self.raised(page) - self.onset for page in self.pages(self.onset)), default=np.inf
        )

    def first_page(self) -> Incident | None:
        """As it was sent, before any review."""
        for page in self.pages(self.onset):
            known = self.log.cut(self.log.start, self.log.grid.period_of(page.raised))
            sent = Monitor(self.log.grid).update(known).incidents
            return next(one for one in sent if one.key == page.key)
        return None


def runs(market: Market, change: str, count: int, first: int = 0) -> list[Run]:
    return [Run.of(market, change, OPTIONS.seed + first + seed) for seed in range(count)]


def false_rate(quiet: list[Run]) -> float:
    return (
        1000 * sum(len(run.pages()) for run in quiet) / sum(run.blocks - WARM_UP for run in quiet)
    )


def median(broken: list[Run]) -> float:
    return float(np.median([run.delay() for run in broken]))


def within(broken: list[Run], blocks: float) -> float:
    return float(np.mean([run.delay() <= blocks for run in broken]))


def in_time(broken: list[Run], blocks: float) -> str:
    return f"{sum(run.delay() <= blocks for run in broken)} of {len(broken)}"


def named(broken: list[Run], change: str) -> Counter[str]:
    """How many first pages name the true cause, another one, or none."""
    kind, found = change.split()[0], Counter[str]()
    for page in filter(None, map(Run.first_page, broken)):
        cause = page.details.cause, page.variables
        found[
            "none"
            if not cause[0]
            else "right"
            if cause == CAUSES.get(kind, (kind, ()))
            else "wrong"
        ] += 1
    return found


def show(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    print()
    show(*cells)
    show(*["---"] * len(cells))


def real_runs() -> dict[str, Run]:
    return {name: Run(own_log(name, *how)) for name, how in REAL.items()}


def years(run: Run) -> float:
    return (run.log.stop - run.log.start) * run.log.grid.seconds / (365.25 * 86_400)
