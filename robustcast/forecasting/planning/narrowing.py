"""A model for a few of its series, so that their forecast does not cost that of every cohort."""

from collections.abc import Collection
from dataclasses import replace

from robustcast.forecasting.model import Model


def narrowed(model: Model, series: Collection[str]) -> Model:
    """With only the cohorts that serve these series, which it forecasts as the whole model does."""
    wanted = {*series}
    if model.columns.levels or not wanted <= {*model.series}:
        return model
    cohorts = [each for each in model.cohorts if not wanted.isdisjoint(each.series)]
    if len(cohorts) == len(model.cohorts):
        return model
    # The cohorts keep these. The model's own copy would report the other series as missing.
    settings = replace(model.settings, countries={}, events=(), exclude=())
    return replace(model, cohorts=cohorts, settings=settings)


def series_read(model: Model, narrow: Model, stored: Collection[str]) -> set[str]:
    """Those of the `stored` series whose rows the narrowed model needs."""
    serves_newcomers = narrow.cohorts[:1] and narrow.cohorts[0] is model.cohorts[0]
    return {*narrow.series} | ({*stored} - {*model.series} if serves_newcomers else set())
