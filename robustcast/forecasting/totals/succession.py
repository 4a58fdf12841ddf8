"""Members that another has replaced, which a total would otherwise count twice."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from robustcast._utils.arrays import Flags
from robustcast.forecasting.combine.distribution import CLOSED, Distribution
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.tuning import RECONCILING as TUNED
from robustcast.tables.table import TARGET

REPLACED = (
    "its rows ended as a like series began in the same group, so it is taken to be replaced. If it "
    "is only late, give it rows with no target."
)


def replaced_names(forecasts: Distribution, observations: Observations) -> list[str]:
    if not observations.hierarchy.totals:
        return []
    return list(np.array(forecasts.series, object)[replaced(forecasts, observations).any(axis=0)])


def replaced(members: Distribution, observations: Observations) -> Flags:
    """(row, member): its rows ended just as a member of like size began, in all the same totals.

    It has been silent since, for some periods. One with no such successor is only late.
    """
    origins, rows = np.unique(members.origins, return_inverse=True)
    names, found = observations.series, np.zeros((len(origins), len(members.series)), bool)
    places = {name: place for place, name in enumerate(members.series)}
    firsts, lasts = observations.targets_between(np.array([observations.first]), origins[-1:])
    late = np.flatnonzero((firsts <= lasts) & (lasts < origins[-1] - TUNED.silence))
    starters = defaultdict(list)
    for code in np.flatnonzero((firsts <= lasts) & np.isin(firsts, lasts[0, late] + 1)):
        if names[code] not in observations.hierarchy.totals:
            starters[firsts[0, code], *observations.hierarchy.above(names[code])].append(
                names[code]
            )
    for code in late:
        name, start = names[code], int(lasts[0, code]) + 1
        successors = starters.get((start, *observations.hierarchy.above(name)))
        if not successors or name not in places or name in observations.hierarchy.totals:
            continue
        stop = start + TUNED.silence
        window = observations.window((name, *successors), start - 4 * TUNED.silence, stop)
        values = window.column(TARGET)[0]
        sizes = np.nansum(np.abs(values), axis=0) / np.isfinite(values).sum(axis=0)
        alike = np.flatnonzero((sizes[1:] < 3 * sizes[0]) & (sizes[0] < 3 * sizes[1:]))
        if alike.size:
            successors.pop(alike[0])
            # Rows with no target, such as plans, say that it is still expected.
            ahead = observations.window((name,), start, int(origins[-1]) + 1).has_row()[:, 0]
            due = np.cumsum(ahead)[(origins - start + 1).clip(0)] > 0
            found[:, places[name]] = (origins >= stop) & ~due
    return np.asarray(found[rows] & np.isfinite(members.mean))


def ended(members: Distribution, cells: Flags) -> Distribution:
    """With a sure zero in these (row, member) cells."""
    if not cells.any():
        return members
    models = np.where(cells, np.int8(members.model_names.index(CLOSED)), members.models)
    mean, knots = np.where(cells, 0, members.mean), np.where(cells, 0, members.knots)
    return replace(members, mean=mean, knots=knots, models=models)
