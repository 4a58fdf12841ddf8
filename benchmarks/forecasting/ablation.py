"""What each part of the forecaster buys: the change in pinball loss when it is switched off.

python -m benchmarks.forecasting.ablation
"""

from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.forecasting import tasks
from robustcast.forecasting import tuning
from robustcast.forecasting.training import lineup


def without(name):
    every = lineup._candidates

    def others(*arguments):
        return [each for each in every(*arguments) if type(each).__name__ != name]

    return patch.object(lineup, "_candidates", others)


def tuned(record, **values):
    return patch.dict(vars(record), values)


PARTS = {
    "regression and trees": without("Regression"),
    "trees": tuned(tuning.TREES, least_cells=np.inf),
    "autoregression": without("Autoregression"),
    "smoothing": without("Smoothing"),
    "regression on whole days": without("DayAhead"),
    "demand rates": without("DemandRates"),
    "naive forecasts": without("Naive"),
    "weights by series": tuned(tuning.COMBINING, series_caution=1e9),
    "choice of gamma": tuned(tuning.GAMMA, least_spans=10**9),
    "following changes": tuned(tuning.CHANGES, pattern_bar=1e9, effect_bar=1e9, sudden_bar=1e9),
}

if __name__ == "__main__":
    every = [*map(tasks.contest, tasks.CONTESTS), tasks.long_series("bike")]

    def losses():
        return np.array([tasks.scores(task, tasks.ours(task)[0].forecasts)[1] for task in every])

    with threadpool_limits(1):
        base = losses()
        print("| switched off | geometric mean | most hurt | most helped |")
        for name, switch in PARTS.items():
            with switch:
                ratios = losses() / base
            ends = (f"{every[k].name} {ratios[k] - 1:+.1%}" for k in ratios.argsort()[[-1, 0]])
            print(
                f"| {name} | {np.expm1(np.log(ratios).mean()):+.1%} |",
                " | ".join(ends),
                "|",
                flush=True,
            )
