"""What each part of the forecaster buys: the change in pinball loss when it is switched off.

python -m benchmarks.ablation
"""

from unittest.mock import patch

import numpy as np
from robustcast.forecasting.candidates.anchor import regression
from robustcast.forecasting.data.calendar.effects import CalendarEffects
from threadpoolctl import threadpool_limits

from benchmarks import tasks
from robustcast.forecasting import tuning
from robustcast.forecasting.data import adjusted
from robustcast.forecasting.training import cohort


def without(name):
    every = cohort.other_candidates

    def others(*arguments):
        return [each for each in every(*arguments) if type(each).__name__ != name]

    return patch.object(cohort, "other_candidates", others)


def tuned(record, **values):
    return patch.dict(vars(record), values)


PARTS = {
    "smoothing": without("Smoothing"),
    "autoregression": without("Autoregression"),
    "day-ahead": without("DayAhead"),
    "demand rates": without("DemandRates"),
    "naive forecasts": without("Naive"),
    "trees": tuned(tuning.TREES, least_rows=np.inf),
    "weights by series": tuned(tuning.COMBINING, series_caution=1e9),
    "choice of gamma and penalties": tuned(tuning.SEARCH, margin=1e9),
    "robust loss": tuned(tuning.REGRESSION, huber=1e9, huber_intraday=1e9),
    "following a changed effect": patch.object(regression, "FEW_COVARIATES", 0),
    "calendar effects": patch.object(cohort, "_calendar_effects", lambda *_: CalendarEffects()),
    "leaving out one-offs": patch.object(adjusted, "one_off_ends", lambda *_: None),
    "skewed bands": tuned(tuning.CALIBRATING, skew_ridge=1e9),
}

if __name__ == "__main__":
    every = [*map(tasks.contest, tasks.CONTESTS), *map(tasks.long_series, ("bike", "metro"))]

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
