"""What each of the monitor's heuristics buys: python -m benchmarks.monitoring.ablation"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import is_dataclass, replace
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.monitoring.runs import (
    AFTER,
    COUNTS,
    HOURLY,
    SLOWER,
    Run,
    false_rate,
    header,
    median,
    named,
    real_runs,
    runs,
    show,
    within,
    years,
)
from robustcast.monitoring import tuning
from simulations.markets import Market


def _many(market: Market, change: str, count: int) -> list[Run]:
    """The ablation has seeds of its own."""
    return runs(market, change, count, first=5000)


_HOURS, _DAYS = HOURLY["hourly, bursty"], SLOWER["daily, normal, with a season"]
_PANEL = replace(SLOWER["daily, bursty"], series=300, broken=300)
MEASURES: dict[str, Callable[[], float]] = {
    "false pages per 1,000 hourly days": lambda: false_rate(_many(_HOURS, "none", 12)),
    "false pages per 1,000 days": lambda: false_rate(
        _many(_DAYS, "none", 30) + _many(SLOWER["daily, bursty"], "none", 30)
    ),
    "false pages per 1,000 days of 300 series": lambda: false_rate(_many(_PANEL, "none", 4)),
    "pages a year, summed over the real streams": lambda: sum(
        sum(one.pages for one in run.incidents) / years(run) for run in real_runs().values()
    ),
    "hours to page on slope 6": lambda: 24 * median(_many(_HOURS, "slope 6", 20)),
    "hours to page on slope 2": lambda: 24 * median(_many(_HOURS, "slope 2", 20)),
    "days to page on a slight change of 300 series": lambda: median(
        _many(replace(_PANEL, noise=2.5), "slope 2", 4)
    ),
    "pages for each clear daily break": lambda: np.mean(
        [len(run.pages(run.onset)) for run in _many(_DAYS, "slope 4", 40)]
    ),
    "% of halved counts caught": lambda: 100 * within(_many(COUNTS, "halved", 60), 28),
    "% of hourly bad days that page": lambda: 100 * within(_many(_HOURS, "bad day", 24), 5),
    "% of daily shifts that page": lambda: 100 * within(_many(_DAYS, "shift", 60), AFTER),
    "wrong causes in 120 daily breaks": lambda: sum(
        named(_many(_DAYS, change, 40), change)["wrong"] for change in ("slope 4", "level", "noise")
    ),
}
_RULES = ("DAILY", "HOURLY")
# Each heuristic: the records that hold it, and the values that switch it off.
HEURISTICS: dict[str, tuple[tuple[str, ...], dict[str, float]]] = {
    "caps on a block's evidence": (_RULES, {"level_cap": 9, "pattern_cap": 9, "slope_cap": 9}),
    "tempering for dependence": (_RULES, {"dependence": 0}),
    "following volatility": (_RULES, {"volatility": 0}),
    "a higher threshold while young": (_RULES, {"padding": 0}),
    "a higher threshold after alarms": (_RULES, {"inflation": 0}),
    "a panel's measured tail": (_RULES, {"tail_margin": 0}),
    "the pooled test": (_RULES, {"pooled_scale": 1e9}),
    "the law for counts": (_RULES, {"count_mean": 0}),
    "paging within a day": (_RULES, {"surge_variance": 1e9}),
    "relearning after an alarm": (_RULES, {"relearning": 1e9}),
    "the forecast as a regressor": (_RULES, {"ridge": 1e9}),
    "noise that grows with the forecast": (("SCREENING",), {"steepest_spread": 0}),
    "a least size of change": (("DIAGNOSIS",), {"least_change": 0}),
    "a least rise in risk": (("DIAGNOSIS",), {"least_rise": 0}),
    "no page for a foreseen change": (("DIAGNOSIS",), {"least_surprise": -np.inf}),
    "no page for a drift that is followed": (("DIAGNOSIS",), {"gradual_looks": 10**9}),
    "a higher bar after a shift": (("DIAGNOSIS",), {"shifted_change": 0.2, "shifted_rise": 2}),
    "naming only a sure cause": (("DIAGNOSIS",), {"certainty": 0}),
}


def ablation() -> None:
    """For each heuristic, the measures that move by a tenth or more without it."""
    usual = {name: measure() for name, measure in MEASURES.items()}
    header("without", "measure: with it, and without")
    for name, (records, values) in HEURISTICS.items():
        with ExitStack() as stack:
            for record in records:
                old = getattr(tuning, record)
                new = replace(old, **values) if is_dataclass(old) else old._replace(**values)
                stack.enter_context(patch.object(tuning, record, new))
            found = {name: measure() for name, measure in MEASURES.items()}
        moved = (key for key in usual if not np.isclose(found[key], usual[key], rtol=0.1))
        show(name, "; ".join(f"{key}: {usual[key]:.3g}, {found[key]:.3g}" for key in moved))


if __name__ == "__main__":
    with threadpool_limits(1):
        ablation()
