"""The monitor beside other drift detectors: python -m benchmarks.monitoring.peers"""

from collections.abc import Callable, Iterator

import numpy as np
from river import drift
from scipy import stats
from threadpoolctl import threadpool_limits

from benchmarks.monitoring.runs import (
    AFTER,
    HOURLY,
    ONSETS,
    QUIET,
    WARM_UP,
    Run,
    header,
    runs,
    show,
)
from simulations.markets import START, Floats


def by_day(run: Run, values: Floats) -> Floats:
    """One hourly series' values as (..., day, hour), from the stream's first day."""
    absent = run.log.start - run.log.grid.period_of(START)
    whole = np.pad(np.nan_to_num(values[..., 0, :]), [*[(0, 0)] * (values.ndim - 2), (absent, 0)])
    return whole.reshape(*whole.shape[:-1], -1, 24)


def errors_of(run: Run) -> Floats:
    """Scaled to unit variance, which suits river's default settings."""
    errors = by_day(run, run.log.actual - run.log.forecast)
    return errors / errors[WARM_UP : 2 * WARM_UP].std()


def river_alarms(detector: drift.ADWIN | drift.PageHinkley, values: Floats) -> Iterator[float]:
    for day, row in enumerate(values[WARM_UP:].tolist(), WARM_UP):
        if [detector.update(value) or detector.drift_detected for value in row].count(True):
            yield day + 1


def chow_alarms(run: Run) -> Iterator[float]:
    """Each day against the 60 before it, at 1%."""
    errors = errors_of(run)
    design = np.dstack([np.ones_like(errors), *by_day(run, run.log.inputs)])

    def rss(first: int, end: int) -> float:
        rows = design[first:end].reshape(-1, design.shape[-1])
        return float(np.linalg.lstsq(rows, errors[first:end].ravel())[1][0])

    freedom = 60 * 24 - design.shape[-1]
    bar = 1 + stats.f.isf(0.01, 24, freedom) * 24 / freedom
    return (d + 1 for d in range(61, len(errors)) if rss(d - 60, d + 1) > bar * rss(d - 60, d))


DETECTORS: dict[str, Callable[[Run], Iterator[float]]] = {
    "robustcast": lambda run: map(run.raised, run.pages()),
    "Chow, daily at 1%": chow_alarms,
    "ADWIN on squared errors": lambda run: river_alarms(drift.ADWIN(), errors_of(run) ** 2),
    "Page–Hinkley on daily MSE": lambda run: river_alarms(
        drift.PageHinkley(), (errors_of(run) ** 2).mean(axis=1, keepdims=True)
    ),
}


def peers() -> None:
    market, onset = HOURLY["hourly, bursty"], ONSETS["1h"]
    sets = runs(market, "none", 15), runs(market, "slope 2", 50), runs(market, "shift", 50)
    header(
        "detector", "false alarms per 1,000 days", "slope 2, within 14 days", "fires on the shift"
    )
    for name, alarms in DETECTORS.items():
        quiet, *changed = ([list(alarms(run)) for run in each] for each in sets)
        fired = (
            np.mean([any(onset < day <= onset + limit for day in days) for days in found])
            for found, limit in zip(changed, (14, AFTER), strict=True)
        )
        rate = 1000 * sum(map(len, quiet)) / (len(quiet) * (QUIET - WARM_UP))
        show(name, f"{rate:.2f}", *(f"{share:.0%}" for share in fired))


if __name__ == "__main__":
    with threadpool_limits(1):
        peers()
